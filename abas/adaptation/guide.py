"""The guide: a closed-form guess at the target's labels, made once per search from fixed features.

Trials may train on it, and the score compares each trial with it. No trial can change it.

1. The gap between the domains' means is partly the domain and partly the class shares. The share
   of it to remove is the largest under which a source classifier's margins stay near their widest.
2. That classifier's softmax is smoothed over the target's neighbour graph.
3. Discriminant analysis is refitted on more and more of the target's own labels, once for even
   class shares and once for uneven ones. How even step 2 looks sets the blend of the two.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

DIMENSIONS = 512
NEIGHBOURS = 8
ROUNDS = 8
EVEN_FROM, EVEN_AT = 0.78, 0.92
"""The blend goes from uneven to even between these effective shares of the classes."""


@dataclass(frozen=True)
class Assumption:
    """What step 3 takes the target's class shares to be."""

    balance: float
    """Above 0 pushes the shares towards equal; below 0 lets rare classes die out."""
    target_weight: float
    shrinkage: float
    own: float
    """How much an image's own prediction counts against its neighbours'."""


EVEN = Assumption(balance=1, target_weight=2, shrinkage=0.3, own=1)
UNEVEN = Assumption(balance=-0.3, target_weight=0.5, shrinkage=1, own=0.2)


@dataclass(frozen=True)
class Guide:
    linear: Tensor
    """The softmax of step 1, [N, K]."""
    smoothed: Tensor
    refined: Tensor
    neighbours: Tensor
    """The nearest other target images, [N, k]."""
    affinity: Tensor
    """How much each of those counts, [N, k]."""
    projection: Tensor
    mean: Tensor

    def nearest(self, target: Tensor, others: Tensor) -> Tensor:
        """For images that the guide was not made from, their neighbours among `target`."""
        known, new = (_unit((x - self.mean) @ self.projection) for x in (target, others))
        return (new @ known.T).topk(self.neighbours.shape[1]).indices


def make(source: Tensor, labels: Tensor, target: Tensor, texture: Tensor, classes: int) -> Guide:
    """`texture` holds lower-level features of the target, which tell shots of one object."""
    origin, mean = source.mean(0), target.mean(0)
    second = Graph(_unit(torch.cat([_standard(target), 0.7 * _standard(texture)], 1)))
    projection = principal_axes(source - origin, target - origin)
    source, target = _unit((source - origin) @ projection), (target - origin) @ projection
    gap = target.mean(0)
    graph = Graph(_unit(target - gap))

    classifier = _ridge(source, labels, classes)
    shifted = [_unit(target - share * gap) for share in (0, 0.25, 0.5, 0.75, 1)]
    margins = torch.stack([-(x @ classifier).topk(2).values.diff().mean() for x in shifted])
    target = shifted[int((margins >= 0.93 * margins.max()).nonzero().max())]
    scores = target @ classifier
    linear = (2 * scores / scores.std().clamp(min=1e-6)).softmax(1)
    smoothed = graph.smooth(linear, UNEVEN.own)

    shares = torch.bincount(smoothed.argmax(1), minlength=classes) / len(target)
    evenness = float(torch.special.entr(shares).sum().exp()) / classes
    even = min(max((evenness - EVEN_FROM) / (EVEN_AT - EVEN_FROM), 0), 1)
    parts = [(even, graph, EVEN), (even, second, EVEN), (1 - even, graph, UNEVEN)]
    refined = (1 - even) * smoothed
    for weight, neighbours, assumption in parts:
        if weight:
            refined += weight * _refine(source, labels, target, linear, neighbours, assumption)
    return Guide(linear, smoothed, refined / 2, graph.neighbours, graph.affinity, projection, mean)


def principal_axes(source: Tensor, target: Tensor) -> Tensor:
    """The directions of most variance, each domain counting alike."""
    both = torch.cat([source / len(source) ** 0.5, target / len(target) ** 0.5])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return torch.svd_lowrank(both, min(DIMENSIONS, *both.shape))[2]


