"""A training step as a CUDA graph. Launched one by one, its kernels leave a GPU mostly idle."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from abas import hardware


class Replay:
    """Calls a function whose arguments are tensors and floats, nested in any tuples and lists."""

    def __init__(self) -> None:
        self._setting: object = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._recorded: list[object] = []

    def call(self, work: Callable[..., None], *arguments: object, setting: object) -> None:
        """`setting` is whatever else changes what `work` does. Once it repeats, it is recorded."""
        if not hardware.on_gpu():
            work(*arguments)
            return
        # A float would be recorded as a constant.
        arguments = tree_map_only(float, lambda x: torch.full((), x, device="cuda"), arguments)
        if setting != self._setting:
            self._setting, self._graph = setting, None
            work(*arguments)
            return
        if self._graph is None:
            self._graph, self._recorded = torch.cuda.CUDAGraph(), tree_leaves(arguments)
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                work(*arguments)
        for recorded, given in zip(self._recorded, tree_leaves(arguments), strict=True):
            if isinstance(recorded, Tensor):
                recorded.copy_(given)
        self._graph.replay()
