"""ALDA (Chen et al., 2020): a branch that learns how far each pseudo-label can be trusted.

For the predicted class h and xi = sigmoid(branch logits), the corrected label c has c_h = xi_h
and (1 - xi_h) / (K - 1) elsewhere. The loss is
weight * (adversarial + strength * corrected) + regulariser.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from abas.adaptation.branch import Branch, Output, network, reverse
from abas.config import Config

CONFIDENT = 0.9


def terms(
    branch_logits: Tensor, source_logits: Tensor, labels: Tensor, target_logits: Tensor
) -> tuple[Tensor, Tensor]:
    """The adversarial and the corrected term, over the source and the confident targets."""
    sources, classes = source_logits.shape
    p = target_logits.softmax(1)
    confident = (p.detach().amax(1) > CONFIDENT).float()
    predicted = torch.cat([source_logits, target_logits]).argmax(1, keepdim=True)
    is_predicted = torch.arange(classes, device=p.device) == predicted

    # log c and log(1 - c) come straight from the logit, so that they stay finite.
    logit = branch_logits.float().gather(1, predicted)
    log_xi, log_rest = F.logsigmoid(logit), F.logsigmoid(-logit)
    log_others = torch.log(classes - 2 + log_xi.exp()) if classes > 2 else log_xi
    log_c = torch.where(is_predicted, log_xi, log_rest - math.log(classes - 1))
    log_not_c = torch.where(is_predicted, log_rest, log_others - math.log(classes - 1))

    opposite = ~is_predicted[sources:] / (classes - 1)
    wanted = torch.cat([F.one_hot(labels, classes).float(), opposite])
    errors = -(wanted * log_c + (1 - wanted) * log_not_c).sum(1)
    count = confident.sum()
    adversarial = (errors[:sources].sum() + (errors[sources:] * confident).sum()) / (
        sources + count
    )
    overlap = (p * log_c[sources:].detach().exp()).sum(1)
    return adversarial, -(overlap * confident).sum() / count.clamp(min=1) / classes


class Alda(Branch):
    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__(config, features, classes)
        self.network = network(config, features, classes)

    def regulariser(self, source: Output, labels: Tensor) -> Tensor:
        """The branch as a source classifier. This trains the branch alone."""
        return F.cross_entropy(self.network(source.features.detach()).float(), labels)

    def loss(self, source: Output, labels: Tensor, target: Output, strength: float) -> Tensor:
        logits = self.network(reverse(torch.cat([source.features, target.features]), strength))
        adversarial, corrected = terms(logits, source.logits, labels, target.logits)
        return self.weight * (adversarial + strength * corrected) + self.regulariser(source, labels)
