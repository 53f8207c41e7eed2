"""Layers for inference on a CPU, one oneDNN kernel for each convolution or matrix product.

The activation and the addition happen while the result is still in registers, and the weights are
put in the kernel's layout once instead of on every call. `torch.compile` picks the same operators,
but takes longer to do so than most predictions last.
"""

from typing import Any

import torch
from torch import Tensor, nn

ONEDNN: Any = torch.ops.mkldnn
ROWS = 1024
"""About as many tokens as a batch has. It is a hint for the layout, and others work too."""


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


class Linear(nn.Module):
    def __init__(self, plain: nn.Linear, scale: Tensor, gelu: bool = False) -> None:
        """`scale` multiplies the outputs."""
        super().__init__()
        self._packed = ONEDNN._reorder_linear_weight(plain.weight * scale.unsqueeze(-1), ROWS)
        self._bias = None if plain.bias is None else plain.bias * scale
        self._after: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, x: Tensor) -> Tensor:
        tokens: Tensor = ONEDNN._linear_pointwise(x, self._packed, self._bias, *self._after)
        return tokens


def _fuse_transformer(block: Any) -> None:
    attention, mlp, one = block.attn, block.mlp, torch.tensor(1)
    attention.qkv = Linear(attention.qkv, one)
    attention.proj = Linear(attention.proj, getattr(block.ls1, "gamma", one))
    mlp.fc1 = Linear(mlp.fc1, one, gelu=True)
    mlp.fc2 = Linear(mlp.fc2, getattr(block.ls2, "gamma", one))
    mlp.act = block.ls1 = block.ls2 = nn.Identity()


def _is_plain_transformer(block: Any) -> bool:
    return (
        type(block).__name__ == "Block"
        and (type(block.attn).__name__, type(block.mlp).__name__) == ("Attention", "Mlp")
        and repr(block.mlp.act) == repr(nn.GELU())
    )


def fuse_units(module: nn.Module) -> None:
    """Replace the layers of timm's transformer blocks, and its residual units if they are just
    convolutions and ReLUs once folded."""
    for name, unit in module.named_children():
        layers = [layer for key, layer in unit.named_children() if key != "downsample"]
        simple = {type(layer) for layer in layers} == {nn.Conv2d, nn.ReLU, nn.Identity}
        if simple and type(unit).__name__ in ("BasicBlock", "Bottleneck"):
            convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
            setattr(module, name, Unit(convolutions, getattr(unit, "downsample", None)))
        elif _is_plain_transformer(unit):
            _fuse_transformer(unit)
        else:
            fuse_units(unit)
