"""The two searches of a run: the branch, then the early exits that the winner teaches."""

import math
import time
from dataclasses import dataclass, replace
from functools import cache as memoised
from functools import partial

from abas import cache
from abas.adaptation.assumptions import Assumptions
from abas.config import Config
from abas.deploy.stored import winner_backbone
from abas.ems import snapshots
from abas.ems.scores import Score
from abas.errors import RunError
from abas.models import catalogue
from abas.models.backbone import Layout
from abas.progress import Progress
from abas.records import Job, Order, Pool, Trial
from abas.runs.folder import Plan, Run, write_plan
from abas.searching.bohb import Bohb
from abas.searching.brackets import ETA, rungs
from abas.searching.master import Master
from abas.searching.ranking import Ranking, Vote
from abas.searching.sampler import Sampler
from abas.searching.space import Space
from abas.settings import seconds
from abas.training import trial as trials
from abas.training.task import Task
from abas.workflow.inputs import Inputs
from abas.workflow.prepare import OutOfTimeError, Preparation

CLOSING_SECONDS = 10
"""Kept back from a time limit, for the last trials, the workers' shutdown and the report."""
EXITS_SHARE = 0.25
"""The part of the remaining time that is kept for the early exits."""


def branch_search(plan: Plan) -> Bohb:
    settings = plan.settings
    sampler = Sampler(Space(**plan.space), settings.seed, model=settings.sampler == "bohb")
    return Bohb(sampler, rungs(settings.min_steps, settings.steps), settings.trials, plan.baseline)


def exit_search(plan: Plan, teacher: Job | None) -> Bohb:
    settings = plan.settings
    budgets = rungs(max(settings.exit_steps // ETA, 1), settings.exit_steps)
    sampler = Sampler(Space(**plan.exit_space), settings.seed)
    return Bohb(sampler, budgets, settings.exit_trials, teacher=teacher)


@dataclass
class Stages:
    run: Run
    inputs: Inputs
    weights: str
    pool: Pool
    on_gpu: bool
    progress: Progress
    started: float

    def __post_init__(self) -> None:
        self.settings, self.score = self.run.plan.settings, Score(**self.run.plan.score)
        limit = seconds(self.settings.time_limit) if self.settings.time_limit else math.inf
        self.deadline = self.started + limit - min(CLOSING_SECONDS, limit / 4)
        advance = partial(self.progress.update, "Running the backbone")
        source, target, layout = (
            self.inputs.source,
            self.inputs.target,
            Layout(**self.run.plan.layout),
        )
        self.preparation = Preparation(
            source, target, layout, self.pool, self.on_gpu, advance, self.deadline
        )

    def search(self) -> bool:
        """Returns whether everything was done within the time limit."""
        teaches = self.settings.teaches_exits
        try:
            pretrained, assumed = self.run.plan.pretrained, Assumptions.of(self.score.guide)
            task = self.preparation.task(self.settings, self.weights, pretrained, assumed)
            self._question_a_majority(task)
            left = self.deadline - time.monotonic()
            finished = self._branches(task, time.monotonic() + left * (1 - EXITS_SHARE * teaches))
            winner = self.run.history.winner
            if winner is None and finished:
                states = sorted({t.outcome.state for t in self.run.history.trials.values()})
                raise RunError(f"no trial gave a model: every one {' or '.join(states)}")
            if winner and teaches:
                finished &= self._exits(task, winner)
        except OutOfTimeError:
            return False
        return finished

    def _question_a_majority(self, task: Task) -> None:
        """A large shift can push a whole target into one class. Only the user can tell."""
        plan, (count, label) = self.run.plan, task.guide["label"].bincount().max(0)
        share = int(count) / task.targets
        notice = (
            f"{share:.0%} of the target looks like '{plan.classes[label]}'. If it is not, the "
            "shift has misled abas: search again with --shares even, or a stronger backbone"
        )
        surprising = self.settings.shares == "auto" and share > max(0.5, 1.8 / task.classes)
        if surprising and notice not in plan.notices:
            self.progress.say(notice)
            self.run.plan = replace(plan, notices=[*plan.notices, notice])
            write_plan(self.run.path, self.run.plan)

    def _branches(self, task: Task, deadline: float) -> bool:
        bohb = branch_search(self.run.plan)
        ranking = Ranking(self.score.margin, self._vote(task) if self.score.vote else None)
        return self._master("Searching branches", task, bohb, ranking, {}, "").search(
            deadline, self.deadline
        )

    def _exits(self, task: Task, winner: Trial) -> bool:
        steps = self.settings.exit_steps
        settings = replace(self.settings, finetune="none", steps=steps, min_steps=1, horizon=steps)
        weights, tables = self.weights, task.tables
        if self.settings.finetune != "none":  # the winner's backbone is the frozen one now
            weights = cache.put("weights", catalogue.serialise(winner_backbone(self.run)))
            tables = self.preparation.features(settings, weights, pretrained=True)
        task = replace(task, settings=settings, weights=weights, tables=tables)
        bohb = exit_search(self.run.plan, winner.job)
        teacher = {"teacher": self.run.read(winner.job.key, "model")}
        master = self._master("Searching exits", task, bohb, Ranking(), teacher, winner.job.key)
        return master.search(self.deadline, self.deadline)

    def _master(
        self,
        stage: str,
        task: Task,
        bohb: Bohb,
        ranking: Ranking,
        shared: dict[str, bytes],
        teacher: str,
    ) -> Master:
        name = task.store()
        needs = [name, *task.needs]

        def order(job: Job, files: dict[str, bytes], allowed: float) -> Order:
            work = partial(trials.run, name, self.score, job, files or shared, allowed)
            return Order(job.key, work, needs)

        def notify(trial: Trial) -> None:
            if trial.outcome.error:
                self.progress.say(f"Trial {trial.job.key} crashed: {trial.outcome.error}")
            best = ranking.leader()
            detail = ""
            if best:
                about = "" if teacher else f" ({Config.of(best.job.config).describe()})"
                detail = f"best score {best.outcome.score:.3f}, trial {best.job.id}{about}"
            self.progress.update(stage, bohb.done_steps, bohb.planned_steps, detail)

        return Master(self.run, bohb, ranking, self.pool, order, teacher, notify)

    def _vote(self, task: Task) -> Vote:
        vote = snapshots.Vote(min(task.targets, self.settings.probe), task.classes)

        @memoised
        def ballot(key: str) -> snapshots.Snapshot:
            step = self.run.history.trials[key].outcome.step
            picked = snapshots.at(self.run.read(key, "snapshots"), step)
            vote.add(picked)
            return picked

        return lambda finalists: vote.agreements([ballot(trial.job.key) for trial in finalists])
