"""Training as timm's users do it: a plain fine-tune, or timm's distillation task. It uses nothing of edgekit."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import create_transform
from timm.task import ClassificationTask, LogitDistillationTask
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

STUDENT, TEACHER = "mobilenetv4_conv_small.e2400_r224_in1k", "vit_small_patch14_dinov2.lvd142m"
_BATCH, _LR = 32, 1e-3


@dataclass(frozen=True)
class Stock:
    """`tuned` adds what an expert would: 160 px, channels-last, loader workers, and bf16 where it is faster."""

    epochs: int
    distills: bool = False
    tuned: bool = False

    @property
    def size(self) -> int:
        return 160 if self.tuned else 224

    def train(self, data: Path, seed: int, out: Path) -> None:
        torch.manual_seed(seed)
        photos = self._loader(data / "train", training=True)
        student = self._placed(timm.create_model(STUDENT, True, num_classes=len(photos.dataset.classes)))
        criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
        if self.distills:
            task = LogitDistillationTask(
                student, self._probe(data), criterion, task_loss_weight=0.5, temperature=2, device=_device()
            )
        else:
            task = ClassificationTask(student, criterion, device=_device())
        task.train()
        optimizer = torch.optim.AdamW(student.parameters(), _LR, fused=self.tuned)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LR, self.epochs * len(photos))
        for _ in range(self.epochs):
            for images, labels in photos:
                with self._autocast():
                    loss = task(self._placed(images), labels.to(_device(), non_blocking=True))["loss"]
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
        out.parent.mkdir(parents=True, exist_ok=True)
        torch.save(student.state_dict(), out)

    def top1(self, weights: Path, data: Path) -> float:
        logits, labels = self._outputs(self._placed(load_student(weights)), data / "test")
        return round(100 * float((logits.argmax(1) == torch.tensor(labels)).double().mean()), 2)

    def _probe(self, data: Path) -> Any:
        """The teacher with a linear head. It sees each of the student's views."""
        from sklearn.linear_model import LogisticRegression

        teacher = timm.create_model(TEACHER, True, num_classes=0, img_size=self.size).to(_device()).eval()
        probe = LogisticRegression(max_iter=300).fit(*self._outputs(teacher, data / "train"))
        teacher.reset_classifier(len(probe.classes_))
        teacher.head.load_state_dict({"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)})
        return teacher.to(_device())

    @torch.no_grad()
    def _outputs(self, model: Any, folder: Path) -> tuple[Any, list[int]]:
        photos = self._loader(folder, training=False)
        with self._autocast():
            outputs = torch.cat([model(self._placed(images)).float().cpu() for images, _ in photos])
        return outputs, photos.dataset.targets

    def _loader(self, folder: Path, training: bool) -> Any:
        photos = ImageFolder(folder, create_transform(self.size, training, scale=(0.35, 1), color_jitter=None))
        workers = max(len(os.sched_getaffinity(0)) // 2, 1) if self.tuned else 0
        return DataLoader(
            photos,
            _BATCH,
            shuffle=training,
            drop_last=training,
            num_workers=workers,
            persistent_workers=training and workers > 0,
            pin_memory=_device().type == "cuda",
        )

    def _placed(self, value: Any) -> Any:
        layout = torch.channels_last if self.tuned else torch.contiguous_format
        return value.to(_device(), memory_format=layout, non_blocking=True)

    def _autocast(self) -> torch.autocast:
        # On a CPU only the teacher gains from bf16.
        gains = _device().type == "cuda" or (self.distills and torch.cpu._is_avx512_bf16_supported())
        return torch.autocast(_device().type, torch.bfloat16, enabled=self.tuned and gains)


def load_student(weights: Path) -> Any:
    state = torch.load(weights, map_location="cpu")
    student = timm.create_model(STUDENT, num_classes=len(state["classifier.bias"]))
    student.load_state_dict(state)
    return student.eval()


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


PEERS = {
    "fine-tune": Stock(20),
    "fine-tune-tuned": Stock(20, tuned=True),
    "distillation": Stock(6, distills=True),
    "distillation-tuned": Stock(6, distills=True, tuned=True),
}

if __name__ == "__main__":
    import sys

    name, data, seed, out = sys.argv[1:]
    PEERS[name].train(Path(data), int(seed), Path(out))
