"""An adapted multi-exit model, as a plain module."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abas.config import Config
from abas.data.augment import Views
from abas.errors import InputError
from abas.models.backbone import Backbone, Hidden, Layout
from abas.models.catalogue import under
from abas.models.exits import Exits
from abas.models.thresholds import NEVER, HeldOut


@dataclass(frozen=True)
class Blueprint:
    """What it takes to build the model again, before its weights are loaded."""

    backbone: str
    pooling: str
    image_size: int
    augment: str
    exits: int
    classes: list[str]
    config: dict[str, Any]
    layout: dict[str, Any]


class Classifier(nn.Module):
    """Takes RGB images [B, 3, H, W] with values from 0 to 1. Returns logits [exits, B, classes]."""

    def __init__(
        self, blueprint: Blueprint, backbone: Backbone, weights: dict[str, Tensor]
    ) -> None:
        super().__init__()
        self.blueprint, self.classes = blueprint, blueprint.classes
        self.views = Views(blueprint.image_size, blueprint.augment)
        self.backbone = backbone
        layout, config = Layout(**blueprint.layout), Config.of(blueprint.config)
        self.exits = Exits(layout, config, blueprint.exits, len(self.classes))
        self.exits.load_state_dict(under("exits.", weights))
        self.costs = self.exits.costs
        self.held_out = HeldOut.stored(self.costs, weights)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        side = self.views.side
        if images.shape[2:] != (side, side):
            images = F.interpolate(images, (side, side), mode="bilinear", antialias=True)
        hidden, logits = [self.views.centre(images)], []
        for index in range(len(self.costs)):
            hidden, exit_logits = self.stage(index, hidden)
            logits.append(exit_logits)
        return torch.stack(logits)

    def stage(self, index: int, hidden: Hidden, skipped: int = 0) -> tuple[Hidden, Tensor]:
        """Go on to exit `index`, counted from 0, from the one before it and the `skipped` ones."""
        places = self.exits.places
        start = [-1, *places][index - skipped] + 1
        hidden = self.backbone.advance(hidden, start, places[index] + 1)
        return hidden, self.exits.heads[index](self.backbone.taps[places[index]](hidden))[1]

    def thresholds(self, exit: int | None = None, budget: float | None = None) -> list[float]:
        """For stopping at one exit, counted from 1, or for spending a share of the compute."""
        count = len(self.costs)
        if exit is not None and budget is not None:
            raise InputError("give an exit or a budget, not both")
        if budget is not None:
            return self.held_out.thresholds(budget)
        exit = count if exit is None else exit
        if not 1 <= exit <= count:
            raise InputError(f"the exit must be from 1 to {count}, not {exit}")
        return [NEVER] * (exit - 1) + [-NEVER] * (count - exit + 1)
