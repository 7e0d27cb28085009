"""easyfsl's ProtoNet with a Conv4, as its own tutorial trains it. It uses nothing of edgekit."""

import random
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from statistics import mean
from time import monotonic
from typing import Any
from unittest.mock import patch

import torch
from easyfsl.datasets import WrapFewShotDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.utils.data import DataLoader, Sampler, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

_WAY, _SHOT = 5, 5
_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train_protonet(data: Path, seed: int, *, size: int, epochs: int, per_epoch: int, queries: int) -> dict[str, Any]:
    """Keeps the epoch that validates best, and tests it on the novel classes."""
    random.seed(seed)
    torch.manual_seed(seed)
    backbone = nn.Sequential(*map(_block, (3, 64, 64, 64)), nn.Flatten()).to(_DEVICE)
    model, optimizer = PrototypicalNetworks(backbone), torch.optim.Adam(backbone.parameters(), 1e-3)
    base, best, curve, seconds = _photos(data / "base", size, training=True), backbone, [], 0.0
    for _ in range(epochs):
        started = monotonic()
        model.train()
        for scores, labels in _episodes(model, base, _SHOT, queries, per_epoch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
        seconds += monotonic() - started
        curve.append(_accuracy(backbone, data / "val", size, _SHOT, 100))
        best = deepcopy(backbone) if curve[-1] == max(curve) else best
    tests = {f"{shot}-shot": _accuracy(best, data / "novel", size, shot, 600) for shot in (1, 5)}
    return {"validation": curve, "episode_seconds": seconds / (epochs * per_epoch), **tests}


def _block(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))


def _photos(folder: Path, size: int, training: bool) -> Any:
    steps = [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size)]
    if training:
        steps += [transforms.RandomResizedCrop(size, (0.6, 1), (0.82, 1.22)), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)]
    return WrapFewShotDataset(ImageFolder(folder, transforms.Compose(steps)))


def _episodes(model: Any, photos: Any, shot: int, queries: int, count: int) -> Iterator[tuple[Any, Any]]:
    with patch.object(Sampler, "__init__", return_value=None):  # easyfsl passes an argument that torch has dropped
        sampler = TaskSampler(photos, _WAY, shot, queries, count)
    for *tensors, _ in DataLoader(photos, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn):
        support, support_labels, query, query_labels = (tensor.to(_DEVICE) for tensor in tensors)
        model.process_support_set(support, support_labels)
        yield model(query), query_labels


@torch.no_grad()
def _accuracy(backbone: nn.Module, folder: Path, size: int, shot: int, count: int) -> float:
    """Each photo is embedded once."""
    photos = _photos(folder, size, training=False)
    embeddings = torch.cat([backbone.eval()(images.to(_DEVICE)).cpu() for images, _ in DataLoader(photos, 100)])
    embedded = WrapFewShotDataset(_Embedded(embeddings, torch.tensor(photos.get_labels())))
    episodes = _episodes(PrototypicalNetworks(), embedded, shot, 15, count)
    return round(100 * mean(float((scores.argmax(1) == labels).float().mean()) for scores, labels in episodes), 2)


class _Embedded(TensorDataset):
    def __getitem__(self, index: int) -> Any:
        embedding, label = (tensor[index] for tensor in self.tensors)
        return embedding, int(label)
