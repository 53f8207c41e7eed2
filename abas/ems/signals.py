"""What can be measured of a snapshot without target labels. A new signal is one function here."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from abas import groups
from abas.ems import clustering
from abas.records import Signals

CLUSTERED = 1024
"""The most images that go into a signal whose cost grows faster than their number."""
PAPER_BATCH = 36


@dataclass(frozen=True)
class Evidence:
    """The top exit on the probe images of the target, and on held-out source images."""

    p: Tensor
    features: Tensor
    source_logits: Tensor
    source_features: Tensor
    source_labels: Tensor
    earlier: Tensor
    """The classes predicted at up to three earlier points in training, [points, N]."""
    guide: dict[str, Tensor]

    @property
    def classes(self) -> int:
        return self.p.shape[1]

    @cached_property
    def predicted(self) -> Tensor:
        return self.p.argmax(1)

    @cached_property
    def points(self) -> Tensor:
        return clustering.project(self.source_features, self.features[:CLUSTERED])

    @cached_property
    def clusters(self) -> Tensor:
        return clustering.kmeans(self.points, self.predicted[:CLUSTERED])

    def agreement(self, labels: Tensor) -> float:
        return float((self.predicted == labels[: len(self.p)]).float().mean())


SIGNALS: dict[str, Callable[[Evidence], float]] = {}


def signal(function: Callable[[Evidence], float]) -> Callable[[Evidence], float]:
    SIGNALS[function.__name__] = function
    return function


def measure(evidence: Evidence, names: Iterable[str]) -> Signals:
    return {name: round(SIGNALS[name](evidence), 6) for name in names}


# The paper's six, each scaled so that it compares across class counts and target sizes.


@signal
def entropy(e: Evidence) -> float:
    return float(groups.entropy(e.p).mean()) / math.log(e.classes)


@signal
def diversity(e: Evidence) -> float:
    return float(groups.entropy(e.p.mean(0))) / math.log(e.classes)


@signal
def silhouette(e: Evidence) -> float:
    return clustering.silhouette(e.points, e.clusters)


@signal
def calinski_harabasz(e: Evidence) -> float:
    return clustering.explained_variance(e.points, e.clusters)


@signal
def source_accuracy(e: Evidence) -> float:
    return float((e.source_logits.argmax(1) == e.source_labels).float().mean())


@signal
def consistency(e: Evidence) -> float:
    return sum(map(e.agreement, e.earlier)) / len(e.earlier)


# Against the guide, which assumes no class shares and which a trial cannot change.


@signal
def aligned_agreement(e: Evidence) -> float:
    """With a source classifier, after removing the domain gap that the predicted shares imply."""
    expected = e.guide["class_means"][e.predicted].mean(0) @ e.guide["classifier"]
    return e.agreement((e.guide["centred_scores"] + expected).argmax(1))


@signal
def guide_belief(e: Evidence) -> float:
    """The guide's probability for the predicted class: being wrong costs less where it doubts."""
    rows = slice(len(e.p))
    chosen = e.guide["classes"][rows] == e.predicted.unsqueeze(1)
    return float((e.guide["beliefs"][rows] * chosen).sum(1).mean())


@signal
def neighbour_agreement(e: Evidence) -> float:
    neighbours = e.guide["neighbours"][: len(e.p)]
    weights = e.guide["affinity"][: len(e.p)] * (neighbours < len(e.p))
    same = e.predicted[neighbours.clamp(max=len(e.p) - 1)] == e.predicted.unsqueeze(1)
    return float((weights * same).sum() / weights.sum().clamp(min=1e-8))


@signal
def nearest_agreement(e: Evidence) -> float:
    """With the one nearest neighbour, which even a class of two images can satisfy."""
    nearest = e.guide["neighbours"][: len(e.p), 0]
    probed = nearest < len(e.p)
    return float(
        (e.predicted[nearest[probed]] == e.predicted[probed]).sum() / probed.sum().clamp(min=1)
    )


# Published scores.


@signal
def v_measure(e: Evidence) -> float:
    return clustering.v_measure(e.predicted[:CLUSTERED], e.clusters)


@signal
def bnm(e: Evidence) -> float:
    nuclear = torch.linalg.eigvalsh(e.p.T @ e.p).clamp(min=0).sqrt().sum()
    return float(nuclear) / math.sqrt(len(e.p) * min(e.p.shape))


@signal
def snd(e: Evidence) -> float:
    rows = F.normalize(e.p[:CLUSTERED], dim=1)
    similarity = (rows @ rows.T / 0.05).fill_diagonal_(-1e4)
    return float(groups.entropy(similarity.softmax(1)).mean()) / math.log(max(len(rows), 2))


@signal
def dev(e: Evidence) -> float:
    """Deep embedded validation: the held-out source loss, weighted by likeness to the target."""
    from sklearn.linear_model import LogisticRegression

    source, target = e.source_features, e.features[:CLUSTERED]
    x = F.normalize(torch.cat([source, target]), dim=1)
    domain = LogisticRegression(class_weight="balanced", tol=1e-2)
    domain.fit(x.numpy(), [0] * len(source) + [1] * len(target))
    w = torch.from_numpy(domain.decision_function(x[: len(source)].numpy())).exp()
    weighted = w * F.cross_entropy(e.source_logits, e.source_labels, reduction="none")
    covariance = ((weighted - weighted.mean()) * (w - w.mean())).mean()
    eta = -covariance / w.var(correction=0).clamp(min=1e-12)
    return float(weighted.mean() + eta * (w.mean() - 1))


# Three of the six as the paper's code scales them, which its published weights expect.


@signal
def paper_entropy(e: Evidence) -> float:
    return entropy(e) * math.log(e.classes) / PAPER_BATCH


@signal
def paper_diversity(e: Evidence) -> float:
    return diversity(e) * math.log(e.classes) / e.classes


@signal
def paper_calinski_harabasz(e: Evidence) -> float:
    return clustering.calinski_harabasz(calinski_harabasz(e), len(e.p), int(e.clusters.max()) + 1)
