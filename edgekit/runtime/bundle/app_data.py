"""A bundle's data as the app libraries read it: JSON and plain floats, with all that can be worked out beforehand."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgekit.runtime.bundle.manifest import Manifest
from edgekit.runtime.bundle.references import IMAGES, PIXEL_TOLERANCE, thumbnail
from edgekit.runtime.engines.base import Runner
from edgekit.runtime.inputs.photos import PAD_COLOUR, Preprocessing, prepare
from edgekit.runtime.scoring.decision import DECISIONS
from edgekit.runtime.scoring.support import SUPPORT_FILE, Scorer, Support, SupportRunner, SupportSettings, unit
from edgekit.runtime.storage.documents import copy_files, sha256, write_json


def write_app_data(folder: Path, out: Path, runner: Runner, manifest: Manifest, settings: SupportSettings) -> None:
    """`folder` is a bundle that lacks only its manifest, and `out` is the library's data folder in it."""
    preprocessing, familiarity = manifest.preprocessing, manifest.unknown.familiarity
    assert familiarity is not None  # only format 1 lacks it, and that has no apps
    copy_files({name: folder / name for name in (*manifest.model_files, *IMAGES)}, out)
    support = Support.load(folder / SUPPORT_FILE, settings)  # rounded, as `Predictor` will have it
    scorer = Scorer(support)
    prototypes = unit(support.prototypes) if settings.metric == "cosine" else support.prototypes
    whitening = [] if support.centre is None or support.damping is None else [support.centre[None], support.damping]
    stored = np.concatenate([prototypes, *whitening]).astype("<f4")
    (out / "support.bin").write_bytes(stored.tobytes())
    # The model is tested on exact pixels, so that it needs no allowance for another decoder and resizer.
    pixels = prepare(folder / next(iter(IMAGES)), preprocessing)
    (out / "reference/pixels.bin").write_bytes(pixels.tobytes())
    expected = (runner.encoder if isinstance(runner, SupportRunner) else runner).run(pixels[None])
    description = {
        "classes": manifest.classes,
        "precision": manifest.precision,
        "modelId": "".join(sha256(folder / name)[:12] for name in manifest.model_files),  # names its compiled copy
        "model": manifest.model_files[0].partition("/")[0],
        # Those of the model file's own probabilities, which stay when enrolment replaces the classes.
        "modelClasses": manifest.seen_classes[: expected.probabilities.shape[1]],
        "preprocessing": {
            **asdict(preprocessing),
            **dict(zip(("height", "width"), preprocessing.shape)),
            "grey": PAD_COLOUR[0],
        },
        "scoring": {
            "cosine": settings.metric == "cosine",
            "width": prototypes.shape[1],
            "trained": settings.trained,
            "scale": settings.scale,
            "rivalWeight": scorer.rival_weight,
            "offsets": scorer.offsets.tolist(),
            "familiarityWeights": familiarity.weights,
            "thresholds": familiarity.thresholds(support).tolist(),
            "multilabel": DECISIONS[manifest.task].is_multilabel,
            "classThresholds": [manifest.thresholds.get(name, 0) for name in manifest.classes],  # 0 is none
        },
        "selfTest": {
            "images": [{"file": name, "thumbnail": _thumbnail(folder / name, preprocessing)} for name in IMAGES],
            "probabilities": expected.probabilities[0].tolist(),
            "embedding": expected.embedding[0].tolist(),
            "supportSum": float(np.abs(stored).sum(dtype=np.float64)),
            "tolerances": {**asdict(manifest.tolerances), "pixel": PIXEL_TOLERANCE},
        },
    }
    write_json(out / "manifest.json", description)


def _thumbnail(file: Path, preprocessing: Preprocessing) -> Any:
    with Image.open(file) as image:  # decoded whole, as phones do: a reduced JPEG shifts by part of a pixel
        return thumbnail(prepare(image, preprocessing)).tolist()
