"""The state that lets an interrupted run carry on."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from edgekit import distributed
from edgekit.data.cache import fingerprint
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.storage.documents import write_atomically, write_json
from edgekit.runtime.storage.schema import from_json
from edgekit.runtime.storage.staging import RESUME_FOLDER
from edgekit.training.loop import Epoch


@dataclass
class History:
    epochs: list[Epoch] = field(default_factory=list)
    teacher_dismissed_after: int | None = None  # an epoch's number; 0 is before training


@dataclass(frozen=True)
class Checkpoint:
    """One file in the run's folder. `job` holds all that a resumed command must share with the interrupted one.

    Among several processes, only the main one touches the file.
    """

    run: Path
    job: dict[str, Any]
    on_saving: Callable[[History], None] | None = None

    @property
    def _path(self) -> Path:
        return self.run / RESUME_FOLDER / f"{fingerprint(self.job)}.safetensors"

    def conflicts(self) -> list[str]:
        """The keys in which `job` differs from an unfinished one in this folder. Empty if this job can go on."""

        def compare() -> list[str]:
            others = [] if self._path.exists() else sorted(self._path.parent.glob("*.safetensors"))
            if not others:
                return []
            theirs = _metadata(others[0]).get("job", {})
            return [key for key in theirs if theirs[key] != self.job.get(key)] or ["edgekit's version"]

        return distributed.on_main_process(compare)

    def remembered(self, choose: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """A choice that depends on timings. It is made once, and a resumed command gets the same."""

        def read() -> dict[str, Any]:
            file = self._path.with_suffix(".json")
            if not file.exists():
                write_json(file, choose())
            return dict(json.loads(file.read_bytes()))

        return distributed.on_main_process(read)

    def save(self, model: nn.Module, optimizer: torch.optim.Optimizer, history: History) -> None:
        distributed.on_main_process(lambda: self._write(model, optimizer, history))

    def _write(self, model: nn.Module, optimizer: torch.optim.Optimizer, history: History) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
        contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
        metadata = {"job": json.dumps(self.job), "history": json.dumps(asdict(history))}
        write_atomically(self._path, safetensors.torch.save(contiguous, metadata))
        if self.on_saving:
            self.on_saving(history)

    def history(self) -> History:
        """What `save` was last given. It has no epochs if there is nothing to resume."""
        return distributed.on_main_process(
            lambda: from_json(History, _metadata(self._path)["history"]) if self._path.exists() else History()
        )

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        owners: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(distributed.on_main_process(self._path.read_bytes)).items():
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
        distributed.on_main_process(lambda: shutil.rmtree(self._path.parent, ignore_errors=True))


def _metadata(file: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(file, "pt") as opened:
            return {key: json.loads(text) for key, text in opened.metadata().items()}
    except safetensors.SafetensorError as error:
        raise EdgekitError(f"{file} is damaged. Delete it to train from the start.") from error
