"""What happens to a run when its master, its disk or its files fail."""

import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import abas
from abas.ems import snapshots
from abas.progress import Progress
from abas.runs.folder import Run, owning
from abas.training import loop, trial
from tests import helpers
from tests.helpers import ABAS, alive, essence, flags, history, resume, search, until

ONE_THREAD = {"OMP_NUM_THREADS": "1"}


class After(Progress):
    """Does something once `trials` trials have ended."""

    def __init__(self, trials, action):
        self.left, self.action = trials, action

    def update(self, stage, *_):
        self.left -= stage.startswith("Searching")
        if self.left == 0:
            self.action()


def interrupted(toy, out, trials):
    with pytest.raises(KeyboardInterrupt):
        search(toy, out, progress=After(trials, lambda: signal.raise_signal(signal.SIGINT)))
    return Run(out)


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[-5] ^= 0xFF
    file.write_bytes(data)


def test_a_master_that_is_killed_again_and_again_ends_with_the_same_search(toy, finished, tmp_path):
    arguments = ["search", *flags(toy, tmp_path)]
    for jobs in (2, 5, 7):
        with subprocess.Popen([*ABAS, *arguments], env=os.environ | ONE_THREAD) as master:
            until(lambda jobs=jobs: len(history(tmp_path).jobs) >= jobs, master)
            master.kill()
        assert Run(tmp_path).state() == "stopped"
        arguments = ["resume", str(tmp_path)]
    assert essence(resume(Run(tmp_path))) == essence(finished)
    assert (tmp_path / "journal.jsonl").read_text().count('"tell"') == len(finished.history.trials)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_usable_model_and_no_process(toy, tmp_path, sent):
    command = [*ABAS, "search", *flags(toy, tmp_path, workers=1, trials=1000)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as master:
        until(lambda: history(tmp_path).winner, master)
        family = psutil.Process(master.pid).children(recursive=True)
        (os.killpg if sent == signal.SIGINT else os.kill)(master.pid, sent)  # Ctrl-C hits the group
        assert b"Traceback" not in master.communicate(timeout=60)[1]
    assert master.returncode == 130 and len(family) > 2
    until(lambda: not alive(family), patience=20)
    assert Run(tmp_path).state() == "stopped" and len(abas.predict(tmp_path, toy.target)) == 60


def test_a_full_disk_loses_nothing_that_was_recorded(toy, finished, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = After(2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1])))
    try:
        with pytest.raises(OSError, match="too large"):
            search(toy, tmp_path, progress=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(history(tmp_path).trials) == 2
    assert essence(resume(Run(tmp_path))) == essence(finished)


def test_a_torn_journal_and_damaged_checkpoints_and_cache_are_rebuilt(
    toy, finished, tmp_path, own_cache
):
    run = interrupted(toy, tmp_path / "run", 3)
    with run.journal.path.open("ab") as journal:
        journal.write(b'{"event": "tell", "key": "3-')
    (checkpoint,) = run.path.glob("weights/*.checkpoint.*")
    cached = list(own_cache.rglob("*.safetensors"))
    for file in (checkpoint, *cached):
        flip_a_byte(file)
    next(own_cache.glob("pixels/*/*")).write_bytes(b"cut")
    assert essence(resume(Run(run.path))) == essence(finished)


def test_a_damaged_backbone_is_restored_and_a_damaged_model_is_named(finished, tmp_path):
    run = Run(shutil.copytree(finished.path, tmp_path / "run"))
    flip_a_byte(run.backbone)
    with pytest.raises(abas.InputError, match="abas resume"):
        abas.load(run.path)
    assert abas.load(resume(run).path).classes
    flip_a_byte(run.path / "weights" / f"{run.winner.job.key}.model.safetensors")
    with pytest.raises(abas.RunError, match=r"damaged.*abas train"):
        abas.load(run.path)


def test_a_second_master_is_refused(finished):
    with owning(finished.path):
        assert "already running" in helpers.abas("resume", finished.path, status=2).stderr


def test_two_searches_that_share_a_cold_cache_are_both_right(toy, finished, tmp_path, own_cache):
    outs = [tmp_path / "a", tmp_path / "b"]
    with ThreadPoolExecutor() as threads:
        list(
            threads.map(
                lambda out: helpers.abas("search", *flags(toy, out), env=os.environ | ONE_THREAD),
                outs,
            )
        )
    assert essence(Run(outs[0])) == essence(Run(outs[1])) == essence(finished)


def failing(monkeypatch, which):
    run = trial.run

    def maybe(name, score, job, *rest):
        if which(job):
            raise MemoryError("no room")
        return run(name, score, job, *rest)

    monkeypatch.setattr(trial, "run", maybe)


def test_a_configuration_that_crashes_is_recorded_and_the_search_goes_on(
    toy, tmp_path, monkeypatch
):
    failing(monkeypatch, lambda job: job.id in (1, 4))
    run = search(toy, tmp_path, exits=1)
    crashed = {
        t.job.id: t.outcome.error
        for t in run.history.trials.values()
        if t.outcome.state == "crashed"
    }
    assert crashed == dict.fromkeys((1, 4), "MemoryError: no room") and run.state() == "finished"


def test_when_every_trial_fails_alike_the_search_stops_and_can_go_on_later(
    toy, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        failing(patch, lambda job: True)
        with pytest.raises(abas.RunError, match="same way: MemoryError: no room"):
            search(toy, tmp_path, trials=500, exits=1)
    assert len(history(tmp_path).jobs) == 4
    assert {t.outcome.state for t in resume(Run(tmp_path), trials=4).history.trials.values()} == {
        "scored"
    }


def test_a_time_limit_ends_endless_work_with_a_whole_model(toy, tmp_path):
    run = search(toy, tmp_path, trials=10**4, steps=10**6, exit_steps=10**6, time_limit="14s")
    assert (run.state(), run.history.reason) == ("stopped", "time limit")
    assert len(abas.load(tmp_path).costs) == 3


@pytest.fixture
def steps(monkeypatch):
    """The training steps made so far. To a trial, each takes a minute."""
    made = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 60 * len(made))
    monkeypatch.setattr(loop, "pulse", SimpleNamespace(beat=lambda: made.append(1)))
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(trial, "time", clock)
    return made


def last_predictions(run, key):
    return snapshots.loads(run.read(key, "snapshots"))[-1].probabilities.tolist()


def test_trials_that_a_time_limit_cut_short_go_on_from_where_they_were(toy, tmp_path, steps):
    settings = {"trials": 1, "steps": 30, "exits": 1}
    whole = search(toy, tmp_path / "whole", **settings)
    steps.clear()

    run = search(toy, tmp_path / "cut", **settings, time_limit="750s")
    assert (run.state(), run.winner.job.budget) == ("stopped", 13)
    assert len(abas.predict(run.path, toy.target)) == 60
    run = resume(run, time_limit="750s")
    assert "none has ended" in abas.status(run.path).verdict()[1]
    for _ in range(3):
        run = resume(run, time_limit="750s")

    assert (run.state(), len(steps)) == ("finished", 60)
    assert list(run.history.trials) == ["0-13", "0-26", "0-30", "1-13", "1-26", "1-30"]
    assert run.history.source_only.job.budget == run.winner.job.budget == 30
    for key in whole.history.trials:
        assert last_predictions(run, key) == last_predictions(whole, key)
    assert not list(run.path.glob("weights/*checkpoint*"))


def test_a_search_that_time_limits_interrupt_does_every_job_once(toy, finished, tmp_path, steps):
    run = search(toy, tmp_path, time_limit="750s")
    assert run.history.exits.job.is_part and abas.report(tmp_path).exists()
    run = resume(resume(run, time_limit="750s"))

    def configurations(run):
        return {t.job.id for t in run.history.trials_of("") if not t.job.is_part}

    assert configurations(run) == configurations(finished)
    assert run.state() == "finished" and not run.winner.job.is_part
    assert (tmp_path / "journal.jsonl").read_text().count('"tell"') == len(run.history.trials)
