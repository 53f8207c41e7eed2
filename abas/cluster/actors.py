"""The long-lived processes of a search: its workers, and the depot that they fetch files from."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from abas import cache, memory, pulse
from abas.cluster.local import attempt
from abas.files import write_bytes
from abas.records import Delivery


class Depot:
    """Serves the master's cache, so that no shared disk is needed."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()


class Worker:
    def __init__(self, threads: int, depot: Any, frozen: bool) -> None:
        memory.keep_freed_blocks()
        if frozen:
            memory.keep_few_kernels()
        import torch

        torch.set_num_threads(threads)
        self._depot = depot
        self._present: set[str] = set()

    def run(self, key: str, work: Callable[[], Any], needs: Sequence[str]) -> Delivery:
        return attempt(key, partial(self._run, work, needs))

    @ray.method(concurrency_group="health")
    def pulse(self) -> int:
        return pulse.count()

    def _run(self, work: Callable[[], Any], needs: Sequence[str]) -> Any:
        for name in needs:
            if name not in self._present and not cache.intact(name):
                self._fetch(name)
            self._present.add(name)
            pulse.beat()
        return work()

    def _fetch(self, name: str) -> None:
        """The lock makes the workers of one node fetch a file once between them."""
        with FileLock(cache.path("fetch.lock")):
            if not cache.path(name).exists():
                data = ray.get(self._depot.read.remote(name)) if self._depot else b""
                if cache.digest(data) != Path(name).stem:
                    raise OSError(f"{name} has gone from the cache; `abas resume` makes it again")
                write_bytes(cache.path(name), data)
