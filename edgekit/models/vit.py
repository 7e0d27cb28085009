"""A plain ViT cut in two: a trunk whose tokens can be cached, and a tail that is cheap to fine-tune."""

import math
from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from edgekit.data.augment import to_device
from edgekit.models.classifier import Classifier, as_maps

TUNED_SHARE = 0.5
_FEWEST_PATCHES = 12


class Tail(nn.Module, ABC):
    @abstractmethod
    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Features and maps."""

    @abstractmethod
    def tuning_features(self, inputs: Tensor) -> Tensor:
        """Features as fine-tuning sees them: cheap, and varied from call to call where that is possible."""

    def average_with(self, pretrained: dict[str, Tensor]) -> None:
        """WiSE-FT (Wortsman et al., 2022): weights halfway back keep what tuning gained, and regain what it forgot."""
        self.load_state_dict(
            {name: pretrained[name].lerp(tuned, TUNED_SHARE) for name, tuned in self.state_dict().items()}
        )


def is_plain_vit(model: Any) -> bool:
    return (
        type(model) is VisionTransformer
        and model.global_pool == "token"
        and all(type(block) is Block and type(block.attn) is Attention for block in model.blocks)
    )


def _cut(vit: Any) -> int:
    return len(vit.blocks) * 2 // 3


class VitTrunk(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.normalise = classifier.normalise
        # A shallow copy, so that the tail's blocks are neither frozen nor saved with the trunk.
        vit: Any = copy(classifier.backbone)
        vit._modules = {**vit._modules, "blocks": vit.blocks[: _cut(vit)], "norm": nn.Identity()}
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.vit.forward_features(self.normalise(images))
        return tokens


class VitTail(Tail):
    """The last third of a ViT's blocks. It takes tokens, [photos, tokens, width]."""

    def __init__(self, classifier: Classifier, token_share: float) -> None:
        """Fine-tuning sees a random `token_share` of the patches, which is both faster and an augmentation."""
        super().__init__()
        vit, self._token_share = classifier.backbone, token_share
        self.blocks, self.last = vit.blocks[_cut(vit) : -1], vit.blocks[-1]
        self.norm = nn.Sequential(vit.norm, vit.fc_norm)
        self.num_prefix_tokens: int = vit.num_prefix_tokens
        self.grid_size = vit.patch_embed.grid_size

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.norm(self.last(self.blocks(inputs)))
        return tokens[:, 0], as_maps(tokens, self)

    def tuning_features(self, inputs: Tensor) -> Tensor:
        return self.class_token(self._thinned(inputs))

    def _thinned(self, tokens: Tensor) -> Tensor:
        """The class token with a random share of the patches."""
        (photos, count, width), prefix = tokens.shape, self.num_prefix_tokens
        order = torch.rand(photos, count)
        order[:, :prefix] = torch.arange(-prefix, 0)
        patches = min(max(math.ceil(self._token_share * (count - prefix)), _FEWEST_PATCHES), count - prefix)
        kept = order.argsort(1)[:, : prefix + patches]
        return tokens.gather(1, to_device(kept, tokens.device)[..., None].expand(-1, -1, width))

    def class_token(self, tokens: Tensor) -> Tensor:
        tokens = self.blocks(tokens)
        # Only the class token is wanted, so only it needs attention and the MLP in the last block.
        block, attention = self.last, self.last.attn
        query, key, value = (
            attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        ).unbind(0)
        mixed = functional.scaled_dot_product_attention(attention.q_norm(query[:, :, :1]), attention.k_norm(key), value)
        token = tokens[:, 0] + block.ls1(attention.proj(attention.norm(mixed.flatten(1))))
        features: Tensor = self.norm(token + block.ls2(block.mlp(block.norm2(token))))
        return features
