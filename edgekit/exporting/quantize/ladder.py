"""The ways to INT8, cheapest first. Each rung is built only if the one before it was not accurate enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from edgekit.exporting.quantize.correction import corrected
from edgekit.exporting.quantize.finetuning import fine_tuned
from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.sensitivity import measure_sensitivity, spare_sensitive
from edgekit.runtime.arrays import Pixels
from edgekit.runtime.logs import log
from edgekit.settings.profile import Profile
from edgekit.settings.recipe import AugmentSettings

# A close call is within the limit, but near enough to it to be worth one more rung, if that is a cheap one.
Verdict = Literal["stop", "close call", "climb"]
Judge = Callable[[str, Int8Model], Verdict]  # takes a rung's name and model

# What each mixed rung leaves of the error of the one before. The rungs do not depend on the limit, so
# the --max-drop that a refusal names is sure to be accepted.
_ERROR_SHARES = (0.4,) * 4
_PHOTOS_FOR_THE_REPORT = 2  # where nothing is decided by the sensitivity


@dataclass(frozen=True)
class CalibrationPhotos:
    calibration: Pixels  # at the model's size
    tuning: Pixels  # of any size
    augment: AugmentSettings


def climb(
    graph: Graph, profile: Profile, rounds_outputs: bool, photos: CalibrationPhotos, judge: Judge
) -> dict[str, float]:
    """Returns each tensor's sensitivity."""
    pixels = photos.calibration
    log.info("Calibrating on %d photos", len(pixels))
    uncorrected = Int8Model.calibrated(graph, profile, rounds_outputs, pixels)
    model = corrected(uncorrected, pixels)
    verdict = judge("post-training", model)
    if verdict == "stop":
        return measure_sensitivity(uncorrected, pixels[:_PHOTOS_FOR_THE_REPORT])

    sensitivity = measure_sensitivity(uncorrected, pixels)
    for error_share in () if profile.integer_only else _ERROR_SHARES:
        spared = spare_sensitive(uncorrected, sensitivity, error_share)
        if spared.kept_float == uncorrected.kept_float:
            break
        uncorrected, model = spared, corrected(spared, pixels)
        earlier, verdict = verdict, judge(_with_float_layers("post-training", model), model)
        if verdict == "stop" or earlier == "close call":
            return sensitivity

    if verdict == "climb":
        model = fine_tuned(model, graph, photos.tuning, (pixels.shape[1], pixels.shape[2]), photos.augment)
        judge(_with_float_layers("fine-tuned", model), model)
    return sensitivity


def _with_float_layers(method: str, model: Int8Model) -> str:
    layers = model.graph.layers
    kept = sum(layer.name in model.kept_float for layer in layers)
    return f"{method}, {kept} of {len(layers)} layers in float" if kept else method
