"""The guide: a closed-form guess at the target's labels, made once per search from fixed features.

Trials may train on it, and the score compares each trial with it. No trial can change it.

1. The gap between the domains' means is partly the domain and partly the class shares. The share
   of it to remove is the largest under which a source classifier's margins stay near their widest.
2. That classifier's softmax is smoothed over the target's neighbour graph.
3. Discriminant analysis is refitted on more and more of the target's own labels.

Both classifiers learn to ignore the directions in which close neighbours in the target differ.
The steps run once for even class shares and once for uneven ones, and how even step 2 looks sets
the blend of the two: a reading. A shift and a large class can pass for each other, so a doubtful
reading gets a rival that removes all of the gap, or none. A kernel classifier's second opinion on
the winner has a share in the result.
"""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from abas import groups
from abas.adaptation.assumptions import Assumption, Assumptions
from abas.adaptation.graph import Graph, standard
from abas.adaptation.kernel import second_opinion
from abas.adaptation.linear import Ridge, discriminate, principal_axes, root, scatter, unit

DIMENSIONS = 512
ROUNDS = 8
TEXTURE = 0.7
OWN_SHARES = (1, 0.1)
"""Light smoothing spares rare classes, and heavy smoothing clears absent ones. Both get a say."""
DOUBTED, BELIEVED = 0.3, 0.5
"""The arrival below which a reading's class shares are doubted, and above which they are real."""
KNOWN = {"even": 1.0, "dominated": 0.0}
"""For class shares that the user knows: the share of the gap to remove, and of the even run."""


class Domains:
    """Both domains on their principal axes. Nothing here depends on an assumption."""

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
        self._axes = principal_axes(source - origin, target - origin, dimensions)
        self._centred = unit((target - self._mean) @ self._axes)
        joined = torch.cat([standard(target), TEXTURE * standard(texture)], 1)
        self.graphs = Graph(self._centred), Graph(joined)
        self.nuisance = self.graphs[0].scatter(self._centred)

        source, self.target = unit((source - origin) @ self._axes), (target - origin) @ self._axes
        self.source, self.labels, self.classes = source, labels, int(labels.max()) + 1
        self.shares = torch.bincount(labels) / len(labels)
        self.means = groups.means(source, labels, self.classes)
        self.within = scatter(source - self.means[labels]) / len(source)
        self.ridge = Ridge(source, labels, self.classes)

    def nearest(self, others: Tensor) -> Tensor:
        """For further target images, their neighbours among the first ones."""
        similarity = unit((others - self._mean) @ self._axes) @ self._centred.T
        return similarity.topk(self.graphs[0].neighbours.shape[1]).indices

    def arrival(self, p: Tensor) -> float:
        """How far the target's mean has come from even shares towards these, as a discriminant sees
        it. Real class shares carry it much of the way, and a shift that passes for them little."""
        origin = self.means.mean(0)
        expected, found = self.means[p.argmax(1)].mean(0), unit(self.target).mean(0)
        ways = torch.stack([expected, found], 1) - origin.unsqueeze(1)
        whole, come = torch.linalg.solve_triangular(root(self.within, 0.5), ways, upper=False).T
        return float(whole @ come / (whole @ whole).clamp(min=1e-8))

    def fit(self, p: Tensor) -> float:
        """The target's projection on the source means of its labels, whatever its shift."""
        expected = self.means[p.argmax(1)]
        expected = expected - expected.mean(0)
        return float((expected * unit(self.target)).sum() / expected.norm().clamp(min=0.1))


