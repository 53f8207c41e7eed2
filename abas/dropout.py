"""Dropout that is cheap on a CPU, where drawing one number per element takes a fifth of a step."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 0.999 and x.is_cpu):
            return super().forward(x)
        # One 64-bit draw decides four elements.
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.p * 2**16) - 2**15
        return x * kept.view(torch.uint8).to(x.dtype).div_(1 - self.p)
