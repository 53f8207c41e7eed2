"""K-means and its scores, in torch: scikit-learn's take longer than the trial that they judge."""

import torch
import torch.nn.functional as F
from torch import Tensor

from abas import groups

DIMENSIONS = 64


def project(source: Tensor, target: Tensor) -> Tensor:
    """The target on the first principal components of both domains."""
    both = torch.cat([source, target])
    both = both - both.mean(0)
    if both.shape[1] > DIMENSIONS:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            both = both @ torch.svd_lowrank(both, min(DIMENSIONS, len(both)))[2]
    return both[len(source) :]


def kmeans(x: Tensor, start: Tensor, rounds: int = 30) -> Tensor:
    """Lloyd's algorithm from the centroids of the groups `start`. Clusters are numbered from 0."""
    clusters = start.unique(return_inverse=True)[1]
    for _ in range(rounds):
        centres = groups.means(x, clusters)
        nearest = torch.addmm(centres.square().sum(1), x, centres.T, alpha=-2).argmin(1)
        if torch.equal(nearest, clusters):
            break
        clusters = nearest.unique(return_inverse=True)[1]
    return clusters  # type: ignore[no-any-return]


def silhouette(x: Tensor, clusters: Tensor) -> float:
    """0 for one cluster, where it is not defined."""
    sizes = torch.bincount(clusters)
    if len(sizes) < 2:
        return 0.0
    sums = torch.cdist(x, x).fill_diagonal_(0) @ F.one_hot(clusters).to(x.dtype)
    own = clusters.unsqueeze(1)
    inside = sums.gather(1, own).squeeze(1) / (sizes[clusters] - 1).clamp(min=1)
    outside = (sums / sizes).scatter(1, own, torch.inf).amin(1)
    scores = (outside - inside) / torch.maximum(inside, outside).clamp(min=1e-12)
    return float((scores * (sizes[clusters] > 1)).mean())


def explained_variance(x: Tensor, clusters: Tensor) -> float:
    """Variance between clusters over all variance: Calinski-Harabasz without its size factor."""
    within = (x - groups.means(x, clusters)[clusters]).square().sum()
    total = (x - x.mean(0)).square().sum()
    return float(1 - within / total) if total > 0 else 0.0


def calinski_harabasz(explained: float, images: int, clusters: int) -> float:
    return explained / max(1 - explained, 1e-6) * (images - clusters) / max(clusters - 1, 1)


def v_measure(first: Tensor, second: Tensor) -> float:
    joint = first * (int(second.max()) + 1) + second
    a, b, both = map(groups.label_entropy, (first, second, joint))
    return float(2 * (a + b - both) / (a + b)) if a + b > 0 else 1.0
