"""What every adaptation method is built from."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from abas.config import Config
from abas.dropout import Dropout


class Output(NamedTuple):
    """What an exit gives for a batch: its bottleneck's features, and logits in fp32."""

    features: Tensor
    logits: Tensor

    def rows(self, index: slice) -> "Output":
        return Output(self.features[index], self.logits[index])


class Branch(nn.Module, ABC):
    """An adaptation method. It owns its reversal and detaching, and never an optimiser."""

    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__()
        self.weight = config.weight

    @abstractmethod
    def loss(self, source: Output, labels: Tensor, target: Output, strength: float) -> Tensor:
        """The term to add to the source loss. `strength` rises from 0 to 1 during training."""


def reverse(x: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by -strength."""
    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient * -strength)
    return x


def network(config: Config, inputs: int, outputs: int) -> nn.Sequential:
    """The searched architecture: `depth` linear layers, the output layer included."""
    layers = nn.Sequential()
    for _ in range(config.depth - 1):
        layers.append(nn.Linear(inputs, config.width))
        if config.norm != "none":
            layers.append(
                {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}[config.norm](config.width)
            )
        layers.extend([nn.ReLU(), Dropout(config.dropout)])
        inputs = config.width
    return layers.append(nn.Linear(inputs, outputs))


def certainty(probabilities: Tensor) -> Tensor:
    """A weight for each sample: 1 + exp(-H(p)), detached and normalised to mean 1."""
    p = probabilities.detach()
    weights = 1 + torch.exp((p * torch.log(p + 1e-5)).sum(1))
    return weights / weights.mean()
