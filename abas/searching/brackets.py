"""Hyperband's brackets: many configurations on few steps, the best third on three times as many."""

from dataclasses import dataclass, field
from itertools import pairwise

from abas.records import Job, Trial

ETA = 3


def rungs(min_steps: int, steps: int) -> list[int]:
    budgets = [steps]
    while budgets[0] // ETA >= min_steps:
        budgets.insert(0, budgets[0] // ETA)
    return [min_steps, *budgets[1:]] if budgets[1:] else budgets


@dataclass
class Bracket:
    budgets: list[int]
    size: int
    """How many configurations enter."""
    asked: dict[int, dict[int, Job]] = field(default_factory=dict)
    told: dict[int, list[Trial]] = field(default_factory=dict)

    @staticmethod
    def number(index: int, budgets: list[int]) -> "Bracket":
        """Brackets take turns, from the one that starts lowest to the one with a single rung."""
        halvings = len(budgets) - 1 - index % len(budgets)
        return Bracket(budgets[-halvings - 1 :], len(budgets) // (halvings + 1) * ETA**halvings)

    @property
    def entered(self) -> int:
        return len(self.asked.get(self.budgets[0], ()))

    def close(self) -> None:
        """Take no more configurations."""
        self.size = self.entered

    def places(self, rung: int) -> int:
        return max(self.size // ETA**rung, 1) if self.size else 0

    def planned_steps(self) -> int:
        gains = zip(self.budgets, [0, *self.budgets], strict=False)
        return sum(self.places(rung) * (high - low) for rung, (high, low) in enumerate(gains))

    def leaders(self, rung: int) -> list[Trial]:
        """The trials that would go up from `rung` if it ended now."""
        told = self.told.get(self.budgets[rung], [])
        scored = [trial for trial in told if trial.outcome.score is not None]
        return sorted(scored, key=lambda trial: trial.rank)[: self.places(rung + 1)]

    def promotion(self) -> Job | None:
        """The next job on a higher rung, if the rung below it has ended."""
        expected = self.size
        for rung, (low, high) in enumerate(pairwise(self.budgets)):
            if len(self.told.get(low, ())) < expected:
                return None
            leaders = self.leaders(rung)
            for job in (trial.job for trial in leaders):
                if job.id not in self.asked.get(high, ()):
                    return Job(job.id, high, job.config, "promoted", job.bracket, low, job.teacher)
            expected = len(leaders)
        return None

    def resumable(self) -> list[str]:
        """The trials whose checkpoints may still be needed."""
        return [
            trial.job.key
            for rung, high in enumerate(self.budgets[1:])
            for trial in self.leaders(rung)
            if all(done.job.id != trial.job.id for done in self.told.get(high, ()))
        ]

    def finished(self) -> bool:
        running = sum(map(len, self.asked.values())) - sum(map(len, self.told.values()))
        return not running and self.entered >= self.size and self.promotion() is None
