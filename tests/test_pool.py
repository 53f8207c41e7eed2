"""The contract of a pool, and the ways in which real Ray workers fail."""

import os
import signal
import time
from contextlib import closing

import pytest

from abas import InputError, Settings, cache, pulse
from abas.cluster import resources, runtime
from abas.cluster.local import LocalPool
from abas.records import Order
from tests.helpers import essence, search


@pytest.fixture(scope="class")
def ray():
    with runtime.connected(None):
        from abas.cluster.pool import RayPool

        settings = Settings(workers=2, gpus_per_trial=0, stall_limit="4s")
        with closing(RayPool(settings, print)) as pool:
            yield pool


def done(pool, *works, needs=()):
    orders, deliveries = [Order(str(i), work, needs) for i, work in enumerate(works)], []
    deadline = time.monotonic() + 200
    while len(deliveries) < len(works):
        assert time.monotonic() < deadline
        while orders and pool.free():
            pool.submit(orders.pop())
        deliveries += pool.wait(0.1)
    return sorted(deliveries, key=lambda delivery: delivery.key)


def attempts(file, *behaviours):
    """Work that notes its process in `file`, then behaves in the next of these ways."""

    def work():
        with file.open("a") as log:
            log.write(f"{os.getpid()}\n")
        return behaviours[min(len(file.read_text().split()), len(behaviours)) - 1]()

    return work


class TestPools:
    @pytest.mark.parametrize("local", [True, False])
    def test_every_order_comes_back_once(self, ray, local):
        pool = LocalPool() if local else ray
        deliveries = done(pool, lambda: 1, lambda: 1 / 0, lambda: 3)
        assert [(d.value, d.error) for d in deliveries] == [
            (1, ""),
            (None, "ZeroDivisionError: division by zero"),
            (3, ""),
        ]
        assert pool.wait(0.1) == []

    def test_workers_live_long(self, ray):
        assert len({delivery.value for delivery in done(ray, *[os.getpid] * 8)}) <= 2

    @pytest.mark.parametrize(
        "sent", [signal.SIGKILL, signal.SIGSTOP, None], ids=["lost", "frozen", "hung"]
    )
    def test_a_lost_or_hung_job_is_done_elsewhere(self, ray, tmp_path, sent):
        def fault():
            if sent:
                os.kill(os.getpid(), sent)
            time.sleep(1000)  # a signal to the process can reach this thread late

        (delivery,) = done(ray, attempts(tmp_path / "log", fault, lambda: "fine"))
        assert delivery.value == "fine" and len(set((tmp_path / "log").read_text().split())) == 2

    def test_slow_work_is_not_taken_for_hung(self, ray, tmp_path):
        def slow():
            return [(time.sleep(0.1), pulse.beat()) for _ in range(70)]

        assert done(ray, attempts(tmp_path / "log", slow, lambda: None))[0].value

    @pytest.mark.parametrize(
        ("fault", "tries", "error"),
        [(lambda: os._exit(1), 3, "lost"), (lambda: bytearray(2**60), 1, "MemoryError")],
    )
    def test_retries_are_bounded(self, ray, tmp_path, fault, tries, error):
        (delivery,) = done(ray, attempts(tmp_path / "log", fault))
        assert error in delivery.error and len((tmp_path / "log").read_text().split()) == tries

    def test_a_cache_file_that_has_gone_is_named(self, ray):
        name = cache.put("scratch", b"soon damaged")
        cache.path(name).write_bytes(b"damaged")
        assert "abas resume" in done(ray, lambda: 1, needs=[name])[0].error

    def test_a_gpu_that_is_not_there_is_refused_at_once(self, ray):
        import torch

        if torch.cuda.is_available():
            pytest.skip("there is a GPU")
        with pytest.raises(InputError, match="needs a GPU"):
            type(ray)(Settings(gpus_per_trial=0.5), print)


def test_one_seed_with_one_worker_repeats_exactly(toy, tmp_path):
    first, second = (search(toy, tmp_path / name, workers=1) for name in "ab")
    assert essence(first) == essence(second) and len(first.history.trials) > 6


def test_slurms_allocation_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert resources.cpus() == 1
