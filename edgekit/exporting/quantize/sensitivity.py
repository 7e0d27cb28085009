"""Which tensors suffer most from rounding, and which layers to keep in float for their sake."""

from dataclasses import replace

from torch import Tensor

from edgekit.exporting.quantize.int8 import Int8Model
from edgekit.exporting.quantize.simulation import affordable, simulate_all
from edgekit.progress import progress
from edgekit.runtime.arrays import Pixels

_PHOTOS = 16
# A float weight takes four bytes in place of one, so this adds up to 4.5% of the FP32 size.
_MOST_FLOAT_WEIGHTS = 0.06


def distortion(outputs: list[Tensor], exact: list[Tensor]) -> Tensor:
    """The mean squared change of the logits or, for a few-shot model, the relative one of the embedding."""
    if len(exact) == 1:
        return (outputs[0] - exact[0]).square().mean() / exact[0].square().mean().clamp_min(1e-12)
    change = outputs[0].clamp_min(1e-30).log() - exact[0].clamp_min(1e-30).log()
    return change.var(1, correction=0).mean()


def measure_sensitivity(model: Int8Model, pixels: Pixels) -> dict[str, float]:
    """The distortion when each tensor alone is rounded."""
    pixels = pixels[: affordable(model.graph, pixels, _PHOTOS)]
    exact = simulate_all(model.graph, pixels)
    names = sorted({*model.rounded_activations(), *model.rounded_weights()})
    errors = {}
    with progress("Finding sensitive layers", len(names)) as show:
        for name in names:
            errors[name] = float(distortion(simulate_all(model.graph, pixels, model.tap(only={name})), exact))
            show(len(errors))
    return errors


def spare_sensitive(model: Int8Model, sensitivity: dict[str, float], error_share: float) -> Int8Model:
    """Keeps the worst tensors' layers in float, until `error_share` of the model's error is left."""

    def error(candidate: Int8Model) -> float:
        return sum(sensitivity[name] for name in {*candidate.rounded_activations(), *candidate.rounded_weights()})

    sizes = {layer.name: model.graph.constants[layer.input[1]].numel() for layer in model.graph.layers}
    goal = error_share * error(model)
    for name in sorted(sensitivity, key=lambda name: -sensitivity[name]):
        if error(model) <= goal:
            break
        users = {node.name for node in model.integer_nodes() if name in (*model.activations_of(node), node.input[1])}
        kept = model.kept_float | users
        if sum(sizes.get(node, 0) for node in kept) <= _MOST_FLOAT_WEIGHTS * sum(sizes.values()):
            model = replace(model, kept_float=kept)
    return model
