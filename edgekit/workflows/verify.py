"""`edgekit verify`."""

import math
from dataclasses import replace
from pathlib import Path

from edgekit.remote.device import Device, reach
from edgekit.runtime.bundle.reading import Bundle
from edgekit.runtime.errors import EdgekitError
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.measure.verification import Check, VerifyResult, check_labels, verify_bundle
from edgekit.runtime.predictor import Predictor
from edgekit.workflows.opening import open_bundle

_MOST_PHOTOS_SENT = 500


def verify(
    bundle: str | Path, *, data: str | Path | None = None, device: str | None = None, accelerator: str | None = None
) -> VerifyResult:
    """Checks a bundle's files, and that its reference images get the answers that they got at export.

    `device`, such as "ssh://user@host", checks it there. With `data`, a folder of photos, it also compares the
    device's labels with this machine's or, without a device, the fast kernels with plain arithmetic.
    """
    opened = open_bundle(bundle, allow_stand_in=device is not None)  # for the answers to compare the device's with
    if device is None:
        return verify_bundle(opened, data, accelerator)
    photos = expand_photos([data]) if data is not None else []
    with reach(device, [opened.manifest.target]) as board:
        result = board.verify(opened, accelerator)
        checks = result.checks + (_there_as_here(board, opened, photos, accelerator) if photos else [])
    return replace(result, checks=checks, passed=all(check.passed for check in checks))


def _there_as_here(board: Device, bundle: Bundle, photos: list[str], accelerator: str | None) -> list[Check]:
    spread = photos[:: math.ceil(len(photos) / _MOST_PHOTOS_SENT)]
    here = {p.path: p.probabilities for p in Predictor(bundle).stream(spread) if p.path and p.probabilities is not None}
    if not here:
        raise EdgekitError(f"None of the photos can be read, {photos[0]} among them. Check --data.")
    answers = board.answers(bundle, list(here), accelerator)
    pairs = [(bundle.classes.index(a["label"]), p) for a, p in zip(answers, here.values(), strict=True) if "label" in a]
    unread = Check.of(f"{len(here)} photos: unreadable on the device", len(here) - len(pairs), 0)
    return [unread, *([check_labels(bundle, pairs)] if pairs else [])]
