"""The journal: one line of JSON for each event, on disk before anything depends on it."""

import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from abas.errors import InputError
from abas.records import Job, Outcome, Trial


@dataclass
class History:
    """What the events add up to."""

    jobs: dict[str, Job] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    digests: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each trial, the hash of each of its files."""
    times: dict[str, float] = field(default_factory=dict)
    """When each trial ended, in seconds of running since the run began."""
    leaders: dict[str, str] = field(default_factory=dict)
    """The winner so far under "", and under a trial's key the best early exits that it taught."""
    state: str = "stopped"
    reason: str = ""
    elapsed: float = 0.0

    def trials_of(self, teacher: str) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.job.teacher == teacher]

    @property
    def winner(self) -> Trial | None:
        return self.trials.get(self.leaders.get("", ""))

    @property
    def source_only(self) -> Trial | None:
        latest_first = reversed(self.trials.values())
        return next((t for t in latest_first if t.job.origin == "source-only"), None)

    @property
    def exits(self) -> Trial | None:
        """The winner's separately trained early exits, unless its own are better."""
        winner = self.winner
        taught = self.trials.get(self.leaders.get(winner.job.key, "")) if winner else None
        if not (winner and taught):
            return None
        own, new = (trial.outcome.signals.get("exit_agreement", -1) for trial in (winner, taught))
        return taught if new > own else None

    def apply(self, event: dict[str, Any]) -> None:
        self.elapsed = event["elapsed"]
        match event["event"]:
            case "ask":
                job = Job(**event["job"])
                self.jobs[job.key] = job
            case "tell":
                key = event["key"]
                self.trials[key] = Trial(self.jobs[key], Outcome(**event["outcome"]))
                self.digests[key], self.times[key] = event["files"], self.elapsed
            case "lead":
                self.leaders[self.jobs[event["key"]].teacher] = event["key"]
            case "state":
                self.state, self.reason = event["state"], event["reason"]
            case other:
                raise ValueError(other)


class Journal:
    """A last line with no end is one that a crash tore. It is ignored, then written over."""

    def __init__(self, path: Path) -> None:
        self.path, self.history = path, History()
        self._length = self._lines = 0
        self._take(path.read_bytes() if path.exists() else b"")
        self._origin = time.monotonic() - self.history.elapsed

    def ask(self, job: Job) -> None:
        self._append(event="ask", job=asdict(job))

    def tell(self, trial: Trial, digests: dict[str, str]) -> None:
        self._append(event="tell", key=trial.job.key, outcome=asdict(trial.outcome), files=digests)

    def lead(self, job: Job) -> None:
        self._append(event="lead", key=job.key)

    def state(self, state: str, reason: str = "") -> None:
        self._append(event="state", state=state, reason=reason)

    def _append(self, **event: Any) -> None:
        event["elapsed"] = round(time.monotonic() - self._origin, 3)
        line = json.dumps(event, allow_nan=False).encode() + b"\n"
        with self.path.open("a+b") as file:
            file.seek(self._length)  # an interrupted append may have left a whole line
            self._take(file.read())
            file.truncate(self._length)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._take(line)

    def _take(self, data: bytes) -> None:
        """Apply the whole lines of `data`, which follows those that are applied already."""
        for line in data.split(b"\n")[:-1]:
            try:
                self.history.apply(json.loads(line))
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{self.path}, line {self._lines + 1} is damaged. Restore the file, or delete "
                    "the lines from there on to have their trials run again"
                ) from None
            self._length, self._lines = self._length + len(line) + 1, self._lines + 1
