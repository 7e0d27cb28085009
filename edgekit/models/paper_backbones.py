"""The papers' backbones that timm lacks. Importing this registers them, so their names work as any timm name does."""

import re
from functools import partial
from typing import Any

import torch
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.pvt_v2 import PyramidVisionTransformerV2
from torch import Tensor, nn

_SMALL = {"input_size": (3, 84, 84), "num_classes": 0}
_MIT = {"hf_hub_filename": "pytorch_model.bin", "classifier": "head", "first_conv": "patch_embed.proj"}
# timm looks for this name. NVIDIA's MiT weights are for non-commercial use only.
default_cfgs = generate_default_cfgs(
    {
        "conv4": _SMALL,
        "conv4_fine": _SMALL,
        "resnet12": _SMALL,
        "mit_b0.in1k": {"hf_hub_id": "nvidia/mit-b0", **_MIT},
        "mit_b4.in1k": {"hf_hub_id": "nvidia/mit-b4", **_MIT},
    }
)
# From the names that the transformers library saves to timm's, in this order.
_MIT_NAMES = (
    (r"^(segformer\.)?encoder\.", ""),
    (r"^patch_embeddings\.0", "patch_embed"),
    (r"^patch_embeddings\.(\d)", r"stages.\1.downsample"),
    (r"^block\.(\d)\.", r"stages.\1.blocks."),
    (r"^layer_norm\.(\d)", r"stages.\1.norm"),
    (r"layer_norm_?", "norm"),
    (r"attention\.self\.query", "attn.q"),
    (r"attention\.self", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"mlp\.dense", "mlp.fc"),
    (r"dwconv\.dwconv", "dwconv"),
    (r"^classifier", "head"),
)


class _PooledBlock(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        conv, norm, relu, pool = self
        maps = norm(conv(maps))
        # The result is the same. Training is faster after pooling, and engines fuse a convolution with its ReLU.
        pooled: Tensor = relu(pool(maps)) if self.training else pool(relu(maps))
        return pooled


def conv_block(inputs: int, outputs: int, padding: int, pool: bool) -> nn.Sequential:
    layers = [nn.Conv2d(inputs, outputs, 3, padding=padding), nn.BatchNorm2d(outputs), nn.ReLU()]
    return _PooledBlock(*layers, nn.MaxPool2d(2)) if pool else nn.Sequential(*layers)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()

        def normed(width: int, kernel: int) -> nn.Sequential:
            return nn.Sequential(
                nn.Conv2d(width, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs)
            )

        leaky = nn.LeakyReLU(0.1)
        self.main = nn.Sequential(normed(inputs, 3), leaky, normed(outputs, 3), leaky, normed(outputs, 3))
        self.shortcut, self.finish = normed(inputs, 1), nn.Sequential(leaky, nn.MaxPool2d(2))

    def forward(self, maps: Tensor) -> Tensor:
        finished: Tensor = self.finish(self.main(maps) + self.shortcut(maps))
        return finished


class _Stack(nn.Module):
    """Blocks, with the two halves of a forward pass that timm's models have."""

    def __init__(self, blocks: list[nn.Module], flatten: bool, **_: Any) -> None:
        super().__init__()
        self.blocks, self._flatten = nn.Sequential(*blocks), flatten

    def forward_features(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(images)
        return maps

    def forward_head(self, maps: Tensor) -> Tensor:
        return maps.flatten(1) if self._flatten else maps.mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def mit_weights(weights: dict[str, Tensor], *_: object) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _MIT_NAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    for name in [name for name in renamed if ".key." in name]:
        pair = [renamed.pop(name), renamed.pop(name.replace(".key.", ".value."))]
        renamed[name.replace(".key.", ".kv.")] = torch.cat(pair)
    return renamed


def _mit(name: str, pretrained: bool, **options: Any) -> Any:
    """MiT is PVTv2 with narrower MLPs in its first two stages."""
    shared = {"num_heads": (1, 2, 5, 8), "mlp_ratios": (4, 4, 4, 4), "drop_path_rate": 0.1}
    shared["norm_layer"] = partial(nn.LayerNorm, eps=1e-6)
    return build_model_with_cfg(
        PyramidVisionTransformerV2, name, pretrained, pretrained_filter_fn=mit_weights, **shared, **options
    )


def conv4(pretrained: bool = False, **options: Any) -> Any:
    """ProtoNet's and RSaD's: 84 px become 5x5 maps."""
    blocks = [conv_block(width, 64, padding=1, pool=True) for width in (3, 64, 64, 64)]
    return build_model_with_cfg(_Stack, "conv4", pretrained, blocks=blocks, flatten=True, **options)


def conv4_fine(pretrained: bool = False, **options: Any) -> Any:
    """FFSNet's: 84 px become 19x19 maps."""
    blocks = [conv_block(width, 64, padding=0, pool=True) for width in (3, 64)]
    blocks += [conv_block(64, 64, padding=1, pool=False) for _ in range(2)]
    return build_model_with_cfg(_Stack, "conv4_fine", pretrained, blocks=blocks, flatten=False, **options)


def resnet12(pretrained: bool = False, **options: Any) -> Any:
    blocks = [_Residual(*widths) for widths in ((3, 64), (64, 128), (128, 256), (256, 512))]
    return build_model_with_cfg(_Stack, "resnet12", pretrained, blocks=blocks, flatten=False, **options)


def mit_b0(pretrained: bool = False, **options: Any) -> Any:
    return _mit("mit_b0", pretrained, depths=(2, 2, 2, 2), embed_dims=(32, 64, 160, 256), **options)


def mit_b4(pretrained: bool = False, **options: Any) -> Any:
    return _mit("mit_b4", pretrained, depths=(3, 8, 27, 3), embed_dims=(64, 128, 320, 512), **options)


for _create in (conv4, conv4_fine, resnet12, mit_b0, mit_b4):
    register_model(_create)
