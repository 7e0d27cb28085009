"""The standard metadata from which MediaPipe, ML Kit and Android Studio take an image model's classes.

The slots are those of TensorFlow Lite's metadata_schema.fbs. The packages that generate it are far heavier than this.
"""

from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

from edgekit.runtime.arrays import INPUT
from edgekit.runtime.bundle.reading import LABELS

METADATA = "TFLITE_METADATA"
_FEATURE, _IMAGE, _RGB, _AXIS_LABELS = 1, 2, 1, 2
# A table maps slots to a one-byte enum, a text, another table, or a list of tables.
Table = dict[int, Any]


def model_metadata(outputs: list[str]) -> bytes:
    """`outputs` are in the graph's order."""
    import flatbuffers

    image = {0: INPUT, 3: {0: _IMAGE, 1: {0: _RGB}}}
    labels = {6: [{0: LABELS, 2: _AXIS_LABELS}]}
    results = [{0: name, 3: {0: _FEATURE, 1: {}}} | (labels if name == "probabilities" else {}) for name in outputs]
    builder = flatbuffers.Builder()
    builder.Finish(_written(builder, {0: "edgekit classifier", 3: [{2: [image], 3: results}], 7: "1.0.0"}), b"M001")
    return bytes(builder.Output())


def append_labels(file: Path, classes: list[str]) -> None:
    """Files that the metadata names follow the model as a zip archive."""
    with ZipFile(file, "a") as archive:
        archive.writestr(ZipInfo(LABELS), "".join(f"{name}\n" for name in classes))


def _written(builder: Any, value: str | Table | list[Table]) -> Any:
    """Returns its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        offsets = [_written(builder, table) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {slot: _written(builder, child) for slot, child in value.items() if not isinstance(child, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, child in value.items():
        if slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
        else:
            builder.PrependUint8Slot(slot, child, 0)
    return builder.EndObject()
