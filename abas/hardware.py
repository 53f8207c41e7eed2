"""The device and the precision that this process computes with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def on_gpu() -> bool:
    return torch.cuda.is_available()


def device() -> torch.device:
    return torch.device("cuda" if on_gpu() else "cpu")


def dtype(precision: str) -> torch.dtype:
    """bf16 only where the hardware accelerates it: emulated, it is slower than fp32."""
    if precision == "fp32":
        return torch.float32
    if on_gpu():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def batch_size(image_size: int) -> int:
    """The fastest batch for inference. On a CPU that is one whose activations fit the cache."""
    return 128 if on_gpu() else min(max(4 * 224**2 // image_size**2, 1), 128)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
