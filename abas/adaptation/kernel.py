"""A second opinion on the target's labels, from kernel ridge regression.

A class may look several ways, which one mean per class cannot express. And each target image is
judged by the fit without it, so its own first label cannot confirm itself.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from abas.adaptation.linear import moments

LANDMARKS = 1536
NARROWNESS = 2.0
PENALTY = 0.3
TARGET_WEIGHT = 0.1
"""Of the whole target against the whole source."""


def second_opinion(source: Tensor, labels: Tensor, target: Tensor, guesses: Tensor) -> Tensor:
    """Probabilities [N, K] for the target. All rows have length 1."""
    classes, known = int(labels.max()) + 1, len(source)
    x = _embed(torch.cat([source, target]))
    weight = TARGET_WEIGHT * known / len(target)
    weighted = torch.cat([x[:known], weight * x[known:]])
    solved = torch.linalg.solve(weighted.T @ x + PENALTY * torch.eye(x.shape[1]), x[known:].T).T
    fitted = solved @ moments(weighted, torch.cat([labels, guesses]), classes)
    leverage = weight * (solved * x[known:]).sum(1, keepdim=True)
    left_out = (fitted - leverage * (F.one_hot(guesses, classes) - 1 / classes)) / (1 - leverage)
    beliefs: Tensor = (2 * left_out / left_out.std().clamp(min=1e-6)).softmax(1)
    return beliefs


def _embed(x: Tensor) -> Tensor:
    """Rows whose inner products approximate the Gaussian kernel's values (Nyström's method)."""
    chosen = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:LANDMARKS]
    kernel = (NARROWNESS * (x[chosen] @ x.T - 1)).exp()
    root = torch.linalg.cholesky(kernel[:, chosen] + 1e-2 * torch.eye(len(chosen)))
    embedded: Tensor = torch.linalg.solve_triangular(root, kernel, upper=False).T
    return embedded