class Labeller:
    """The three steps under one assumption. Each gives probabilities, [N, K]."""

    def __init__(self, domains: Domains, assumed: Assumption, removed: float | None = None) -> None:
        """`removed` is the share of the gap to remove, if that is known."""
        self._domains, self._assumed = domains, assumed
        self._classifier = domains.ridge.solve(assumed.nuisance * domains.nuisance)
        gap = domains.target.mean(0)
        shares = (0, 0.25, 0.5, 0.75, 1) if removed is None else (removed,)
        shifted = [unit(domains.target - share * gap) for share in shares]
        margins = -torch.stack(
            [(x @ self._classifier).topk(2).values.diff().mean() for x in shifted]
        )
        chosen = int((margins >= 0.93 * margins.max()).nonzero().max())
        self.removed, self._target = shares[chosen], shifted[chosen]
        self.linear = (2 * self._evidence(self._target)).softmax(1)

    def smoothed(self) -> Tensor:
        return _smoother(self._domains.graphs[0], self._assumed)(self.linear)

    def refined(self, graph: Graph, own_share: float = 1) -> Tensor:
        assumed = self._assumed
        smooth = _smoother(graph, assumed.smoothing(own_share))
        p = first = smooth(self.linear)
        for done in range(ROUNDS):
            p = p * p.mean(0).clamp(min=1e-8) ** -assumed.balance
            confidence, guess = (p / p.sum(1, keepdim=True)).max(1)
            trusted = _most_confident(confidence, guess, (done + 1) / (ROUNDS - 1))
            p = smooth(self._refit(trusted, guess[trusted]))
        return p.lerp(first, assumed.memory)

    def second_opinion(self, beliefs: Tensor) -> Tensor:
        domains = self._domains
        return second_opinion(domains.source, domains.labels, self._target, beliefs.argmax(1))

    def evenness(self) -> float:
        return groups.effective_count(self.smoothed().argmax(1)) / self._domains.classes

    def affinity(self) -> Tensor:
        return _affinity(self._domains.graphs[0], self._assumed)

    def alignment(self) -> dict[str, Tensor]:
        """What it takes to classify the target again under other class shares."""
        target = unit(self._domains.target)
        return {
            "centred_scores": (target - target.mean(0)) @ self._classifier,
            "class_means": self._domains.means,
            "classifier": self._classifier.contiguous(),
        }

    def _evidence(self, target: Tensor) -> Tensor:
        scores = target @ self._classifier
        return scores / scores.std().clamp(min=1e-6)

    def _refit(self, trusted: Tensor, guess: Tensor) -> Tensor:
        """The softmax of a classifier for the source and the trusted target images together."""
        domains, assumed, classes = self._domains, self._assumed, self._domains.classes
        counts = torch.bincount(guess, minlength=classes)
        # Class against class, so that the shares do not count as a shift.
        gaps = groups.means(self._target[trusted], guess, classes) - domains.means
        target = unit(self._target - assumed.recentre * gaps[counts > 0].mean(0))

        weight, known = assumed.target_weight / len(target), target[trusted]
        pull = (weight * counts / (weight * counts + domains.shares)).unsqueeze(1)
        means = domains.means.lerp(groups.means(known, guess, classes), pull)
        within = domains.within + weight * scatter(known - means[guess])
        within += scatter((domains.means - means) * domains.shares.sqrt().unsqueeze(1))
        within += assumed.nuisance * domains.nuisance
        cosines = discriminate(means, within, target, assumed.shrinkage)
        return (assumed.sharpness * cosines + assumed.anchor * self._evidence(target)).softmax(1)


class Reading:
    """Both assumptions' labels, blended. `removed` and `even` are estimated unless given."""

    def __init__(
        self,
        domains: Domains,
        assumptions: Assumptions,
        removed: float | None = None,
        even: float | None = None,
    ) -> None:
        self.cautious = Labeller(domains, assumptions.uneven, removed)
        if even is None:
            even = assumptions.blend.even_share(self.cautious.evenness())
        parts = [(even, Labeller(domains, assumptions.even, removed))] if even else []
        parts += [(1 - even, self.cautious)] if even < 1 else []
        ways = list(product(domains.graphs, OWN_SHARES))
        runs = [weight * part.refined(*way) for weight, part in parts for way in ways]
        self.beliefs = torch.stack(runs).sum(0) / len(ways)
        self.affinity = torch.stack([weight * part.affinity() for weight, part in parts]).sum(0)
        """How much each neighbour in the first graph counts, [N, k]."""


class Guide:
    def __init__(self, domains: Domains, assumptions: Assumptions, shares: str = "auto") -> None:
        known, blend = KNOWN.get(shares), assumptions.blend
        self.reading = Reading(domains, assumptions, known, known)
        if known is None and blend.rival:
            self.reading = _challenged(self.reading, domains, assumptions)
        second = self.reading.cautious.second_opinion(self.reading.beliefs)
        self.beliefs = self.reading.beliefs.lerp(second, blend.second_opinion)


def _challenged(first: Reading, domains: Domains, assumptions: Assumptions) -> Reading:
    """`first`, unless it took a large class for a shift, or a shift for a large class."""
    removed, fit = first.cautious.removed, domains.fit(first.beliefs)
    if removed > 0 and _dominated(Labeller(domains, assumptions.uneven, removed=0).smoothed()):
        rival = Reading(domains, assumptions, removed=0, even=0)
        if domains.arrival(rival.beliefs) > BELIEVED and domains.fit(rival.beliefs) > fit:
            return rival
    if removed < 1 and domains.arrival(first.beliefs) < DOUBTED:
        rival = Reading(domains, assumptions, removed=1)
        if assumptions.blend.rival * domains.fit(rival.beliefs) > fit:
            return rival
    return first


def _dominated(p: Tensor) -> bool:
    return bool(torch.bincount(p.argmax(1)).max() / len(p) > max(0.5, 2 / p.shape[1]))


def _affinity(graph: Graph, assumed: Assumption) -> Tensor:
    return graph.affinity(assumed.lonely, assumed.reach, assumed.one_sided)


def _smoother(graph: Graph, assumed: Assumption) -> Callable[[Tensor], Tensor]:
    affinity = _affinity(graph, assumed)

    def smooth(p: Tensor) -> Tensor:
        lead = -(p.topk(2).values + 1e-6).log().diff()
        own = assumed.own * (lead / 3).clamp(0.1, 3) ** assumed.resistance
        return graph.smooth(p, affinity, own)

    return smooth


def _most_confident(confidence: Tensor, guess: Tensor, share: float) -> Tensor:
    """A mask of the most confident `share` of each class."""
    counts = torch.bincount(guess)
    starts = counts.cumsum(0) - counts
    rank = (2 * guess - confidence.double()).argsort(stable=True).argsort() - starts[guess]
    return rank < share * counts[guess]
