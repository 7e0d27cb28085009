"""Does a bundle give the same answers here as where it was exported?"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from edgekit.runtime.arrays import Floats, Outputs, Pixels
from edgekit.runtime.bundle.manifest import BUNDLE_FORMAT
from edgekit.runtime.bundle.reading import REFERENCES, Bundle
from edgekit.runtime.bundle.references import PIXEL_TOLERANCE, thumbnail
from edgekit.runtime.engines.base import EngineOptions, EngineUnavailable, Runner
from edgekit.runtime.errors import EdgekitError, PhotoError
from edgekit.runtime.inputs.files import expand_photos
from edgekit.runtime.inputs.photos import prepare, prepare_many
from edgekit.runtime.logs import log
from edgekit.runtime.scoring.decision import TOP_CLASS
from edgekit.runtime.storage.documents import reading


@dataclass(frozen=True)
class Check:
    name: str
    error: float
    tolerance: float
    passed: bool

    @classmethod
    def of(cls, name: str, error: float, tolerance: float) -> Check:
        return cls(name, round(float(error), 6), tolerance, bool(error <= tolerance))  # NaN fails


@dataclass(frozen=True)
class VerifyResult:
    bundle: str
    engine: str
    stands_in_for: str | None
    passed: bool
    checks: list[Check]


def verify_bundle(bundle: Bundle, data: str | Path | None = None, accelerator: str | None = None) -> VerifyResult:
    photos = expand_photos([data]) if data is not None else []
    for name in bundle.manifest.files:
        bundle.file(name)
    runner = bundle.open_runner(EngineOptions(accelerator=accelerator))
    with reading(bundle.file(REFERENCES), "bundle", BUNDLE_FORMAT) as expected:
        checks = [check for image in expected["images"] for check in _check_reference(bundle, runner, image)]
    if photos:
        checks += _check_photos(bundle, runner, photos)
    passed = all(check.passed for check in checks)
    return VerifyResult(str(bundle.path), runner.engine, runner.stands_in_for, passed, checks)


def check_labels(bundle: Bundle, answers: Sequence[tuple[int, Floats]]) -> Check:
    """Takes each photo's class with its expected probabilities. A near tie may go either way."""
    changed = [expected.max() - expected[label] > bundle.manifest.tolerances.probability for label, expected in answers]
    return Check.of(f"{len(answers)} photos: share of clear labels changed", float(np.mean(changed)), 0.01)


def relative_error(actual: Floats, expected: Floats) -> float:
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def _check_reference(bundle: Bundle, runner: Runner, image: dict[str, Any]) -> Iterator[Check]:
    tolerances = bundle.manifest.tolerances
    name = image["file"]
    pixels = prepare(bundle.file(name), bundle.preprocessing)
    yield Check.of(f"{name}: pixels", np.abs(thumbnail(pixels) - image["thumbnail"]).max(), PIXEL_TOLERANCE)
    # Probabilities near zero would hide a swap of two unlikely classes.
    misplaced = sum(ours != theirs for ours, theirs in zip(bundle.classes, image["probabilities"]))
    yield Check.of(f"{name}: classes out of order", misplaced, 0)
    probabilities, embedding = (output[0] for output in runner.run(pixels[None]))
    shift = np.abs(probabilities - list(image["probabilities"].values())).max()
    yield Check.of(f"{name}: probabilities", shift, tolerances.probability)
    yield Check.of(f"{name}: embedding", relative_error(embedding, np.array(image["embedding"])), tolerances.embedding)


def _check_photos(bundle: Bundle, runner: Runner, photos: Sequence[str]) -> list[Check]:
    """Compares this processor's fast kernels with the exact arithmetic that the graph spells out."""
    exact, answers, errors = _reference_for(bundle, runner), [], []
    for pixels in prepare_many(photos, bundle.preprocessing):
        if not isinstance(pixels, PhotoError):
            actual, expected = runner.run(pixels[None]), exact(pixels[None])
            answers.append((int(TOP_CLASS.decide(actual.probabilities)[0]), expected.probabilities[0]))
            errors.append(relative_error(actual.embedding, expected.embedding))
    if not answers:
        raise EdgekitError(f"None of the photos can be read, {photos[0]} among them. Check --data.")
    embeddings = Check.of(
        f"{len(errors)} photos: embedding", float(np.mean(errors)), bundle.manifest.tolerances.embedding
    )
    return [check_labels(bundle, answers), embeddings]


def _reference_for(bundle: Bundle, runner: Runner) -> Callable[[Pixels], Outputs]:
    try:
        return bundle.open_runner(EngineOptions(exact=True)).run
    except EngineUnavailable:  # JetPack comes without ONNX Runtime
        log.warning(
            "Without onnxruntime, each photo alone is compared only with the same photo in a batch. To compare with "
            "exact arithmetic, run `edgekit verify --data` with --device on another machine."
        )
    return lambda pixels: Outputs(*(output[1:] for output in runner.run(np.concatenate([255 - pixels, pixels]))))
