import signal
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abas import InputError
from abas.records import Job, Outcome, Trial
from abas.runs.journal import Journal
from abas.searching import space
from abas.searching.bohb import Bohb
from abas.searching.brackets import rungs
from abas.searching.density import Density
from abas.searching.ranking import Ranking
from abas.searching.sampler import Sampler
from abas.searching.space import Space
from abas.settings import PRESETS

BOWL = Space({name: {"range": [0, 1], "log": False} for name in ("centre", "dropout")})


def bowl(job):
    return Trial(
        job, Outcome("scored", -abs(job.config["centre"] - 0.7) - abs(job.config["dropout"] - 0.2))
    )


def drain(bohb, objective=bowl):
    trials = []
    while job := bohb.ask():
        trials.append(objective(job))
        bohb.tell(trials[-1])
    return trials


def test_rungs():
    assert [rungs(1, 243), rungs(2000, 6000), rungs(100, 450), rungs(7, 7)] == [
        [1, 3, 9, 27, 81, 243],
        [2000, 6000],
        [100, 450],
        [7],
    ]


def test_the_paper_preset_runs_the_papers_brackets():
    paper = PRESETS["paper"]
    sampler = Sampler(space.load(paper["space"], True)[0].fixing(paper["method"]), 0, model=False)
    bohb = Bohb(sampler, rungs(paper["min_steps"], paper["steps"]), paper["trials"])
    jobs = [
        t.job for t in drain(bohb, lambda job: Trial(job, Outcome("scored", job.config["weight"])))
    ]
    assert (len({j.id for j in jobs}), len({j.bracket for j in jobs})) == (60, 24)
    assert sum(job.budget for job in jobs) == 288_000
    assert bohb.planned_steps == bohb.done_steps == 288_000 - 12 * 2000  # promoted trials go on


def test_the_model_finds_better_configurations_than_chance():
    modelled, random = (drain(Bohb(Sampler(BOWL, 0, model), [1], 60)) for model in (True, False))
    origins = Counter(trial.job.origin for trial in modelled)
    assert origins["model"] > 30
    means = [np.mean([t.outcome.score for t in trials[30:]]) for trials in (modelled, random)]
    assert means[0] > means[1] / 2


def test_the_model_copes_with_the_default_spaces_conditions():
    sampler = Sampler(space.load("default", False)[0], 0)
    trials = drain(
        Bohb(sampler, [1], 50), lambda job: Trial(job, Outcome("scored", job.config["mcc"]))
    )
    origins = Counter(trial.job.origin for trial in trials)
    assert origins["model"] > 5


def test_candidates_are_rated_by_hpbandsters_own_density():
    varying = Space(BOWL.parameters | {"head": {"choices": ["plain", "linear", "relu"]}}).varying()
    varying.seed(0)
    vectors = np.array([config.get_array() for config in varying.sample_configuration(80)])
    density = Density(varying, [(vector[:2].sum(), vector) for vector in vectors], 0)
    for kde in (density.good, density.bad):
        offsets = density.log_density(kde, vectors[:20]) - np.log(kde.pdf(vectors[:20]))
        assert np.ptp(offsets) < 1e-6


@given(st.integers(1, 30), st.integers(1, 8), st.randoms(use_true_random=False))
def test_any_order_of_results_and_any_restart_does_each_job_once(count, workers, random):
    def fresh():
        return Bohb(Sampler(BOWL, 0, model=False), [1, 3, 9], count, {"centre": 0, "dropout": 0})

    bohb, asked, running, told = fresh(), {}, [], {}
    while True:
        while len(running) < workers and (job := bohb.ask()):
            running.append(asked.setdefault(job.key, job))
        if not running:
            break
        job = running.pop(random.randrange(len(running)))
        assert job.key not in told
        assert not job.previous or told[job.key_at(job.previous)].outcome.state == "scored"
        assert not job.previous or job.key_at(job.previous) in bohb.resumable()
        told[job.key] = bowl(job) if random.random() < 0.8 else Trial(job, Outcome("diverged"))
        bohb.tell(told[job.key])
        if random.random() < 0.1:
            bohb, running = fresh(), []
            for job in asked.values():
                bohb.restore(job)
            for trial in told.values():
                bohb.tell(trial)
    assert asked.keys() == told.keys() and {job.id for job in asked.values()} == set(
        range(count + 1)
    )
    assert not bohb.resumable()


def test_no_worker_waits_for_a_rung():
    bohb = Bohb(Sampler(BOWL, 0), [1, 3, 9], 100)
    assert all(bohb.ask() for _ in range(100))


@pytest.mark.parametrize(("score", "winner"), [(None, 0), (0.505, 0), (0.52, 1)])
def test_source_only_wins_unless_clearly_beaten(score, winner):
    ranking = Ranking(margin=0.01)
    ranking.add(Trial(Job(1, 9, {}, "random"), Outcome("scored" if score else "collapsed", score)))
    ranking.add(Trial(Job(0, 9, {}, "source-only"), Outcome("scored", 0.5)))
    assert ranking.leader().job.id == winner


@given(st.lists(st.tuples(st.text(), st.floats(-9, 9)), min_size=1, max_size=4), st.floats(0, 1))
def test_a_journal_cut_anywhere_keeps_its_whole_lines_and_goes_on(results, share):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.jsonl")
        journal = Journal(path)
        trials = [
            Trial(Job(i, 1, {}, "random"), Outcome("scored", score, error=text))
            for i, (text, score) in enumerate(results)
        ]
        for trial in trials:
            journal.ask(trial.job)
            journal.tell(trial, {})
        kept = path.read_bytes()[: round(share * path.stat().st_size)]
        path.write_bytes(kept)
        Journal(path).state("finished")
        history = Journal(path).history
        assert list(history.trials.values()) == trials[: kept.count(b"\n") // 2]
        assert history.state == "finished"


def test_a_damaged_line_in_the_middle_is_named_and_left_alone(tmp_path):
    journal = Journal(tmp_path / "journal.jsonl")
    for state in ("running", "stopped", "running"):
        journal.state(state)
    damaged = journal.path.read_bytes().replace(b'"stopped"', b"\0\0")
    journal.path.write_bytes(damaged)
    with pytest.raises(InputError, match="line 2"):
        Journal(journal.path)
    assert journal.path.read_bytes() == damaged


def test_a_line_whose_append_was_interrupted_is_kept(tmp_path, monkeypatch):
    journal, job = Journal(tmp_path / "journal.jsonl"), Job(1, 10, {}, "random")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGINT))
        journal.ask(job)
    journal.state("stopped", "interrupted")
    assert Journal(journal.path).history == journal.history
    assert list(journal.history.jobs.values()) == [job]
