"""The loop that keeps a pool of workers busy and writes down what comes back."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from abas.errors import RunError
from abas.records import PART, Job, Order, Outcome, Pool, Result, Trial
from abas.runs.folder import Run
from abas.searching.bohb import Bohb
from abas.searching.ranking import Ranking

HOPELESS = 4
"""When this many adapted trials crash alike before any works, the cause lies elsewhere."""
GRACE = 3.0
"""Seconds that running jobs get to hand in what they have, once the time is up."""


@dataclass
class Master:
    run: Run
    bohb: Bohb
    ranking: Ranking
    pool: Pool
    order: Callable[[Job, dict[str, bytes], float], Order]
    """Makes the order for a job, from the files that it continues and the seconds that it has."""
    teacher: str = ""
    notify: Callable[[Trial], None] = lambda trial: None
    clock: Callable[[], float] = time.monotonic
    _running: dict[str, Job] = field(default_factory=dict)
    _crashes: list[Trial] = field(default_factory=list)
    _parts: dict[int, Job] = field(default_factory=dict)
    """For each configuration whose job a time limit cut short, the steps that it has made."""
    _works: bool = False
    _cut: bool = False

    def search(self, deadline: float = math.inf, for_first: float = math.inf) -> bool:
        """Go on from the journal. Returns whether every job was done before the deadline.

        Until there is a leader, running jobs are awaited up to `for_first`.
        """
        self._replay()
        while True:
            exhausted = False
            while not (exhausted or self._late(deadline)) and self.pool.free():
                exhausted = not self._start(deadline)
            if not self._running and (exhausted or self._late(deadline)):
                if not self._crashes:
                    return exhausted
                self._admit_crashes()
                continue
            if self.clock() > GRACE + (deadline if self.ranking.leader() else for_first):
                return False
            for delivery in self.pool.wait(0.25):
                if job := self._running.pop(delivery.key, None):
                    result = delivery.value or Result(Outcome("crashed", error=delivery.error))
                    if result.cut_at is None:
                        self._finish(job, result)
                    else:
                        self._keep_part(job, result, result.cut_at)

    def _late(self, deadline: float) -> bool:
        return self._cut or self.clock() >= deadline

    def _replay(self) -> None:
        history = self.run.history
        for job in history.jobs.values():
            if job.teacher == self.teacher and not job.is_part:
                self.bohb.restore(job)
        for trial in history.trials_of(self.teacher):
            self._count(trial)
        self._tidy()

    def _start(self, deadline: float) -> bool:
        job = self.bohb.ask()
        if job is None:
            return False
        if job.key not in self.run.history.jobs:
            self.run.journal.ask(job)
        made = self._steps_made(job)
        files = self.run.files_to_continue(job.key_at(made)) if made else {}
        self._running[job.key] = job
        self.pool.submit(self.order(job, files, deadline - self.clock()))
        return True

    def _steps_made(self, job: Job) -> int:
        return self._parts[job.id].budget if job.id in self._parts else job.previous

    def _keep_part(self, job: Job, result: Result, steps: int) -> None:
        """What a job that was cut short has is a trial of its own. The job itself stays open."""
        self._cut = True
        if result.outcome.score is not None and steps > self._steps_made(job):
            part = replace(job, budget=steps, bracket=PART)
            self.run.journal.ask(part)
            self._record(Trial(part, result.outcome), result.files)

    def _finish(self, job: Job, result: Result) -> None:
        """Until something has worked, crashes stay out of the journal, so `resume` tries again."""
        trial = Trial(job, result.outcome)
        if trial.outcome.state == "crashed" and not self._works:
            self._crashes.append(trial)
            alike = [c for c in self._crashes if c.outcome.error == trial.outcome.error]
            if len(alike) >= HOPELESS:
                raise RunError(f"every trial fails in the same way: {trial.outcome.error}")
            return
        self._record(trial, result.files)
        if self._works and self._crashes:
            self._admit_crashes()

    def _admit_crashes(self) -> None:
        if not self.ranking.leader():
            raise RunError(f"every trial failed: {self._crashes[-1].outcome.error}")
        while self._crashes:
            self._record(self._crashes.pop(0), {})

    def _record(self, trial: Trial, files: dict[str, bytes]) -> None:
        self.run.record(trial, files)
        self._count(trial)
        self._tidy()
        self.notify(trial)

    def _count(self, trial: Trial) -> None:
        if trial.job.is_part:
            self._parts[trial.job.id] = trial.job
        else:
            self._parts.pop(trial.job.id, None)
            self.bohb.tell(trial)
        self.ranking.add(trial)
        self._works |= trial.outcome.state != "crashed" and trial.job.origin != "source-only"

    def _tidy(self) -> None:
        leader = self.ranking.leader()
        if leader and leader.job.key != self.run.history.leaders.get(self.teacher):
            self.run.journal.lead(leader.job)
        finalists = {trial.job.key for trial in self.ranking.finalists()}
        resumable = self.bohb.resumable() | {part.key for part in self._parts.values()}
        self.run.prune(self.teacher, resumable, finalists)
