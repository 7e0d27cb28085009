"""The training methods that a recipe can name, and the keys that each of them offers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    task: str
    on_episodes: bool
    keys: tuple[str, ...]  # sections and dotted keys, beside those that every method has

    def offers(self, key: str) -> bool:
        owners = [method for method in METHODS.values() if {key, key.partition(".")[0]} & {*method.keys}]
        return not owners or self in owners


_DISTILLATION = (
    *("budget", "teacher", "losses", "data.unlabeled", "augment.cutmix"),
    *("train.head_lr", "train.min_epochs", "train.start_size"),
)
_EPISODES = ("episodes", "pretrain", "data.protocol")
METHODS = {
    "distill": Method(
        "classification",
        False,
        (*_DISTILLATION, "data.val_fraction", "adapt", "student.reshape", "train.refit_head", "train.use_validation"),
    ),
    "fewshot": Method("fewshot", False, (*_DISTILLATION, "data.protocol", "episodes.shot", "episodes.val_count")),
    "protonet": Method("fewshot", True, _EPISODES),
    "rsad": Method("fewshot", True, (*_EPISODES, "rsad", "masks", "teacher.model", "teacher.weights", "teacher.size")),
    "ffsnet": Method("fewshot", True, (*_EPISODES, "ffsnet")),
}
