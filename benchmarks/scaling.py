"""How the search scales: two real workers, many simulated ones, and a thousand trials."""

import heapq
import itertools
import os
import random
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from abas.records import Delivery, Job, Order, Outcome, Result
from abas.runs.folder import Run, write_plan
from abas.searching.master import Master
from abas.searching.ranking import Ranking
from abas.workflow.stages import branch_search
from benchmarks import processes
from benchmarks.tasks import Bench, arguments, as_flags, show


class SimulatedPool:
    """Workers on a clock that skips waiting. The master's own time counts in full."""

    def __init__(self, workers: int) -> None:
        self.workers, self.skipped = workers, -time.perf_counter()
        self.due: list[tuple[float, str, Result]] = []
        self.spans: list[tuple[float, float]] = []
        self.last_new = 0.0

    def clock(self) -> float:
        return time.perf_counter() + self.skipped

    def free(self) -> int:
        return self.workers - len(self.due)

    def submit(self, order: Order) -> None:
        result, now = order.work(), self.clock()
        self.spans.append((now, now + result.outcome.seconds))
        heapq.heappush(self.due, (self.spans[-1][1], order.key, result))

    def wait(self, timeout: float) -> list[Delivery]:
        self.skipped += max(self.due[0][0] - self.clock(), 0)
        deliveries = [Delivery(*heapq.heappop(self.due)[1:])]
        while self.due and self.due[0][0] <= self.clock():
            deliveries.append(Delivery(*heapq.heappop(self.due)[1:]))
        return deliveries

    def busy(self, until: float) -> float:
        spans = np.minimum(self.spans, until)
        return float((spans[:, 1] - spans[:, 0]).sum() / (self.workers * (until - spans[0, 0])))


def simulate(like: Run, recorded: Run, out: Path, workers: int, trials: int) -> tuple[float, float]:
    """A search like `like`, at `recorded`'s pace. Returns the busy share and milliseconds a job."""
    plan = replace(like.plan, settings=replace(like.plan.settings, trials=trials))
    shutil.rmtree(out, ignore_errors=True)
    write_plan(out, plan)
    done = [t for t in recorded.history.trials_of("") if t.outcome.state == "scored"]
    paces = [t.outcome.seconds / (t.job.budget - t.job.previous) for t in done]
    pool, rng = SimulatedPool(workers), random.Random(0)

    def pretend(job: Job) -> Result:
        if not job.previous:
            pool.last_new = pool.clock()
        score = rng.gauss(job.config.get("mcc", 0), 1)
        seconds = rng.choice(paces) * (job.budget - job.previous)
        return Result(
            Outcome("scored", score, done[0].outcome.signals, 1, seconds), {"model": b"0"}
        )

    def order(job: Job, *_: object) -> Order:
        return Order(job.key, partial(pretend, job))

    started = time.perf_counter()
    Master(Run(out), branch_search(plan), Ranking(), pool, order, clock=pool.clock).search()
    return pool.busy(pool.last_new), 1000 * (time.perf_counter() - started) / len(pool.spans)


def search(bench: Bench, name: str, cores: int, **settings: int) -> tuple[Run, processes.Usage]:
    out = bench.out / "scaling" / name
    shutil.rmtree(out, ignore_errors=True)
    task = {
        "source": bench.domain("office31", "amazon"),
        "target": bench.domain("office31", "webcam"),
    }
    flags = as_flags(task | settings | {"out": out, "exits": 1})
    usage = processes.abas(
        "search", *flags, env=os.environ | {"SLURM_CPUS_PER_TASK": str(cores)}, watch=name == "long"
    )
    return Run(out), usage


def main() -> None:
    parts = ("workers", "long", "simulated")
    bench, options = arguments(__doc__, parts={"nargs": "+", "choices": parts, "default": parts})
    if "workers" in options.parts:
        rates = []
        for workers in (1, 2):
            history = search(bench, f"workers{workers}", workers, trials=40)[0].history
            began = min(history.times[key] - t.outcome.seconds for key, t in history.trials.items())
            rates.append(60 * len(history.trials) / (max(history.times.values()) - began))
        show([(*rates, rates[1] / rates[0])], "trials a minute, 1 worker", "2 workers", "ratio")
    if "long" in options.parts:
        run, usage = search(bench, "long", 2, trials=1000, steps=12, snapshot_every=4)
        thirds = np.array_split(
            usage.samples[len(usage.samples) // 4 : -len(usage.samples) // 10], 3
        )
        show(
            [
                (role, *(np.median([s[role] for s in part]) / 1e6 for part in thirds))
                for role in usage.samples[0]
            ],
            "MB",
            "early",
            "middle",
            "late",
        )
        show(
            [
                (
                    part,
                    sum(f.stat().st_size for f in run.path.glob(f"{part}*") if f.is_file()) / 1e6,
                )
                for part in ("weights/", "snapshots/", "journal")
            ],
            "on disk",
            "MB",
        )
    if "simulated" in options.parts:
        like = Run(bench.out / "scaling" / "workers1")
        paces = {"end to end": Run(next(bench.out.glob("corpus/msdnet-*"))), "frozen": like}
        rows = []
        for (name, recorded), workers in itertools.product(paces.items(), (8, 64, 512)):
            trials = (
                5000 if (name, workers) == ("end to end", 512) else max(200, 10 * min(workers, 64))
            )
            rows.append(
                (
                    name,
                    workers,
                    trials,
                    *simulate(like, recorded, bench.out / "scaling" / "simulated", workers, trials),
                )
            )
        show(rows, "trial times", "workers", "trials", "busy", "master's ms a job")


if __name__ == "__main__":
    main()
