"""Float graphs of untrained models."""

import numpy as np
import torch

from edgekit.exporting.quantize.graph import Graph
from edgekit.exporting.tracing import trace
from edgekit.models.backbones import Source
from edgekit.models.classifier import Classifier, Deployed

PIXELS = np.random.default_rng(0).integers(256, size=(48, 8, 8, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)


def graph_of(name, opset=17):
    """A random model whose batch norms have sane statistics and uneven channels."""
    torch.manual_seed(0)
    model = Classifier(Source(name, "random"), 32, 5)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data = torch.randn_like(layer.weight).exp() / 2
            layer.bias.data = layer.weight.data.clone()
    model.train()(torch.from_numpy(PIXELS).permute(0, 3, 1, 2))
    return Graph(trace(Deployed(model, 1.0), list("abcde"), opset))
