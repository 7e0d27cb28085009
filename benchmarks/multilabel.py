"""Several labels a photo: mosaics of products, beside a timm fine-tune with binary cross-entropy."""

import csv
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from sklearn.metrics import average_precision_score, f1_score
from timm.data import create_transform
from torch.utils.data import DataLoader, Dataset

import edgekit
from benchmarks.records import markdown, recorded, timed_module
from benchmarks.stock import STUDENT
from edgekit.data.readers.layouts import find_splits
from edgekit.runtime.inputs.labels import LabelledPhoto

_TILE, _TEST_MOSAICS = 160, 600
_BATCH, _LR = 32, 1e-3


def multilabel_table(source: Path, work: Path, count: int, epochs: int) -> str:
    folder = work / f"{source.name}-mosaics-{count}"
    recorded(folder / "data.json", partial(_write_mosaics, source, folder / "data", count))
    results = {
        f"timm fine-tune with BCE, {epochs} epochs": recorded(
            folder / f"timm-{epochs}.json", partial(_peer, folder / "data", epochs)
        ),
        "edgekit default": recorded(folder / "edgekit.json", partial(_own, folder)),
    }
    rows = [[name, f"{r['seconds']:.0f}", f"{r['micro_f1']:.1f}", f"{r['map']:.1f}"] for name, r in results.items()]
    return markdown(["Path", "Seconds", "Micro F1", "mAP"], rows)


def _write_mosaics(source: Path, out: Path, count: int) -> dict[str, Any]:
    """Four photos in a square. Each split takes its photos from the same split of the source."""
    splits, random = find_splits(source), np.random.default_rng(0)
    for split, mosaics in {"train": count, "test": _TEST_MOSAICS}.items():
        photos, rows = splits[split].photos(), [("file", "labels")]
        (out / split).mkdir(parents=True, exist_ok=True)
        order = np.resize(random.permutation(len(photos)), 4 * mosaics)
        for number, positions in enumerate(order.reshape(-1, 4)):
            image = Image.new("RGB", (2 * _TILE, 2 * _TILE))
            for corner, position in enumerate(positions):
                tile = ImageOps.fit(Image.open(photos[position].path).convert("RGB"), (_TILE, _TILE))
                image.paste(tile, (_TILE * (corner % 2), _TILE * (corner // 2)))
            image.save(out / split / f"{number}.jpg", quality=92)
            rows.append((f"{split}/{number}.jpg", "|".join(sorted({photos[position].label for position in positions}))))
        with (out / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return {}


def _own(folder: Path) -> dict[str, Any]:
    run = partial(timed_module, "edgekit", cache=folder / "cache")
    seconds = run("distill", folder / "data", "--out", folder / "run", "--force")
    run("export", folder / "run", "--target", "openvino", "--out", folder / "bundle", "--force")
    result = edgekit.eval(folder / "bundle", folder / "data")
    return {"seconds": seconds, "micro_f1": result.micro_f1, "map": result.map}


class _Mosaics(Dataset[Any]):
    def __init__(self, photos: list[LabelledPhoto], classes: list[str], transform: Any) -> None:
        self._photos, self._transform = photos, transform
        self.labels = torch.tensor([[float(name in photo.names) for name in classes] for photo in photos])

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, row: int) -> Any:
        return self._transform(Image.open(self._photos[row].path)), self.labels[row]


def _peer(data: Path, epochs: int) -> dict[str, Any]:
    """It is given the one threshold that suits the test photos best, which flatters it."""
    started, splits = monotonic(), find_splits(data)
    torch.manual_seed(0)
    classes = sorted({name for photo in splits["train"].photos() for name in photo.names})
    train = _Mosaics(splits["train"].photos(), classes, create_transform(224, True, scale=(0.8, 1), color_jitter=None))
    loader, model = (
        DataLoader(train, _BATCH, shuffle=True, drop_last=True),
        timm.create_model(STUDENT, True, num_classes=len(classes)),
    )
    torch.nn.init.constant_(model.get_classifier().bias, float(train.labels.mean().logit()))
    optimizer = torch.optim.AdamW(model.parameters(), _LR)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LR, epochs * len(loader))
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    seconds, test = monotonic() - started, _Mosaics(splits["test"].photos(), classes, create_transform(224, crop_pct=1))
    with torch.no_grad():
        scores = torch.cat([model.eval()(images).sigmoid() for images, _ in DataLoader(test, _BATCH)]).numpy()
    truth = test.labels.numpy() == 1
    micro_f1 = max(f1_score(truth, scores >= threshold, average="micro") for threshold in np.linspace(0.05, 0.9, 18))
    present = truth.any(0)
    return {
        "seconds": seconds,
        "micro_f1": 100 * micro_f1,
        "map": 100 * average_precision_score(truth[:, present], scores[:, present]),
    }
