"""Residual units for inference on a CPU, one oneDNN kernel for each convolution.

The ReLU and the addition happen while the result is still in registers, and the weights are put
in the kernel's layout once instead of on every call. `torch.compile` picks the same operators,
but takes longer to do so than most predictions last.
"""

from typing import Any

import torch
from torch import Tensor, nn

ONEDNN: Any = torch.ops.mkldnn


class Convolution(nn.Module):
    def __init__(self, plain: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self.plain, self.activation = plain, activation
        self._packed: Tensor | None = None

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        plain = self.plain
        geometry = plain.padding, plain.stride, plain.dilation, plain.groups
        if self._packed is None:  # the layout depends on the input's shape
            self._packed = ONEDNN._reorder_convolution_weight(plain.weight, *geometry, x.shape)
        weights = self._packed, plain.bias, *geometry
        after: tuple[object, ...] = self.activation, [], ""
        convolve = ONEDNN._convolution_pointwise
        maps: Tensor = (
            convolve(x, *weights, *after)
            if shortcut is None
            else convolve.binary(x, shortcut, *weights, "add", 1.0, *after)
        )
        return maps


class Unit(nn.Module):
    def __init__(self, convolutions: list[nn.Conv2d], shortcut: nn.Module | None) -> None:
        super().__init__()
        *inner, self.last = (Convolution(conv, "relu") for conv in convolutions)
        self.inner, self.shortcut = nn.Sequential(*inner), nn.Sequential()
        for layer in shortcut.children() if shortcut else ():
            self.shortcut.append(Convolution(layer, "none") if type(layer) is nn.Conv2d else layer)

    def forward(self, x: Tensor) -> Tensor:
        maps: Tensor = self.last(self.inner(x), self.shortcut(x))
        return maps


def fuse_units(module: nn.Module) -> None:
    """Replace timm's residual units, if they are just convolutions and ReLUs once folded."""
    for name, unit in module.named_children():
        layers = [layer for key, layer in unit.named_children() if key != "downsample"]
        simple = {type(layer) for layer in layers} == {nn.Conv2d, nn.ReLU, nn.Identity}
        if simple and type(unit).__name__ in ("BasicBlock", "Bottleneck"):
            convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
            setattr(module, name, Unit(convolutions, getattr(unit, "downsample", None)))
        else:
            fuse_units(unit)
