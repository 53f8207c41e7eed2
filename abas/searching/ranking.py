"""Who leads, and whose model must be kept because it may yet win."""

from collections.abc import Callable

from abas.records import Trial

type Vote = Callable[[list[Trial]], list[float]]


class Ranking:
    def __init__(self, margin: float = 0.0, vote: Vote | None = None) -> None:
        """Source only wins unless it is beaten by `margin`. A `vote` replaces the scores."""
        self._margin, self._vote = margin, vote
        self._baseline: list[Trial] = []
        self._adapted: list[Trial] = []

    def add(self, trial: Trial) -> None:
        if trial.outcome.score is None:
            return
        if trial.job.origin == "source-only":
            self._baseline = [trial]
        else:
            ranked = sorted([*self._adapted, trial], key=lambda other: other.rank)
            self._adapted = ranked if self._vote else ranked[:1]

    def finalists(self) -> list[Trial]:
        return self._baseline + self._adapted

    def leader(self) -> Trial | None:
        finalists = self.finalists()
        if not finalists:
            return None
        scores = self._vote(finalists) if self._vote else [-trial.rank[0] for trial in finalists]
        if self._baseline:
            scores[0] += self._margin
        return finalists[scores.index(max(scores))]
