"""Memory settings, for processes that do nothing but abas's work."""

import ctypes
import os

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def keep_freed_blocks() -> None:
    """glibc hands large blocks back to the kernel, which must clear them for the next layer."""
    if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
        for parameter, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
            mallopt(parameter, value)


def keep_few_kernels() -> None:
    """oneDNN keeps a kernel for each shape that it has seen, and every trial brings new shapes.

    This is room for a frozen backbone and a trial's heads, but not for training a backbone.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
