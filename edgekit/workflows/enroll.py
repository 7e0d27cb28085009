"""`edgekit enroll`."""

from pathlib import Path

from edgekit.data.readers.columns import ColumnChoice
from edgekit.data.readers.layouts import find_splits, training_part
from edgekit.data.unpacking import Data, unpacked
from edgekit.runtime.enrolment import EnrollResult, enroll_photos
from edgekit.runtime.inputs.labels import refuse_several_labels
from edgekit.runtime.scoring.collisions import MAX_LOSS
from edgekit.workflows.opening import open_bundle


def enroll(
    bundle: str | Path,
    data: "Data",
    *,
    out: str | Path,
    replace: bool = False,
    max_loss: float = MAX_LOSS,
    label_column: str | None = None,
    force: bool = False,
) -> EnrollResult:
    """Writes a bundle that also knows the class folders in `data`, or with `replace` only those. Nothing is trained.

    The trained classes are expected to lose `max_loss` points at most. A class that collides with one is an error.
    """
    root = unpacked(data, label_column).root
    photos = training_part(root, find_splits(root, ColumnChoice(label=label_column))).photos()
    refuse_several_labels(photos, "enrolment")
    return enroll_photos(
        lambda: open_bundle(bundle, allow_stand_in=True),
        photos,
        Path(out),
        replace=replace,
        force=force,
        max_loss=max_loss,
    )
