"""A teacher cut in two: a frozen trunk whose outputs can be cached, and a tail that can be fine-tuned."""

from torch import Tensor, nn

from edgekit.data.augment import resized
from edgekit.models.classifier import Classifier, Scores
from edgekit.models.freezing import freeze_until_stride
from edgekit.models.vit import Tail, VitTail, VitTrunk, is_plain_vit

MAP_CHANNELS = 128
TOKEN_SHARE = 0.25  # of a ViT's patches, while its tail is fine-tuned


class Teacher(nn.Module):
    """Takes uint8 images of any size. Without a `trunk`, the tail is the whole backbone."""

    def __init__(self, classifier: Classifier, tunes_whole: bool = False) -> None:
        super().__init__()
        self.shape = classifier.shape
        is_vit = not tunes_whole and is_plain_vit(classifier.backbone)
        if not is_vit and not tunes_whole:
            freeze_until_stride(classifier.backbone, classifier.shape, 16)
        self.trunk = VitTrunk(classifier).requires_grad_(False) if is_vit else None
        self.tail: Tail = VitTail(classifier, TOKEN_SHARE) if is_vit else _WholeModel(classifier)
        self.head = classifier.head
        # Keeps the maps' principal components, which is what makes them small enough to cache.
        self.compress = nn.Linear(classifier.map_channels, min(classifier.map_channels, MAP_CHANNELS))
        self.eval()

    def compressed(self, maps: Tensor) -> Tensor:
        channels_last: Tensor = self.compress(maps.permute(0, 2, 3, 1))
        return channels_last.permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Scores:
        images = resized(images, self.shape)
        features, maps = self.tail(self.trunk(images) if self.trunk else images)
        return Scores(self.head(features), features, self.compressed(maps))


class _WholeModel(Tail):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.normalise, self.backbone = classifier.normalise, classifier.backbone
        self._extract = classifier.extract

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._extract(inputs)

    def tuning_features(self, inputs: Tensor) -> Tensor:
        return self._extract(inputs)[0]
