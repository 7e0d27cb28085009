"""Training methods: models and a batch in, named losses out. And the table of few-shot heads."""

from edgekit.methods.episodic import FewShotModel, Head
from edgekit.methods.ffsnet import FusedSimilarity
from edgekit.methods.protonet import CosineHead, EuclideanHead
from edgekit.methods.rsad import HighlightAndSummarize

__all__ = ["HEADS", "FewShotModel"]

# A head's options are the recipe's section of the same name, if there is one.
HEADS: dict[str, type[Head]] = {
    "protonet": EuclideanHead,
    "rsad": HighlightAndSummarize,
    "ffsnet": FusedSimilarity,
    "fewshot": CosineHead,
}
