"""MDD (Zhang et al., 2019): a second classifier that agrees on the source and not on the target.

With h the main classifier's prediction, the loss is
4 CE(branch on source, h) - mean log(1 - p_branch on target[h]).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from abas.adaptation.branch import Branch, Output, network, reverse
from abas.config import Config

MARGIN = 4
REVERSAL = 0.1


def disparity(branch_logits: Tensor, source_logits: Tensor, target_logits: Tensor) -> Tensor:
    on_source, on_target = branch_logits.float().split([len(source_logits), len(target_logits)])
    agreeing = on_target.softmax(1).gather(1, target_logits.argmax(1, keepdim=True))
    disagreement = torch.log((1 - agreeing + 1e-6).clamp(max=1)).mean()
    return MARGIN * F.cross_entropy(on_source, source_logits.argmax(1)) - disagreement


class Mdd(Branch):
    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__(config, features, classes)
        self.network = network(config, features, classes)

    def loss(self, source: Output, labels: Tensor, target: Output, strength: float) -> Tensor:
        features = reverse(torch.cat([source.features, target.features]), REVERSAL * strength)
        return self.weight * disparity(self.network(features), source.logits, target.logits)
