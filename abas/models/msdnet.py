"""MSDNet (Huang et al., ICLR 2018): dense layers at several scales, made for early exits."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from abas.models.backbone import Backbone, Hidden, Normalise, spatial_mean

BLOCKS = 5


@dataclass(frozen=True)
class Form:
    size: int
    """The image side that the form is meant for."""
    layers: int
    """Layers per block."""
    channels: int
    growth: int
    factors: tuple[int, ...]
    """How much wider each scale is than the finest. Also the width of its bottlenecks."""
    large_stem: bool


FORMS = {
    "msdnet4": Form(224, 4, 32, 16, (1, 2, 4, 4), large_stem=True),
    "msdnet7": Form(224, 7, 32, 16, (1, 2, 4, 4), large_stem=True),
    "msdnet_small": Form(32, 1, 16, 8, (1, 2), large_stem=False),
}


def create(form: Form) -> Backbone:
    total = BLOCKS * form.layers
    interval = math.ceil(total / len(form.factors))
    channels, factors = form.channels, form.factors
    blocks, taps = [nn.Sequential(Stem(form)), *(nn.Sequential() for _ in range(BLOCKS - 1))], []
    for index in range(total):
        block = blocks[index // form.layers]
        drop = index > 0 and index % interval == 0
        block.append(Layer(channels, form.growth, factors, drop))
        channels += form.growth
        if drop:
            factors = factors[1:]
            block.append(Transition(channels, factors))
            channels //= 2
        if (index + 1) % form.layers == 0:
            taps.append(Tap(channels * factors[-1]))
    return Backbone(blocks, taps, last_stage=BLOCKS - 1)


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _bottleneck(inputs: int, outputs: int, factor: int, stride: int) -> nn.Sequential:
    inner = min(inputs, factor * outputs)
    return nn.Sequential(_conv(inputs, inner, 1), _conv(inner, outputs, 3, stride))


class Stem(nn.Module):
    """From an image to one feature map per scale."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        widths = [form.channels * factor for factor in form.factors]
        first = nn.Sequential(Normalise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
        first.append(_conv(3, widths[0], 7 if form.large_stem else 5, 2))
        if form.large_stem:
            first.append(nn.MaxPool2d(3, 2, 1))
        coarser = [_conv(a, b, stride=2) for a, b in pairwise(widths)]
        self.scales = nn.ModuleList([first, *coarser])

    def forward(self, hidden: Hidden) -> Hidden:
        maps = list(hidden)
        for scale in self.scales:
            maps.append(scale(maps[-1]))
        return maps[1:]


class Layer(nn.Module):
    """Each scale gains channels from itself and from the next finer one, which may be dropped."""

    def __init__(self, channels: int, growth: int, factors: tuple[int, ...], drop: bool) -> None:
        super().__init__()
        self.first = int(drop)
        self.same, self.down = nn.ModuleList(), nn.ModuleList()
        for scale, factor in list(enumerate(factors))[self.first :]:
            gain = growth * factor // (2 if scale else 1)
            self.same.append(_bottleneck(channels * factor, gain, factor, 1))
            if scale:
                finer = factors[scale - 1]
                self.down.append(_bottleneck(channels * finer, gain, finer, 2))

    def forward(self, hidden: Hidden) -> Hidden:
        outputs = []
        for scale, same in enumerate(self.same, self.first):
            down = [self.down[scale - 1](hidden[scale - 1])] if scale else []
            outputs.append(torch.cat([hidden[scale], *down, same(hidden[scale])], 1))
        return outputs


class Transition(nn.Module):
    """Halves the channels of every scale."""

    def __init__(self, channels: int, factors: tuple[int, ...]) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_conv(channels * f, channels // 2 * f, 1) for f in factors)

    def forward(self, hidden: Hidden) -> Hidden:
        return [scale(maps) for scale, maps in zip(self.scales, hidden, strict=True)]


class Tap(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(*(_conv(channels, channels, stride=2) for _ in range(2)))

    def forward(self, hidden: Hidden) -> Tensor:
        return spatial_mean(self.convs(hidden[-1]))
