"""What a run has found so far, for people and for scripts."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abas.config import Config
from abas.records import Trial
from abas.runs.folder import Run

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Summary:
    run: Run

    @property
    def path(self) -> Path:
        return self.run.path

    @property
    def trials(self) -> list[Trial]:
        """One for each finished pair of configuration and budget, the best first."""
        return sorted(self.run.history.trials_of(""), key=lambda trial: trial.rank)

    @property
    def best(self) -> Trial | None:
        return self.run.history.winner

    def verdict(self) -> list[str]:
        """The winner, and whether adapting helped."""
        winner, baseline = self.best, self.run.history.source_only
        if winner is None:
            return ["No trial has given a model yet."]
        job, step, score = winner.job, winner.outcome.step, winner.outcome.score or 0
        described = Config.of(job.config).describe()
        lines = [f"Winner: trial {job.id} ({described}) at step {step}, score {score:.3f}."]
        failed = {t.outcome.state for t in self.trials if t.job.origin != "source-only"}
        if winner is baseline and "scored" not in failed:
            how = f"every one {' or '.join(sorted(failed))}" if failed else "none has ended"
            lines.append(f"No adapted trial can be compared with it: {how}.")
        elif winner is baseline:
            lines.append(
                "Adapting did not help: no adapted trial scored clearly above source only."
            )
        elif baseline and baseline.outcome.score is not None:
            gain = score - baseline.outcome.score
            helped = (
                "Adapting helped" if not Config.of(job.config).source_only else "No adaptation won"
            )
            lines.append(
                f"{helped}: source only scores {baseline.outcome.score:.3f} ({gain:+.3f})."
            )
        elif baseline:
            lines.append(f"There is no comparison: source only {baseline.outcome.state}.")
        return lines

    def to_json(self) -> dict[str, Any]:
        history = self.run.history
        taught = history.trials_of(self.best.job.key) if self.best else []
        return {
            "state": self.run.state(),
            "reason": history.reason,
            "elapsed": history.elapsed,
            "best": _row(self.best) if self.best else None,
            "trials": [_row(trial) for trial in self.trials],
            "best_exits": _row(history.exits) if history.exits else None,
            "exit_trials": [_row(trial) for trial in sorted(taught, key=lambda trial: trial.rank)],
            "notices": self.run.plan.notices,
        }

    def leaderboard(self) -> "pandas.DataFrame":
        """`trials` as a table, with a column for each signal and hyperparameter."""
        import pandas

        return pandas.json_normalize([_row(trial) for trial in self.trials])


def _row(trial: Trial) -> dict[str, Any]:
    job = trial.job
    return {
        "id": job.id,
        "budget": job.budget,
        **vars(trial.outcome),
        "origin": job.origin,
        "config": job.config,
    }
