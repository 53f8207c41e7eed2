"""Minimum class confusion (Jin et al., 2020), a term that any method can add.

With Q = softmax(target logits / 2.5) and W the certainty weights, Q^T W Q is normalised per
class. The loss is its sum off the diagonal, over K.
"""

from torch import Tensor

from abas.adaptation.branch import certainty

TEMPERATURE = 2.5


def class_confusion(target_logits: Tensor) -> Tensor:
    q = (target_logits / TEMPERATURE).softmax(1)
    weighted = q * certainty(q).unsqueeze(1)
    # Rows of Q sum to 1, so the K x K matrix is not needed: only its diagonal and its row sums.
    mass = weighted.sum(0)
    return ((mass - (weighted * q).sum(0)) / mass.clamp(min=1e-8)).mean()