class Graph:
    """Nearest neighbours. Mutual and close ones count most, which spares the small classes."""

    def __init__(self, x: Tensor) -> None:
        similarity = (x @ x.T).fill_diagonal_(-2)
        values, self.neighbours = similarity.topk(max(min(NEIGHBOURS, len(x) - 1), 1))
        mutual = values >= values[:, -1][self.neighbours] - 1e-6
        close = values[:, 0].quantile(0.25)  # an image with nothing this close stands alone
        self.affinity = (mutual + 0.1) * ((values - close).clamp(max=0) / 0.1).exp()

    def smooth(self, p: Tensor, own: float) -> Tensor:
        q, total = p, self.affinity.sum(1, keepdim=True) + own
        for _ in range(15):
            around = F.embedding_bag(
                self.neighbours, q, mode="sum", per_sample_weights=self.affinity
            )
            q = (around + own * p) / total
        return q


def _unit(x: Tensor) -> Tensor:
    return F.normalize(x, dim=1)


def _standard(x: Tensor) -> Tensor:
    return (x - x.mean(0)) / (x.std(0, correction=0) + 1e-3) / math.sqrt(x.shape[1])


def _ridge(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    weights = 1 / torch.bincount(labels)[labels]
    weighted = x * (weights / weights.sum()).unsqueeze(1)
    gram = weighted.T @ x + 2 * torch.eye(x.shape[1]) / x.shape[1]
    solution: Tensor = torch.linalg.solve(
        gram, weighted.T @ (F.one_hot(labels, classes) - 1 / classes)
    )
    return solution


def _refine(
    source: Tensor, labels: Tensor, target: Tensor, p: Tensor, graph: Graph, assumed: Assumption
) -> Tensor:
    classes = p.shape[1]
    source_means = _means(source, labels, torch.ones(len(source)), classes)
    for done in range(ROUNDS):
        p = graph.smooth(p, assumed.own)
        p = p * p.mean(0).clamp(min=1e-8) ** -assumed.balance
        confidence, guess = (p / p.sum(1, keepdim=True)).max(1)
        trusted = _most_confident(confidence, guess, (done + 1) / (ROUNDS - 1))
        moved = target
        if assumed is UNEVEN:  # class against class, so that the shares do not count as a shift
            moved = _unit(target - (target - source_means[guess])[trusted].mean(0))
        x, y = torch.cat([source, moved[trusted]]), torch.cat([labels, guess[trusted]])
        weights = torch.full((len(x),), assumed.target_weight / len(target))
        weights[: len(source)] = 1 / len(source)
        p = _discriminate(x, y, weights, moved, classes, assumed.shrinkage)
    return graph.smooth(p, assumed.own)


def _most_confident(confidence: Tensor, guess: Tensor, share: float) -> Tensor:
    """A mask of the most confident `share` of each class."""
    counts = torch.bincount(guess)
    starts = counts.cumsum(0) - counts
    rank = (2 * guess - confidence).argsort(stable=True).argsort() - starts[guess]
    return rank < share * counts[guess]


def _means(x: Tensor, labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    sums = torch.zeros(classes, x.shape[1]).index_add_(0, labels, x * weights.unsqueeze(1))
    return sums / torch.bincount(labels, weights, classes).clamp(min=1e-12).unsqueeze(1)


def _discriminate(
    x: Tensor, y: Tensor, weights: Tensor, queries: Tensor, classes: int, shrinkage: float
) -> Tensor:
    """The softmax of the cosine to each class mean, in the regularised discriminant space."""
    means = _means(x, y, weights, classes)
    residuals = x - means[y]
    within = (residuals * weights.unsqueeze(1)).T @ residuals / weights.sum()
    within += (shrinkage * within.diagonal().mean() + 1e-6) * torch.eye(len(within))
    root, centre = torch.linalg.cholesky(within), means.mean(0)
    whitened = torch.linalg.solve_triangular(root, (means - centre).T, upper=False)
    span = torch.linalg.svd(whitened, full_matrices=False)[0][:, : classes - 1]
    axes = torch.linalg.solve_triangular(root.T, span, upper=True)
    return (12 * _unit((queries - centre) @ axes) @ _unit((means - centre) @ axes).T).softmax(1)
