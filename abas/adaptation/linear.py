"""Linear classifiers in closed form."""

import torch
import torch.nn.functional as F
from torch import Tensor

from abas import groups


def unit(x: Tensor) -> Tensor:
    return F.normalize(x, dim=1)


def scatter(x: Tensor) -> Tensor:
    return x.T @ x


def moments(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    """x^T (one-hot labels - 1/K), without the memory that the one-hot labels would take."""
    sums = groups.sums(x, labels, classes)
    return (sums - sums.mean(0)).T


def principal_axes(source: Tensor, target: Tensor, dimensions: int) -> Tensor:
    """The directions of most variance, each domain counting alike."""
    both = torch.cat([source / len(source) ** 0.5, target / len(target) ** 0.5])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return torch.svd_lowrank(both, min(dimensions, *both.shape))[2]


class Ridge:
    """Least squares on one-hot labels, each class counting alike."""

    def __init__(self, x: Tensor, labels: Tensor, classes: int) -> None:
        weights = 1 / torch.bincount(labels)[labels]
        weighted = x * (weights / weights.sum()).unsqueeze(1)
        self._gram = weighted.T @ x + 2 * torch.eye(x.shape[1]) / x.shape[1]
        self._moments = moments(weighted, labels, classes)

    def solve(self, penalty: Tensor) -> Tensor:
        """The weights [D, K], which pay w^T `penalty` w on top."""
        weights: Tensor = torch.linalg.solve(self._gram + penalty, self._moments)
        return weights


def root(within: Tensor, shrinkage: float) -> Tensor:
    """The Cholesky factor of a regularised covariance."""
    ridge = (shrinkage * within.diagonal().mean() + 1e-6) * torch.eye(len(within))
    factor: Tensor = torch.linalg.cholesky(within + ridge)
    return factor


def discriminate(means: Tensor, within: Tensor, queries: Tensor, shrinkage: float) -> Tensor:
    """The cosine to each class mean, in the regularised discriminant space."""
    factor, centre = root(within, shrinkage), means.mean(0)
    whitened = torch.linalg.solve_triangular(factor, (means - centre).T, upper=False)
    span = torch.linalg.qr(whitened[:, :-1])[0]
    axes = torch.linalg.solve_triangular(factor.T, span, upper=True)
    return unit((queries - centre) @ axes) @ unit((means - centre) @ axes).T
