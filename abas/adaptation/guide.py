"""The guide: a closed-form guess at the target's labels, made once per search from fixed features.

Trials may train on it, and the score compares each trial with it. No trial can change it.

1. The gap between the domains' means is partly the domain and partly the class shares. The share
   of it to remove is the largest under which a source classifier's margins stay near their widest.
2. That classifier's softmax is smoothed over the target's neighbour graph.
3. Discriminant analysis is refitted on more and more of the target's own labels, once for even
   class shares and once for uneven ones. How even step 2 looks sets the blend of the two.
"""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from abas.adaptation.assumptions import Assumption, Assumptions
from abas.adaptation.graph import Graph, standard

DIMENSIONS = 512
ROUNDS = 8
TEXTURE = 0.7
OWN_SHARES = (1, 0.1)
"""Light smoothing spares rare classes, and heavy smoothing clears absent ones. Both get a say."""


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


class Domains:
    """Both domains on their principal axes, after step 1. Nothing here depends on an assumption."""

    def __init__(
        self,
        source: Tensor,
        labels: Tensor,
        target: Tensor,
        texture: Tensor,
        dimensions: int = DIMENSIONS,
    ) -> None:
        """`texture` holds lower-level features of the target, which tell shots of one object."""
        origin, self._mean = source.mean(0), target.mean(0)
        self._axes = _principal_axes(source - origin, target - origin, dimensions)
        self._centred = _unit((target - self._mean) @ self._axes)
        joined = torch.cat([standard(target), TEXTURE * standard(texture)], 1)
        self.graphs = Graph(self._centred), Graph(joined)

        source, target = _unit((source - origin) @ self._axes), (target - origin) @ self._axes
        self.classes = int(labels.max()) + 1
        self._shares = torch.bincount(labels) / len(labels)
        self._means = _means(source, labels, self.classes)
        self._scatter = _scatter(source - self._means[labels]) / len(source)
        self._classifier = _ridge(source, labels, self.classes)
        shifted = [_unit(target - share * target.mean(0)) for share in (0, 0.25, 0.5, 0.75, 1)]
        self._unshifted = shifted[0]
        margins = -torch.stack(
            [(x @ self._classifier).topk(2).values.diff().mean() for x in shifted]
        )
        self._target = shifted[int((margins >= 0.93 * margins.max()).nonzero().max())]
        self.linear = (2 * self._evidence(self._target)).softmax(1)

    def nearest(self, others: Tensor) -> Tensor:
        """For further target images, their neighbours among the first ones."""
        similarity = _unit((others - self._mean) @ self._axes) @ self._centred.T
        return similarity.topk(self.graphs[0].neighbours.shape[1]).indices

    def alignment(self) -> dict[str, Tensor]:
        """What it takes to classify the target again under other class shares."""
        scores = (self._unshifted - self._unshifted.mean(0)) @ self._classifier
        classifier = self._classifier.contiguous()
        return {"centred_scores": scores, "class_means": self._means, "classifier": classifier}

    def guide(self, assumptions: Assumptions) -> Guide:
        smoothed = self.smoothed(assumptions.uneven)
        even = assumptions.blend(evenness(smoothed))
        parts = [(w, a) for w, a in ((even, assumptions.even), (1 - even, assumptions.uneven)) if w]
        runs = [
            weight * self.refined(assumed.smoothing(share), graph)
            for (weight, assumed), share, graph in product(parts, OWN_SHARES, self.graphs)
        ]
        affinity = torch.stack([w * _affinity(self.graphs[0], a) for w, a in parts]).sum(0)
        beliefs = torch.stack(runs).mean(0) * len(parts)
        return Guide(self.linear, smoothed, beliefs, self.graphs[0].neighbours, affinity)

    def smoothed(self, assumed: Assumption) -> Tensor:
        return _smooth(self.linear, self.graphs[0], assumed)

    def refined(self, assumed: Assumption, graph: Graph) -> Tensor:
        p = first = _smooth(self.linear, graph, assumed)
        for done in range(ROUNDS):
            p = p * p.mean(0).clamp(min=1e-8) ** -assumed.balance
            confidence, guess = (p / p.sum(1, keepdim=True)).max(1)
            trusted = _most_confident(confidence, guess, (done + 1) / (ROUNDS - 1))
            p = _smooth(self._refit(trusted, guess[trusted], assumed), graph, assumed)
        return p.lerp(first, assumed.memory)

    def _evidence(self, target: Tensor) -> Tensor:
        scores = target @ self._classifier
        return scores / scores.std().clamp(min=1e-6)

    def _refit(self, trusted: Tensor, guess: Tensor, assumed: Assumption) -> Tensor:
        """The softmax of a classifier for the source and the trusted target images together."""
        counts = torch.bincount(guess, minlength=self.classes)
        # Class against class, so that the shares do not count as a shift.
        gaps = _means(self._target[trusted], guess, self.classes) - self._means
        target = _unit(self._target - assumed.recentre * gaps[counts > 0].mean(0))

        weight, known = assumed.target_weight / len(target), target[trusted]
        pull = (weight * counts / (weight * counts + self._shares)).unsqueeze(1)
        means = self._means.lerp(_means(known, guess, self.classes), pull)
        within = self._scatter + weight * _scatter(known - means[guess])
        within += _scatter((self._means - means) * self._shares.sqrt().unsqueeze(1))
        cosines = _discriminate(means, within, target, assumed.shrinkage)
        return (assumed.sharpness * cosines + assumed.anchor * self._evidence(target)).softmax(1)


