"""Linear layers fitted in closed form: no epochs, and a start that does not disturb the backbone."""

import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn
from torch.nn import functional

SHRINKAGE = 0.3  # for a head that is used as it is fitted
_SCORES_FOR_CURVE = 100_000


def fit_discriminant(layer: nn.Linear, features: Tensor, labels: Tensor, shrinkage: float, spread: float = 2.5) -> None:
    """Linear discriminant analysis with equal priors, its covariance shrunk towards a sphere.

    `spread` is the standard deviation that a photo's logits get. scikit-learn's version takes a covariance for each
    class, which is 6 times slower at 100 classes and 18 times at 1,000. With a matrix of 0 and 1 for `labels`, each
    class gets a logit of its own instead.
    """
    if labels.ndim == 2:
        _fit_each_class(layer, features, labels, shrinkage)
        return
    features = features.double()
    means = _class_means(features, labels, layer.out_features)
    centre = means.mean(0)
    covariance = _covariance(features - means[labels])
    # With one photo a class there is no spread within classes to measure.
    radius = max(float(covariance.diagonal().mean()), 1e-3 * float(features.var(0).mean()), 1e-12)
    weight = torch.linalg.solve(covariance.lerp(radius * _eye(covariance), shrinkage), (means - centre).T).T
    bias = -(weight * (means + centre)).sum(1) / 2
    scale = spread / (features[:: 1 + len(features) * len(bias) // 10**7] @ weight.T + bias).std(1).mean().clamp_min(
        1e-12
    )
    _assign(layer, weight * scale, bias * scale)


def _fit_each_class(layer: nn.Linear, features: Tensor, labels: Tensor, penalty: float) -> None:
    """Least squares, and one logistic curve that turns the scores of all classes into logits."""
    fit_ridge(layer, features, labels, penalty)
    weight, bias = layer.weight.detach().cpu(), layer.bias.detach().cpu()
    some = slice(None, None, 1 + labels.numel() // _SCORES_FOR_CURVE)
    scores = (features[some] @ weight.T + bias).flatten().tolist()
    # One case of each kind keeps the curve defined, whatever the labels.
    curve = LogisticRegression().fit([[score] for score in [0, 1, *scores]], [0, 1, *labels[some].flatten().tolist()])
    slope, shift = curve.coef_.item(), curve.intercept_.item()
    _assign(layer, slope * weight, slope * bias + shift)


@torch.no_grad()
def blend_rows(layer: nn.Linear, features: Tensor, rows: list[int], weight: Tensor, bias: Tensor) -> None:
    """Averages these rows with another head's, and gives the whole layer that head's scale."""
    own = torch.cat([layer.weight, layer.bias[:, None]], 1).cpu()
    other, features = torch.cat([weight, bias[:, None]], 1), functional.pad(features, (0, 1), value=1)
    own, other = own - own[rows].mean(0), other - other.mean(0)  # what all logits share has no effect
    own *= (features @ other.T).std() / (features @ own[rows].T).std().clamp_min(1e-12)
    own[rows] = own[rows].lerp(other, 0.5)
    _assign(layer, own[:, :-1], own[:, -1])


def fit_ridge(layer: nn.Linear, features: Tensor, targets: Tensor, penalty: float) -> None:
    """Least squares, with the penalty relative to the features' mean variance."""
    alpha = penalty * len(features) * max(float(features.var(0, correction=0).mean()), 1e-12)
    ridge = Ridge(alpha).fit(features.double().numpy(), targets.detach().double().numpy())
    _assign(layer, torch.from_numpy(ridge.coef_), torch.from_numpy(ridge.intercept_))


def fit_components(layer: nn.Linear, features: Tensor) -> None:
    """Centres, and projects onto the strongest principal components. Unlike scikit-learn's, it takes few rows too."""
    centre = features.double().mean(0)
    weight = torch.linalg.eigh(_covariance(features - centre)).eigenvectors[:, -layer.out_features :].T
    _assign(layer, weight, -weight @ centre)


def fit_whitening(layer: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Centres, and shrinks the directions in which photos of one class differ most, such as pose and scene."""
    features = features.double()
    if labels.ndim == 2:
        present = functional.pad(labels.double(), (0, 1), value=1)
        within = features - present @ torch.linalg.lstsq(present, features, driver="gelsd").solution
    else:
        within = features - _class_means(features, labels, int(labels.max()) + 1)[labels]
    variances, directions = torch.linalg.eigh(_covariance(within))
    weight = (directions * (variances + variances.mean()).clamp_min(1e-6).rsqrt()).T
    _assign(layer, weight, -weight @ features.mean(0))


def _class_means(features: Tensor, labels: Tensor, class_count: int) -> Tensor:
    sums = features.new_zeros(class_count, features.shape[1]).index_add_(0, labels, features)
    return sums / labels.bincount(minlength=class_count).clamp_min(1)[:, None]


def _covariance(centred: Tensor) -> Tensor:
    return centred.T @ centred / len(centred)


def _eye(like: Tensor) -> Tensor:
    return torch.eye(len(like), dtype=like.dtype)


@torch.no_grad()
def _assign(layer: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)
