"""Clocks and workers for speed.py, which must run without Ray."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from typing import Any

import torch

from abas import hardware, memory
from abas.cluster.local import attempt
from abas.records import Delivery, Order

ON_GPU = hardware.on_gpu()
SPAWN = multiprocessing.get_context("spawn")
type Work = Callable[[], object]


def timed(work: Work, repeats: int = 1, warm: int = 1) -> float:
    def clock() -> float:
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter()

    for _ in range(warm):
        work()
    started = clock()
    for _ in range(repeats):
        work()
    return (clock() - started) / repeats


def alone(make: Callable[..., Work], *arguments: Any, threads: int = 0, **timing: int) -> float:
    """The time of `make(*arguments)`'s work, in a process that abas has not tuned."""
    with ProcessPoolExecutor(1, SPAWN) as process:
        return process.submit(_alone, make, arguments, threads, timing).result()


def _alone(make: Callable[..., Work], arguments: Any, threads: int, timing: Any) -> float:
    if threads:
        torch.set_num_threads(threads)
    return timed(make(*arguments), **timing)


def one_thread() -> None:
    memory.keep_freed_blocks()
    torch.set_num_threads(1)


class Workers(ProcessPoolExecutor):
    """A pool like a search's own: a one-thread worker for each core, or four on a GPU."""

    def __init__(self) -> None:
        self.size = 4 if ON_GPU else torch.get_num_threads()
        super().__init__(self.size, SPAWN, one_thread)
        self._running: set[Future[Delivery]] = set()

    def free(self) -> int:
        return self.size - len(self._running)

    def submit(self, order: Order) -> None:
        self._running.add(super().submit(attempt, order.key, order.work))

    def wait(self, timeout: float) -> list[Delivery]:
        done, self._running = wait(self._running, timeout, FIRST_COMPLETED)
        return [future.result() for future in done]

    def finish(self, works: list[Work]) -> None:
        for work in works:
            self.submit(Order("", work))
        while self._running:
            assert not any(delivery.error for delivery in self.wait(1))
