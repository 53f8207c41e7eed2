"""One job from start to end: train, take snapshots, keep the best, and hand back the files.

The files are `model` (the best snapshot), `snapshots` (the record of all), and, short of the
largest budget, `checkpoint`. Given back to a later job, they continue the trial exactly.
"""

import math
import time
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from abas import hardware
from abas.config import Config
from abas.ems import signals, snapshots
from abas.ems.scores import PAPER_SIGNALS, Score
from abas.ems.snapshots import LIKELIEST, Snapshot
from abas.models.catalogue import under, weights_of
from abas.records import Job, Outcome, Result, Signals
from abas.training import observe, task
from abas.training.feed import Feed
from abas.training.learner import Learner
from abas.training.loop import Loop

SURE = 0.75
"""The mean confidence from which too few classes are a collapse, and not just a slow start."""
SETTLED = 50
"""Before this step a new network's statistics lag behind its weights, which mimics a collapse."""
REMEMBERED = 3
"""How many earlier predictions the consistency signal looks back on."""


class StoppedError(Exception):
    """The trial is not worth continuing. The message is its state."""


def run(name: str, score: Score, job: Job, files: dict[str, bytes], seconds: float) -> Result:
    """Do `job` on the stored task `name`. After `seconds`, it ends with what it has."""
    started = time.monotonic()
    loop = loop_for(task.load(name), job)
    # Steps on cached features are so short that threads mostly wait, above all on a busy machine.
    threads = torch.get_num_threads() if loop.learner.backbone else 1
    try:
        with hardware.threads(threads):
            if job.teacher:
                result = _teach(loop, job, files, started + seconds)
            else:
                result = Training(loop, score, files).run(job.budget, started + seconds)
        if loop.step < job.budget:
            result = replace(result, cut_at=loop.step)
    except StoppedError as stop:
        result = Result(Outcome(str(stop), step=loop.step))
    return replace(result, outcome=replace(result.outcome, seconds=time.monotonic() - started))


def loop_for(task: task.Task, job: Job) -> Loop:
    config, teaching = Config.of(job.config), bool(job.teacher)
    exits = task.settings.exits if teaching or task.settings.trials_have_exits else 1
    learner = Learner(task, config, exits, teaching)
    return Loop(learner, Feed(task, config, learner.exits.places, teaching))


class Training:
    """A trial of the search proper, scored at its top exit."""

    def __init__(self, loop: Loop, score: Score, files: dict[str, bytes]) -> None:
        self.loop, self.score = loop, score
        self.task = loop.learner.task
        self.snapshots: list[Snapshot] = []
        self.earlier: list[Tensor] = []
        self.best: dict[str, Tensor] = {}
        if files:
            state = load(files["checkpoint"])
            loop.restore(state)
            self.earlier = list(state["earlier"])
            self.snapshots = snapshots.loads(files["snapshots"])
            self.best = load(files["model"])

    def run(self, budget: int, deadline: float) -> Result:
        settings, loop = self.task.settings, self.loop
        every = settings.snapshot_every
        if deadline < math.inf:  # keep time for the last snapshot, and for what goes with it
            shown = min(self.task.targets, settings.probe) + len(self.task.source_split[1])
            deadline -= 3 * shown * observe.seconds_per_image(loop)
        if not self.earlier:  # so that the first snapshot has something to be consistent with
            loop.train_to(min(every, budget) // 2, deadline)
            self.earlier.append(observe.on_probe(loop).logits.argmax(1))
        while loop.step < budget:
            loop.train_to(min((loop.step // every + 1) * every, budget), deadline)
            self._snapshot()
            if time.monotonic() > deadline:
                break
        if not self.snapshots:
            return Result(Outcome("collapsed", step=loop.step))
        files = {"snapshots": snapshots.dumps(self.snapshots)}
        if loop.step < settings.steps:
            files["checkpoint"] = save(loop.state() | {"earlier": torch.stack(self.earlier)})
        picked = max(self.snapshots, key=lambda snapshot: self.score(snapshot.signals))
        loop.learner.load_state_dict(self.best, strict=False)
        files["model"], exits = _with_exits(loop, self.best | observe.sample(loop))
        outcome = Outcome("scored", self.score(picked.signals), picked.signals | exits, picked.step)
        return Result(outcome, files)

    def _snapshot(self) -> None:
        loop, guide = self.loop, self.task.guide["label"]
        target = observe.on_probe(loop)
        if not (target.logits.isfinite().all() and target.features.abs().max() < 1e12):
            raise StoppedError("diverged")
        evidence = observe.evidence(loop, target, torch.stack(self.earlier))
        self.earlier = [*self.earlier, evidence.predicted][-REMEMBERED:]
        if evidence.p.amax(1).mean() > SURE and observe.collapsed(evidence.predicted, guide):
            if loop.step >= SETTLED and observe.collapsed(self.earlier[-2], guide):
                raise StoppedError("collapsed")
            return
        wanted = (
            signals.SIGNALS
            if self.task.settings.all_signals
            else (*PAPER_SIGNALS, *self.score.weights)
        )
        measured = signals.measure(evidence, dict.fromkeys(wanted))
        if not all(map(math.isfinite, measured.values())):
            raise StoppedError("diverged")
        if all(self.score(measured) > self.score(other.signals) for other in self.snapshots):
            weights = weights_of(loop.learner)
            self.best = {key: x for key, x in weights.items() if not key.startswith("branches.")}
        likeliest = evidence.p.topk(min(LIKELIEST, evidence.classes))
        self.snapshots.append(
            Snapshot(loop.step, measured, likeliest[1].numpy(), likeliest[0].numpy())
        )


def _teach(loop: Loop, job: Job, files: dict[str, bytes], deadline: float) -> Result:
    """Train the early exits alone. Their score is how well they keep up with the top one."""
    if "checkpoint" in files:
        loop.restore(load(files["checkpoint"]))
    else:
        loop.learner.exits.top.load_state_dict(under("exits.top.", load(files["teacher"])))
    loop.train_to(job.budget, deadline)
    model, measured = _with_exits(loop, weights_of(loop.learner))
    kept = {"model": model}
    if loop.step < loop.learner.task.settings.steps:
        kept["checkpoint"] = save(loop.state())
    return Result(Outcome("scored", measured["exit_agreement"], measured, loop.step), kept)


def _with_exits(loop: Loop, weights: dict[str, Tensor]) -> tuple[bytes, Signals]:
    """The model's file, which also holds what thresholds are set from, and its exits' signals."""
    held = observe.held_out(loop)
    if not np.isfinite(held.certainty).all():
        raise StoppedError("diverged")
    measured = {"exit_agreement": round(held.score(), 6)} if loop.learner.exits.early else {}
    return save(weights | held.tensors()), measured
