"""Turning cached pixels into a network's input, a batch at a time and on the batch's device."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

DRAWS = 8
"""How many uniform random numbers decide one augmented view."""
PAPER_CROP = 224 / 256


@dataclass(frozen=True)
class Views:
    """How images are shown to the network: floats from 0 to 1, [B, 3, size, size].

    `gentle` zooms, shifts, tilts and recolours a little. It never mirrors, because classes such as
    digits and arrows differ by that. `paper` takes a random crop and mirrors half the images.
    """

    size: int
    style: str

    @property
    def side(self) -> int:
        """The side at which images are decoded."""
        return round(self.size / PAPER_CROP) if self.style == "paper" else self.size

    def plain(self, pixels: Tensor) -> Tensor:
        return self.centre(pixels.permute(0, 3, 1, 2)) / 255

    def centre(self, images: Tensor) -> Tensor:
        start = (self.side - self.size) // 2
        return images[..., start : start + self.size, start : start + self.size]

    def augmented(self, pixels: Tensor, draws: Tensor) -> Tensor:
        """The view that `draws` [B, DRAWS] picks for each of the uint8 images [B, H, W, 3]."""
        images = pixels.permute(0, 3, 1, 2) / 255
        signed = (2 * draws.to(images.device) - 1).unbind(1)
        if self.style == "paper":
            zoom = torch.full_like(signed[0], self.size / self.side)
            mirror = torch.where(signed[0] < 0, -1.0, 1.0)
            return self._warp(images, zoom * mirror, zoom, 0 * zoom, signed[2], signed[3])
        width, height = 0.875 + 0.125 * signed[0], 0.875 + 0.125 * signed[1]
        images = self._warp(images, width, height, 0.15 * signed[4], signed[2], signed[3])
        brightness, contrast, saturation = (1 + 0.3 * s.view(-1, 1, 1, 1) for s in signed[5:])
        grey = images.mean(1, keepdim=True)
        images = grey.lerp(images, saturation)
        return (grey.mean((2, 3), keepdim=True).lerp(images, contrast) * brightness).clamp_(0, 1)

    def _warp(
        self, images: Tensor, width: Tensor, height: Tensor, angle: Tensor, x: Tensor, y: Tensor
    ) -> Tensor:
        cos, sin = angle.cos(), angle.sin()
        rows = [width * cos, -height * sin, x * (1 - width.abs())]
        rows += [width * sin, height * cos, y * (1 - height)]
        shape = [len(images), 3, self.size, self.size]
        grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), shape, align_corners=False)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
