"""The state that lets an interrupted run carry on."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from edgekit import team
from edgekit.runtime.errors import EdgekitError
from edgekit.training.loop import Epoch

RESUME_FOLDER = ".edgekit-resume"


@dataclass
class History:
    epochs: list[dict[str, Any]] = field(default_factory=list)
    teacher_dismissed_after: int | None = None  # an epoch's number; 0 is before training

    def last_epoch(self) -> Epoch:
        return Epoch(self.epochs[-1]["number"], self.epochs[-1]["done"])


@dataclass(frozen=True)
class Checkpoint:
    """One file in the run's folder. `key` stands for the data and settings that it belongs to.

    In a team, only the leader touches it.
    """

    run: Path
    key: str
    on_saving: Callable[[dict[str, Any]], None] | None = None  # gets the notes

    @property
    def _path(self) -> Path:
        return self.run / RESUME_FOLDER / f"{self.key}.safetensors"

    def has_stranger(self) -> bool:
        """Whether the folder holds an unfinished run with other data or settings."""
        return team.from_leader(lambda: not self._path.exists() and any(self._path.parent.glob("*.safetensors")))

    def save(self, model: nn.Module, optimizer: torch.optim.Optimizer, notes: dict[str, Any]) -> None:
        team.from_leader(lambda: self._write(model, optimizer, notes))

    def _write(self, model: nn.Module, optimizer: torch.optim.Optimizer, notes: dict[str, Any]) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_suffix(".partial")
        contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
        try:
            partial.write_bytes(safetensors.torch.save(contiguous, {"notes": json.dumps(notes)}))
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)
        if self.on_saving:
            self.on_saving(notes)

    def notes(self) -> dict[str, Any] | None:
        """What `save` was told, or None if there is nothing to resume."""
        return team.from_leader(self._read_notes)

    def _read_notes(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                return dict(json.loads(file.metadata()["notes"]))
        except safetensors.SafetensorError as error:
            raise EdgekitError(f"{self._path} is damaged. Delete it to train from the start.") from error

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        owners: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(team.from_leader(self._path.read_bytes)).items():
            owner, name = key.split("/", 1)
            owners[owner][name] = tensor
        model.load_state_dict(owners.pop("model"))
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for index, state in owners.items():
            parameter = parameters[int(index)]
            # The fused step walks raw memory, so each moment needs its parameter's channels-last layout.
            optimizer.state[parameter] = {
                name: value.to(parameter.device).clone() if name == "step" else torch.empty_like(parameter).copy_(value)
                for name, value in state.items()
            }

    def discard(self) -> None:
        team.from_leader(lambda: shutil.rmtree(self._path.parent, ignore_errors=True))
