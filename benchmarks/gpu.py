"""The default recipe on a GPU, beside timm's distillation task with mixed precision and channels-last."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import timm
import torch
from sklearn.linear_model import LogisticRegression
from timm.data import create_transform
from timm.task import LogitDistillationTask
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import edgekit
from benchmarks.records import markdown, recorded
from edgekit.runtime.photos import usable_cores
from edgekit.settings.recipe import load_recipe
from edgekit.training.compute import pick_device

_SIZE, _BATCH = 224, 32


def gpu_table(data: Path, work: Path, peer_epochs: list[int], own_epochs: list[int]) -> str:
    """Each row starts from a cold cache, in a process that has already started CUDA. Testing is not timed."""
    device = pick_device("auto")
    with torch.autocast(device.type):
        torch.conv2d(torch.ones(1, 1, 3, 3, device=device), torch.ones(1, 1, 1, 1, device=device))
    jobs = {f"edgekit, {epochs or 'default'} epochs": partial(_edgekit, data, epochs or None) for epochs in own_epochs}
    jobs |= {f"timm, {epochs} epochs": partial(_timm, data, epochs, device) for epochs in peer_epochs}
    results = {name: recorded(work / f"{data.name}-gpu/{name}.json", job) for name, job in jobs.items()}
    rows = [[name, f"{result['seconds']:.0f}", f"{result['top1']:.1f}"] for name, result in results.items()]
    return markdown([f"On {device.type}", "Seconds", "Top-1 on `test/`"], rows)


def _edgekit(data: Path, epochs: int | None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        os.environ["EDGEKIT_CACHE"] = folder
        result = edgekit.distill(data, out=Path(folder, "run"), epochs=epochs)
        return {"seconds": result.seconds, "top1": edgekit.eval(result.run, data).top1}


def _timm(data: Path, epochs: int, device: torch.device) -> dict[str, Any]:
    """The same two models. The teacher is a linear probe, and sees each of the student's views."""
    started, recipe = monotonic(), load_recipe()
    torch.manual_seed(0)

    def loader(split: str, training: bool) -> Any:
        transform = create_transform(_SIZE, training, scale=(0.35, 1), color_jitter=None)
        photos, workers = ImageFolder(data / split, transform), usable_cores()
        options = {"pin_memory": device.type == "cuda", "persistent_workers": training, "drop_last": training}
        return DataLoader(photos, _BATCH, training, num_workers=workers, **options)  # type: ignore[arg-type]

    def moved(images: torch.Tensor) -> torch.Tensor:
        return images.to(device, memory_format=torch.channels_last, non_blocking=True)

    @torch.no_grad()
    def outputs(model: Any, split: str) -> tuple[Any, Any]:
        photos = loader(split, False)
        with torch.autocast(device.type, torch.bfloat16):
            return torch.cat([model(moved(images)).float().cpu() for images, _ in photos]), photos.dataset.targets

    teacher = timm.create_model(recipe.teacher.model, True, num_classes=0, img_size=_SIZE).to(device).eval()
    probe = LogisticRegression(max_iter=300).fit(*outputs(teacher, "train"))
    teacher.reset_classifier(len(probe.classes_))
    teacher.head.load_state_dict({"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)})
    student = timm.create_model(recipe.student.model, True, num_classes=len(probe.classes_))
    student.to(device, memory_format=torch.channels_last)
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
    task = LogitDistillationTask(
        student, teacher.to(device), criterion, task_loss_weight=0.5, temperature=2, device=device
    ).train()
    photos, optimizer = loader("train", True), torch.optim.AdamW(student.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, epochs * len(photos))
    for _ in range(epochs):
        for images, labels in photos:
            with torch.autocast(device.type, torch.bfloat16):
                loss = task(moved(images), labels.to(device, non_blocking=True))["loss"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    loss.item()  # waits for the device
    seconds = monotonic() - started
    logits, labels = outputs(student.eval(), "test")
    return {"seconds": seconds, "top1": 100 * float((logits.argmax(1) == torch.tensor(labels)).float().mean())}
