"""DANN (Ganin et al., 2016): cross-entropy of the domain, behind a gradient reversal."""

import torch
import torch.nn.functional as F
from torch import Tensor

from abas.adaptation.branch import Branch, Output, network, reverse
from abas.config import Config


def domain_loss(logits: Tensor, sources: int, weights: Tensor | None = None) -> Tensor:
    """The first `sources` rows are the source, which is domain 1."""
    logits = logits.float().squeeze(1)
    is_source = torch.arange(len(logits), device=logits.device) < sources
    return F.binary_cross_entropy_with_logits(logits, is_source.float(), weights)


class Dann(Branch):
    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__(config, features, classes)
        self.network = network(config, features, 1)

    def loss(self, source: Output, labels: Tensor, target: Output, strength: float) -> Tensor:
        features = reverse(torch.cat([source.features, target.features]), strength)
        return self.weight * domain_loss(self.network(features), len(labels))
