"""The target's neighbour graph, and spreading beliefs over it."""

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 8
ROUNDS = 15


class Graph:
    def __init__(self, x: Tensor) -> None:
        x = F.normalize(x, dim=1)
        similarity = (x @ x.T).fill_diagonal_(-2)
        self._values, self.neighbours = similarity.topk(max(min(NEIGHBOURS, len(x) - 1), 1))
        self._mutual = self._values >= self._values[:, -1][self.neighbours] - 1e-6

    def affinity(self, lonely: float, reach: float, one_sided: float) -> Tensor:
        """How much each neighbour counts. Mutual and close ones do most, which spares rare classes.

        The share `lonely` of the images has no neighbour that is close. Beyond close, a neighbour
        fades over `reach`, in cosine similarity.
        """
        close = self._values[:, 0].quantile(lonely)
        return (self._mutual + one_sided) * ((self._values - close).clamp(max=0) / reach).exp()

    def smooth(self, p: Tensor, affinity: Tensor, own: Tensor | float) -> Tensor:
        """Label propagation, in which each image's first belief has the weight `own`."""
        total = affinity.sum(1, keepdim=True) + own
        q, kept, weights = p, own * p / total, affinity / total
        for _ in range(ROUNDS):
            q = kept + F.embedding_bag(self.neighbours, q, mode="sum", per_sample_weights=weights)
        return q

    def scatter(self, x: Tensor) -> Tensor:
        """The covariance between close neighbours: how a class varies, found without labels."""
        weights = self.affinity(lonely=0.2, reach=0.1, one_sided=0.1)
        degree = weights.sum(1).index_add(0, self.neighbours.flatten(), weights.flatten())
        across = x.T @ F.embedding_bag(self.neighbours, x, mode="sum", per_sample_weights=weights)
        return ((x.T * degree) @ x - across - across.T) / degree.sum().clamp(min=1e-8)


def standard(x: Tensor) -> Tensor:
    """Features scaled so that two kinds can be joined."""
    return (x - x.mean(0)) / (x.std(0, correction=0) + 1e-3) / torch.tensor(x.shape[1]).sqrt()
