import math
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load

from abas import cache
from abas.config import METHODS
from abas.ems import scores, snapshots
from abas.models import catalogue
from abas.records import Job
from abas.training import observe, trial
from abas.training.feed import Inputs
from abas.training.loop import decay, reversal_strength
from tests.helpers import task_of

EVERYTHING = {"mcc": 1, "self_training": 0.1, "neighbours": 0.5, "centre": 1, "reweight": 0.5}
EVERYTHING |= {"width": 32, "bottleneck": 32, "exit_width": 16, "mu": 1}


def run(task, config, budget, files=None):
    return trial.run(
        task.store(), scores.load("ems"), Job(1, budget, config, "start"), files or {}, math.inf
    )


def logits_after(loop, steps):
    loop.train_to(steps)
    return observe.on_probe(loop).logits


@pytest.mark.parametrize(
    ("finetune", "method"),
    [*(("none", method) for method in METHODS), ("last", "cdan"), ("all", "mdd")],
)
def test_ten_and_twenty_steps_equal_thirty(toy, finetune, method):
    task, _ = task_of(toy, finetune=finetune, exit_trials=0, steps=40, snapshot_every=10)
    config = EVERYTHING | {"method": method, "norm": "batch", "bottleneck": 400}
    straight = run(task, config, 30)
    continued = run(task, config, 30, run(task, config, 10).files)
    assert straight.outcome.state == "scored"
    assert replace(continued.outcome, seconds=0) == replace(straight.outcome, seconds=0)
    assert continued.files == straight.files


def test_cached_and_live_frozen_features_train_alike(toy):
    task, inputs = task_of(toy, precision="fp32")
    job = Job(1, 30, EVERYTHING | {"lr": 0.003}, "start")
    cached, live = trial.loop_for(task, job), trial.loop_for(task, job)
    backbone = catalogue.restore("test_resnet", 32, cache.path(task.weights), "mixed").eval()
    tables = {name: domain.pixels.table(domain.ids) for name, domain in vars(inputs).items()}
    pixels = replace(task, tables=tables)

    @torch.no_grad()
    def from_pixels(domain, rows, *_):
        images = task.views.plain(pixels.column(domain, "pixels")[rows])
        return Inputs(backbone([images], [task.layout.top]), [])

    live.feed.inputs = from_pixels
    torch.testing.assert_close(logits_after(cached, 30), logits_after(live, 30), atol=0.05, rtol=0)


def test_a_last_stage_that_does_not_move_trains_like_a_frozen_one(toy):
    job = Job(1, 30, EVERYTHING | {"backbone_rate": 0, "lr": 0.003}, "start")
    tasks = (
        task_of(toy, **toy.vit, finetune=mode, exits=1, precision="fp32")[0]
        for mode in ("none", "last")
    )
    torch.testing.assert_close(
        *(logits_after(trial.loop_for(t, job), 30) for t in tasks), atol=0.05, rtol=0
    )


@pytest.mark.parametrize(("finetune", "moved"), [("last", {3}), ("all", {0, 1, 2, 3})])
def test_finetune_trains_the_blocks_that_it_names(toy, finetune, moved):
    task, _ = task_of(toy, finetune=finetune, steps=4)
    before, after = (
        load(cache.path(task.weights).read_bytes()),
        load(run(task, {}, 4).files["model"]),
    )
    trained = catalogue.under("backbone.", after)
    assert {
        int(k.split(".")[1]) for k, x in trained.items() if not torch.equal(x, before[k])
    } == moved


def test_source_only_never_looks_at_the_target(toy):
    task, _ = task_of(toy)
    feed = trial.loop_for(task, Job(0, 30, {"method": "none"}, "source-only")).feed
    assert len(feed.batch(0).inputs.taps[0]) == task.settings.batch


def test_early_exits_never_train_on_the_held_out_images(toy):
    task, _ = task_of(toy, exit_trials=0)
    feed, seen = trial.loop_for(task, Job(1, 30, EVERYTHING, "start")).feed, set()
    feed.inputs = lambda domain, rows, *_: (
        seen.update(rows if domain == "target" else ()) or Inputs([], [])
    )
    for step in range(100):
        feed.batch(step)
    assert seen == set(task.target_split[0]) and len(task.target_split[1]) == 12


@pytest.mark.parametrize("method", ["dann", "cdan", "mdd"])
def test_equation_one_puts_a_branch_on_every_exit(toy, method):
    task, _ = task_of(toy, exit_trials=0)
    loop = trial.loop_for(
        task, Job(1, 30, EVERYTHING | {"method": method, "every_exit": True}, "start")
    )
    loop.learner.loss(loop.feed.batch(0), 1).backward()
    assert [b.network[0].weight.grad.abs().sum() > 0 for b in loop.learner.branches] == [True] * 3


def test_a_diverging_trial_stops_early_with_no_model(toy):
    result = run(task_of(toy, steps=300, snapshot_every=10)[0], {"lr": 1e20}, 300)
    assert (result.outcome.state, result.outcome.score, result.files) == ("diverged", None, {})
    assert result.outcome.step == 10


def test_a_trial_that_predicts_one_class_is_collapsed(toy):
    config = {"neighbours": 1000, "method": "none", "head": "plain", "lr": 0.001}
    outcome = run(task_of(toy, steps=300, snapshot_every=20, horizon=1)[0], config, 300).outcome
    assert (outcome.state, outcome.score) == ("collapsed", None) and outcome.step < 300


def test_a_trial_that_only_starts_on_one_class_goes_on(toy, monkeypatch):
    on_probe = observe.on_probe

    def unsettled(loop):
        output = on_probe(loop)
        output.logits[:, 0] += 100 * (loop.step <= 30)
        return output

    monkeypatch.setattr(observe, "on_probe", unsettled)
    result = run(task_of(toy, steps=60, snapshot_every=10)[0], EVERYTHING, 60)
    assert [s.step for s in snapshots.loads(result.files["snapshots"])] == [40, 50, 60]


def test_one_class_is_no_collapse_on_a_target_of_one_class():
    one, mixed = torch.zeros(90, dtype=torch.long), torch.arange(90) % 3
    assert observe.collapsed(one, mixed) and not observe.collapsed(one, one)
    assert observe.collapsed(mixed, torch.arange(90) % 10) and not observe.collapsed(mixed, mixed)


def test_the_score_picks_the_snapshot(toy):
    result = run(task_of(toy)[0], EVERYTHING, 30)
    taken = {
        s.step: scores.load("ems")(s.signals) for s in snapshots.loads(result.files["snapshots"])
    }
    assert len(taken) == 6 and taken[result.outcome.step] == result.outcome.score == max(
        taken.values()
    )
    assert set(scores.PAPER_SIGNALS) <= result.outcome.signals.keys()


def test_the_schedules_are_the_papers():
    assert decay(3000 / 10000) == pytest.approx((1 + 0.001 * 3000) ** -0.75)
    assert reversal_strength(3000 / 10000) == pytest.approx(math.tanh(1.5))
