"""Statistics of rows that are grouped by a label, be it a class or a cluster."""

import torch
from torch import Tensor


def sums(x: Tensor, labels: Tensor, count: int) -> Tensor:
    return x.new_zeros(count, x.shape[1]).index_add_(0, labels, x)


def means(x: Tensor, labels: Tensor, count: int = 0) -> Tensor:
    """One row for each label, and at least `count`. That of an empty group is zero."""
    sizes = torch.bincount(labels, minlength=count).clamp(min=1)
    return sums(x, labels, len(sizes)) / sizes.unsqueeze(1)


def entropy(p: Tensor) -> Tensor:
    result: Tensor = torch.special.entr(p).sum(-1)
    return result


def label_entropy(labels: Tensor) -> Tensor:
    return entropy(torch.bincount(labels) / len(labels))


def effective_count(labels: Tensor) -> float:
    """How many equal groups would have the entropy of these labels."""
    return float(label_entropy(labels).exp())
