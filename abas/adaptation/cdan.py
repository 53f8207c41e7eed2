"""CDAN (Long et al., 2018): DANN on the outer product of the detached softmax p and the features f.

Where that is too wide, the branch sees (f R_f) * (p R_p) / sqrt(d) for fixed Gaussian matrices.
Entropy conditioning gives confident samples more weight.
"""

import torch
from torch import Tensor

from abas.adaptation.branch import Branch, Output, certainty, network, reverse
from abas.adaptation.dann import domain_loss
from abas.config import Config

MAP_WIDTH = 1024


class Cdan(Branch):
    feature_map: Tensor
    class_map: Tensor

    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__(config, features, classes)
        self.conditioned = config.entropy_conditioning
        self.mapped = features * classes > MAP_WIDTH
        if self.mapped:
            self.register_buffer("feature_map", torch.randn(features, MAP_WIDTH))
            self.register_buffer("class_map", torch.randn(classes, MAP_WIDTH))
        self.network = network(config, min(features * classes, MAP_WIDTH), 1)

    def loss(self, source: Output, labels: Tensor, target: Output, strength: float) -> Tensor:
        f = reverse(torch.cat([source.features, target.features]), strength)
        p = torch.cat([source.logits, target.logits]).detach().softmax(1)
        if self.mapped:
            joint = (f @ self.feature_map) * (p @ self.class_map) / MAP_WIDTH**0.5
        else:
            joint = (p.unsqueeze(2) * f.unsqueeze(1)).flatten(1)
        weights = certainty(p) if self.conditioned else None
        return self.weight * domain_loss(self.network(joint), len(labels), weights)
