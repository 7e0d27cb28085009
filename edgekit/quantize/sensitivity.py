"""Which tensors suffer most from rounding, and which layers to keep in float for their sake."""

from dataclasses import replace

from torch import Tensor

from edgekit.progress import progress
from edgekit.quantize.int8 import Int8Model
from edgekit.quantize.simulation import simulate_all
from edgekit.runtime.arrays import Pixels

_PHOTOS = 16
# A float weight takes four bytes in place of one, so this adds up to 4.5% of the FP32 size.
_MOST_FLOAT_WEIGHTS = 0.06


def centred_logits(probabilities: Tensor) -> Tensor:
    logits = probabilities.clamp_min(1e-30).log()
    return logits - logits.mean(1, keepdim=True)


def measure_sensitivity(model: Int8Model, pixels: Pixels) -> dict[str, float]:
    """The mean squared change of the logits when each tensor alone is rounded."""
    pixels = pixels[:_PHOTOS]
    exact = centred_logits(simulate_all(model.graph, pixels)[0])
    names = sorted({*model.rounded_activations(), *model.rounded_weights()})
    errors = {}
    with progress("Finding sensitive layers", len(names)) as show:
        for name in names:
            rounded = centred_logits(simulate_all(model.graph, pixels, model.tap(only={name}))[0])
            errors[name] = float((rounded - exact).square().mean())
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
