"""BOHB as ask and tell. Brackets overlap, so a free worker never waits for a rung to end."""

from itertools import count

from abas.records import Job, Trial
from abas.searching.brackets import Bracket
from abas.searching.sampler import Sampler
from abas.searching.space import Values


class Bohb:
    def __init__(
        self,
        sampler: Sampler,
        budgets: list[int],
        trials: int,
        baseline: Values | None = None,
        teacher: Job | None = None,
    ) -> None:
        """Try `trials` configurations, after `baseline`, each on top of `teacher`'s if given."""
        self._sampler, self._teacher, self._baseline = sampler, teacher, baseline
        self._trials = trials if sampler.varies else min(trials, max(len(sampler.space.start), 1))
        self._budgets = budgets if self._trials > 1 else budgets[-1:]
        self._open: dict[int, Bracket] = {}
        self._newest, self._proposed = -1, 0
        self._unfinished: dict[str, Job] = {}
        self.planned_steps = self._plan() + (budgets[-1] if baseline is not None else 0)
        self.done_steps = 0

    def ask(self) -> Job | None:
        """The next job, or None if there is none until a running one ends."""
        if self._unfinished:
            return self._unfinished.pop(next(iter(self._unfinished)))
        job = self._next()
        if job:
            self._asked(job)
        return job

    def tell(self, trial: Trial) -> None:
        job = trial.job
        self._unfinished.pop(job.key, None)
        self.done_steps += job.budget - job.previous
        if job.bracket in self._open:
            self._sampler.observe(job.id, job.config, job.budget, trial.outcome.score)
            self._open[job.bracket].told.setdefault(job.budget, []).append(trial)

    def restore(self, job: Job) -> None:
        """Take over a job from the journal. Unless it is then told, `ask` hands it out again."""
        self._asked(job)
        self._unfinished[job.key] = job

    def resumable(self) -> set[str]:
        return {key for bracket in self._open.values() for key in bracket.resumable()}

    def _next(self) -> Job | None:
        if self._baseline is not None:
            return Job(0, self._budgets[-1], self._baseline, "source-only")
        for index, bracket in list(self._open.items()):
            if self._proposed >= self._trials:
                bracket.close()
            if job := bracket.promotion():
                return job
            if bracket.finished():
                del self._open[index]
        if self._proposed >= self._trials:
            return None
        newest = self._open.get(self._newest)
        index = self._newest if newest and newest.entered < newest.size else self._newest + 1
        config, origin = self._sampler.propose(self._proposed)
        budget = Bracket.number(index, self._budgets).budgets[0]
        if self._teacher:
            config = self._teacher.config | config
        teacher = self._teacher.key if self._teacher else ""
        return Job(self._proposed + 1, budget, config, origin, index, teacher=teacher)

    def _asked(self, job: Job) -> None:
        if job.origin == "source-only":
            self._baseline = None
            return
        if job.bracket > self._newest:
            if self._newest in self._open:
                self._open[self._newest].close()
            self._newest = job.bracket
            self._open[job.bracket] = Bracket.number(job.bracket, self._budgets)
        bracket = self._open[job.bracket]
        if job.previous:
            bracket.close()
        bracket.asked.setdefault(job.budget, {})[job.id] = job
        self._proposed = max(self._proposed, job.id)

    def _plan(self) -> int:
        steps, left = 0, self._trials
        for index in count():
            if not left:
                break
            bracket = Bracket.number(index, self._budgets)
            bracket.size = min(bracket.size, left)
            steps, left = steps + bracket.planned_steps(), left - bracket.size
        return steps
