"""A backbone as a row of blocks that can be entered and left between any two."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from abas.models.fused import fuse_units

type Hidden = list[Tensor]
"""What one block hands to the next: one tensor, or one per scale. Block 0 takes [images]."""


@dataclass(frozen=True)
class Layout:
    """All that exits need to know of a backbone, so that they can train without building it."""

    widths: list[int]
    """The length of the feature vector after each block."""
    block_macs: list[int]
    tap_macs: list[int]
    last_stage: int
    """The first block that `--finetune last` trains."""
    scales: int
    """How many tensors that block takes."""

    @property
    def top(self) -> int:
        return len(self.widths) - 1


class Backbone(nn.Module):
    """`taps[i]` turns the output of `blocks[i]` into a feature vector."""

    def __init__(
        self, blocks: Sequence[nn.Module], taps: Sequence[nn.Module], last_stage: int
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.taps = nn.ModuleList(taps)
        self.last_stage = last_stage

    def advance(self, hidden: Hidden, start: int, stop: int) -> Hidden:
        """Run the blocks from `start` up to, but not including, `stop`."""
        for index in range(start, stop):
            hidden = self.blocks[index](hidden)
        return hidden

    def forward(self, hidden: Hidden, places: Sequence[int], start: int = 0) -> list[Tensor]:
        """The features after each of the blocks `places`."""
        features = []
        for place in places:
            hidden, start = self.advance(hidden, start, place + 1), place + 1
            features.append(self.taps[place](hidden))
        return features

    def tune(self, device: torch.device, dtype: torch.dtype) -> None:
        """Move to `device`, in the memory layout and with the kernels that are fastest there."""
        self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # On a CPU the fused attention kernel computes in fp32, and takes over twice as long.
        self._fuse_attention(device.type == "cuda" or dtype == torch.float32)

    def freeze(self, device: torch.device, dtype: torch.dtype) -> "Backbone":
        """Make this an inference-only network: normalisation folded in, weights in `dtype`."""
        self.eval().requires_grad_(False)
        for module in list(self.modules()):
            _fold_norms(module)
        self.tune(device, dtype)
        self.blocks.to(dtype)
        self.taps.to(dtype)
        if device.type == "cpu" and dtype == torch.bfloat16:
            fuse_units(self)
        return self

    @torch.no_grad()
    def measure(self, size: int) -> Layout:
        self.eval()._fuse_attention(False)  # the counter does not see inside the fused kernel
        hidden = [torch.zeros(1, 3, size, size)]
        widths, block_macs, tap_macs, scales = [], [], [], []
        for block, tap in zip(self.blocks, self.taps, strict=True):
            scales.append(len(hidden))
            with FlopCounterMode(display=False) as counter:
                hidden = block(hidden)
                block_macs.append(counter.get_total_flops() // 2)
                widths.append(tap(hidden).shape[1])
                tap_macs.append(counter.get_total_flops() // 2 - block_macs[-1])
        return Layout(widths, block_macs, tap_macs, self.last_stage, scales[self.last_stage])

    def _fuse_attention(self, fused: bool) -> None:
        for module in self.modules():
            if hasattr(module, "fused_attn"):
                setattr(module, "fused_attn", fused)  # noqa: B010


class Normalise(nn.Module):
    """From pixel values between 0 and 1 to what the backbone was trained on, in its precision."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = ((images - self.mean) / self.std).to(self.mean.dtype)
        return images.contiguous(memory_format=torch.channels_last)


def spatial_mean(maps: Tensor) -> Tensor:
    """On a CPU in bf16, `mean` and adaptive pooling take up to twenty times as long."""
    return F.avg_pool2d(maps, maps.shape[2:]).flatten(1).float()


def _fold_norms(module: nn.Module) -> None:
    """Fold each BatchNorm into the convolution that is registered, and so runs, just before it."""
    children = list(module.named_children())
    for (conv_name, conv), (norm_name, norm) in pairwise(children):
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            setattr(module, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, nn.Identity())
