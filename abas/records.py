"""What passes between the master and its workers, and is kept in the journal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

type Signals = dict[str, float]
PART = -2
"""The bracket of a job that stands for the steps that another one made before a time limit."""


@dataclass(frozen=True)
class Job:
    """Train configuration `id` up to `budget` steps."""

    id: int
    budget: int
    config: dict[str, Any]
    origin: str
    """source-only, start, random, model or promoted."""
    bracket: int = -1
    previous: int = 0
    """The budget whose checkpoint this job goes on from, if any."""
    teacher: str = ""
    """In a job that trains the early exits alone: the key of the trial that teaches them."""

    @property
    def is_part(self) -> bool:
        return self.bracket == PART

    @property
    def key(self) -> str:
        return self.key_at(self.budget)

    def key_at(self, budget: int) -> str:
        return f"{self.teacher}-exits-{self.id}-{budget}" if self.teacher else f"{self.id}-{budget}"


@dataclass(frozen=True)
class Outcome:
    state: str
    """scored, collapsed, diverged or crashed. Only a scored trial has a score and can win."""
    score: float | None = None
    signals: Signals = field(default_factory=dict)
    step: int = 0
    """The step of the snapshot that the score picked."""
    seconds: float = 0.0
    error: str = ""


@dataclass(frozen=True)
class Trial:
    job: Job
    outcome: Outcome

    @property
    def rank(self) -> tuple[float, int, int]:
        """Sorts the best first. A tie goes to the earlier configuration, at its larger budget."""
        score = self.outcome.score
        return (float("inf") if score is None else -score), self.job.id, -self.job.budget


@dataclass(frozen=True)
class Result:
    """A job's outcome, and the files that go into the run folder with it."""

    outcome: Outcome
    files: dict[str, bytes] = field(default_factory=dict)
    cut_at: int | None = None
    """The step at which the time ran out, if that was short of the budget."""


@dataclass(frozen=True)
class Order:
    """A piece of work for any worker. It is safe to run twice."""

    key: str
    work: Callable[[], Any]
    needs: Sequence[str] = ()
    """The cache files that must be on the worker's node."""


@dataclass(frozen=True)
class Delivery:
    key: str
    value: Any = None
    error: str = ""


class Pool(Protocol):
    """Workers. Every order comes back exactly once, with a value or with an error."""

    def free(self) -> int:
        """How many more orders could start now."""

    def submit(self, order: Order) -> None: ...

    def wait(self, timeout: float) -> list[Delivery]: ...
