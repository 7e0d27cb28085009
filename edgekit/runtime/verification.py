"""Does a bundle give the same answers here as where it was exported?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import numpy as np

from .arrays import Floats, Outputs, Pixels
from .bundle import BUNDLE_FORMAT, MANIFEST, REFERENCES, Bundle
from .documents import reading
from .errors import EdgekitError, PhotoError
from .photos import prepare, prepare_many
from .references import thumbnail
from .runners import Runner

# Per precision: the largest change of a probability, and of the embedding relative to its length.
# INT8 gets the most room, as one differently rounded value shifts all the layers after it.
TOLERANCES = {
    "fp32": {"probability": 0.01, "embedding": 0.02},
    "fp16": {"probability": 0.03, "embedding": 0.05},
    "int8": {"probability": 0.15, "embedding": 0.25},
}
_PIXEL_TOLERANCE = 3.0


@dataclass(frozen=True)
class Check:
    name: str
    error: float
    tolerance: float
    passed: bool


@dataclass(frozen=True)
class VerifyResult:
    bundle: str
    engine: str
    stands_in_for: str | None
    passed: bool
    checks: list[Check]


def verify_bundle(bundle: Bundle, photos: Sequence[str] = ()) -> VerifyResult:
    for name in bundle.hashes:
        bundle.file(name)
    with reading(bundle.path / MANIFEST, "bundle", BUNDLE_FORMAT) as manifest:
        tolerances = {key: float(manifest["tolerances"][key]) for key in ("probability", "embedding")}
    runner = bundle.open_runner()
    with reading(bundle.file(REFERENCES), "bundle", BUNDLE_FORMAT) as expected:
        checks = [c for image in expected["images"] for c in _check_reference(bundle, runner, image, tolerances)]
    if photos:
        checks += _check_photos(bundle, runner, photos, tolerances)
    passed = all(check.passed for check in checks)
    return VerifyResult(str(bundle.path), runner.engine, runner.stands_in_for, passed, checks)


def relative_error(actual: Floats, expected: Floats) -> float:
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def _check(name: str, error: float, tolerance: float) -> Check:
    return Check(name, round(float(error), 6), tolerance, bool(error <= tolerance))  # NaN fails


def _check_reference(
    bundle: Bundle, runner: Runner, image: dict[str, Any], tolerances: dict[str, float]
) -> Iterator[Check]:
    name = image["file"]
    pixels = prepare(bundle.file(name), bundle.preprocessing)
    yield _check(f"{name}: pixels", np.abs(thumbnail(pixels) - image["thumbnail"]).max(), _PIXEL_TOLERANCE)
    # Probabilities near zero would hide a swap of two unlikely classes.
    misplaced = sum(ours != theirs for ours, theirs in zip(bundle.classes, image["probabilities"]))
    yield _check(f"{name}: classes out of order", misplaced, 0)
    probabilities, embedding = (output[0] for output in runner.run(pixels[None]))
    shift = np.abs(probabilities - list(image["probabilities"].values())).max()
    yield _check(f"{name}: probabilities", shift, tolerances["probability"])
    yield _check(f"{name}: embedding", relative_error(embedding, np.array(image["embedding"])), tolerances["embedding"])


def _check_photos(bundle: Bundle, runner: Runner, photos: Sequence[str], tolerances: dict[str, float]) -> list[Check]:
    """Compares this processor's fast kernels with the plain arithmetic that the graph spells out."""
    plain = bundle.open_runner(plain=True)
    results = [
        _compare(runner, plain, pixels, tolerances["probability"])
        for pixels in prepare_many(photos, bundle.preprocessing)
        if not isinstance(pixels, PhotoError)
    ]
    if not results:
        raise EdgekitError(f"None of the photos can be read, {photos[0]} among them. Check --data.")
    changed, error = np.mean(results, axis=0)
    return [
        _check(f"{len(results)} photos: share of clear labels changed", changed, 0.01),
        _check(f"{len(results)} photos: embedding", error, tolerances["embedding"]),
    ]


def _compare(runner: Runner, plain: Runner, pixels: Pixels, tie: float) -> tuple[bool, float]:
    actual, expected = (Outputs(*(output[0] for output in r.run(pixels[None]))) for r in (runner, plain))
    lead = expected.probabilities.max() - expected.probabilities[actual.probabilities.argmax()]
    return bool(lead > tie), relative_error(actual.embedding, expected.embedding)
