"""Each epoch's figures, for TensorBoard."""

from importlib.util import find_spec
from pathlib import Path

from edgekit.runtime.errors import EdgekitError
from edgekit.training.checkpoints import History

TENSORBOARD_FOLDER = "tensorboard"


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise EdgekitError("train.tensorboard needs TensorBoard. Run: pip install tensorboard")


def log_last_epoch(run: Path, history: History) -> None:
    from torch.utils.tensorboard import SummaryWriter

    step, epoch = len(history.epochs), history.epochs[-1]
    folder, suffix = run / TENSORBOARD_FOLDER, f".{step:05}"
    # Purging hides what an earlier or an interrupted run logged from this step on.
    with SummaryWriter(
        str(folder), purge_step=step if any(folder.glob(f"*{suffix}")) else None, filename_suffix=suffix
    ) as writer:
        for name, loss in epoch.losses.items():
            writer.add_scalar(f"loss/{name}", loss, step)
        if epoch.val_top1 is not None:
            writer.add_scalar("validation/top1", epoch.val_top1, step)
