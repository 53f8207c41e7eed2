"""The classifiers on top of a backbone: where they sit, and what they cost."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from abas.config import Config
from abas.dropout import Dropout
from abas.models.backbone import Layout

MOMENTUM = 0.1


class Centre(nn.Module):
    """Moves source features towards the target's mean. Target features pass unchanged."""

    gap: Tensor

    def __init__(self, width: int, share: float) -> None:
        super().__init__()
        self.share = share
        self.register_buffer("gap", torch.zeros(width))

    def forward(self, x: Tensor, sources: int) -> Tensor:
        if not (self.share and sources):
            return x
        source, target, gap = x[:sources], x[sources:], self.gap
        if self.training:
            gap = target.mean(0) - source.mean(0)
            self.gap.lerp_(gap.detach(), MOMENTUM)
        return torch.cat([source + self.share * gap, target])


class Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int, config: Config) -> None:
        super().__init__()
        self.centre = Centre(inputs, config.centre)
        self.bottleneck = nn.Sequential(Dropout(config.feature_dropout), nn.Linear(inputs, width))
        if config.head != "plain":
            self.bottleneck.insert(0, nn.BatchNorm1d(inputs, affine=False))
            self.bottleneck.append(nn.BatchNorm1d(width))
        if config.head == "relu":
            self.bottleneck.append(nn.ReLU())
        self.classifier = nn.Linear(width, classes)

    def forward(self, x: Tensor, sources: int = 0) -> tuple[Tensor, Tensor]:
        """Features and logits of a batch whose first `sources` rows are source images."""
        features = self.bottleneck(self.centre(x, sources))
        return features, self.classifier(features).float()


class Exits(nn.Module):
    """One head after each of the blocks `places`. The last one is the top exit."""

    def __init__(self, layout: Layout, config: Config, count: int, classes: int) -> None:
        super().__init__()
        self.places = places(layout, config, count)
        self.top = Head(layout.widths[-1], config.bottleneck, classes, config)
        self.early = nn.ModuleList(
            Head(layout.widths[place], config.exit_width, classes, config)
            for place in self.places[:-1]
        )
        self.costs = self._costs(layout)
        """The share of the full model's multiply-adds that an image has used at each exit."""

    @property
    def heads(self) -> list[nn.Module]:
        return [*self.early, self.top]

    def _costs(self, layout: Layout) -> list[float]:
        blocks = list(accumulate(layout.block_macs))
        heads = accumulate(
            layout.tap_macs[place]
            + sum(m.weight.numel() for m in head.modules() if isinstance(m, nn.Linear))
            for place, head in zip(self.places, self.heads, strict=True)
        )
        totals = [blocks[place] + spent for place, spent in zip(self.places, heads, strict=True)]
        return [total / totals[-1] for total in totals]


def places(layout: Layout, config: Config, count: int) -> list[int]:
    """Distinct blocks, evenly spaced in compute from `first_exit` to `last_exit`, then the top."""
    shares = np.cumsum(layout.block_macs) / sum(layout.block_macs)
    free, chosen = list(range(layout.top)), []
    for wanted in np.linspace(config.first_exit, config.last_exit, min(count - 1, layout.top)):
        chosen.append(free.pop(int(np.abs(shares[free] - wanted).argmin())))
    return [*sorted(chosen), layout.top]