def evenness(p: Tensor) -> float:
    """The effective number of predicted classes, as a share of all."""
    shares = torch.bincount(p.argmax(1)) / len(p)
    return float(torch.special.entr(shares).sum().exp()) / p.shape[1]


def _affinity(graph: Graph, assumed: Assumption) -> Tensor:
    return graph.affinity(assumed.lonely, assumed.reach, assumed.one_sided)


def _smooth(p: Tensor, graph: Graph, assumed: Assumption) -> Tensor:
    lead = -(p.topk(2).values + 1e-6).log().diff()
    own = assumed.own * (lead / 3).clamp(0.1, 3) ** assumed.resistance
    return graph.smooth(p, _affinity(graph, assumed), own)


def _unit(x: Tensor) -> Tensor:
    return F.normalize(x, dim=1)


def _scatter(x: Tensor) -> Tensor:
    return x.T @ x


def _principal_axes(source: Tensor, target: Tensor, dimensions: int) -> Tensor:
    """The directions of most variance, each domain counting alike."""
    both = torch.cat([source / len(source) ** 0.5, target / len(target) ** 0.5])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return torch.svd_lowrank(both, min(dimensions, *both.shape))[2]


def _ridge(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    weights = 1 / torch.bincount(labels)[labels]
    weighted = x * (weights / weights.sum()).unsqueeze(1)
    gram = weighted.T @ x + 2 * torch.eye(x.shape[1]) / x.shape[1]
    solution: Tensor = torch.linalg.solve(
        gram, weighted.T @ (F.one_hot(labels, classes) - 1 / classes)
    )
    return solution


def _most_confident(confidence: Tensor, guess: Tensor, share: float) -> Tensor:
    """A mask of the most confident `share` of each class."""
    counts = torch.bincount(guess)
    starts = counts.cumsum(0) - counts
    rank = (2 * guess - confidence.double()).argsort(stable=True).argsort() - starts[guess]
    return rank < share * counts[guess]


def _means(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    sums = torch.zeros(classes, x.shape[1]).index_add_(0, labels, x)
    return sums / torch.bincount(labels, minlength=classes).clamp(min=1).unsqueeze(1)


def _discriminate(means: Tensor, within: Tensor, queries: Tensor, shrinkage: float) -> Tensor:
    """The cosine to each class mean, in the regularised discriminant space."""
    within = within + (shrinkage * within.diagonal().mean() + 1e-6) * torch.eye(len(within))
    root, centre = torch.linalg.cholesky(within), means.mean(0)
    whitened = torch.linalg.solve_triangular(root, (means - centre).T, upper=False)
    span = torch.linalg.qr(whitened[:, :-1])[0]
    axes = torch.linalg.solve_triangular(root.T, span, upper=True)
    return _unit((queries - centre) @ axes) @ _unit((means - centre) @ axes).T
