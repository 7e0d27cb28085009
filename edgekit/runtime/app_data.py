"""A bundle's data as the app libraries read it: JSON and plain floats, with all that can be worked out beforehand."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .documents import copy_files, write_json
from .photos import PAD_COLOUR, Preprocessing, prepare
from .references import IMAGES, thumbnail
from .runners import Runner
from .support import SUPPORT_FILE, Scorer, Support, SupportRunner, unit
from .unknown import Familiarity
from .verification import PIXEL_TOLERANCE


def write_app_data(folder: Path, runner: Runner, manifest: dict[str, Any]) -> None:
    """`folder` is a bundle that lacks only its manifest."""
    out = folder / manifest["app"]["data"]
    preprocessing = Preprocessing(**manifest["preprocessing"])
    copy_files({name: folder / name for name in (*manifest["model_files"], *IMAGES)}, out)
    scorer = Scorer(Support.load(folder / SUPPORT_FILE, manifest["support"]))  # rounded, as `Predictor` will have it
    support, familiarity = scorer.support, Familiarity(**manifest["unknown"]["familiarity"])
    prototypes = unit(support.prototypes) if support.metric == "cosine" else support.prototypes
    whitening = [] if support.centre is None or support.damping is None else [support.centre[None], support.damping]
    (out / "support.bin").write_bytes(np.concatenate([prototypes, *whitening]).astype("<f4").tobytes())
    # The model is tested on exact pixels, so that it needs no allowance for another decoder and resizer.
    pixels = prepare(folder / next(iter(IMAGES)), preprocessing)
    (out / "reference/pixels.bin").write_bytes(pixels.tobytes())
    expected = (runner.encoder if isinstance(runner, SupportRunner) else runner).run(pixels[None])
    description = {
        **{key: manifest[key] for key in ("classes", "precision")},
        "model": manifest["model_files"][0].partition("/")[0],
        # Those of the model file's own probabilities, which stay when enrolment replaces the classes.
        "modelClasses": manifest.get("seen_classes", manifest["classes"])[: expected.probabilities.shape[1]],
        "preprocessing": {**manifest["preprocessing"], "grey": PAD_COLOUR[0]},
        "scoring": {
            "cosine": support.metric == "cosine",
            "width": prototypes.shape[1],
            "trained": support.trained,
            "scale": support.scale,
            "rivalWeight": scorer.rival_weight,
            "offsets": scorer.offsets.tolist(),
            "familiarityWeights": familiarity.weights,
            "thresholds": familiarity.thresholds(support).tolist(),
        },
        "selfTest": {
            "images": [{"file": name, "thumbnail": _thumbnail(folder / name, preprocessing)} for name in IMAGES],
            "probabilities": expected.probabilities[0].tolist(),
            "embedding": expected.embedding[0].tolist(),
            "tolerances": {**manifest["tolerances"], "pixel": PIXEL_TOLERANCE},
        },
    }
    write_json(out / "manifest.json", description)


def _thumbnail(file: Path, preprocessing: Preprocessing) -> Any:
    with Image.open(file) as image:  # decoded whole, as phones do: a reduced JPEG shifts by part of a pixel
        return thumbnail(prepare(image, preprocessing)).tolist()
