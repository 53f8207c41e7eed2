"""Whole searches, in this process."""

import copy
import json
import random
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

import abas
from abas.adaptation.assumptions import Assumptions
from abas.ems import scores
from abas.oracle.labels import accuracies, graded
from tests.helpers import SHAPES, draw_domain, essence, resume, search, task_of


def space(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    return tmp_path / "space.yaml"


@pytest.mark.parametrize("layout", ["shuffled", "flat"])
def test_the_targets_folders_and_names_change_nothing(toy, finished, tmp_path, own_cache, layout):
    files = sorted(toy.target.rglob("*.png"))
    random.Random(0).shuffle(files)
    for number, file in enumerate(files):
        folder = tmp_path / "target" / ("" if layout == "flat" else f"{SHAPES[number % 3]}/deep")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"photo {number}.PNG")
    assert essence(search(toy, tmp_path / "run", target=tmp_path / "target")) == essence(finished)


def test_another_seed_gives_other_trials(toy, finished, tmp_path):
    assert essence(search(toy, tmp_path, seed=1))[0] != essence(finished)[0]


def test_a_search_has_source_only_promotes_and_keeps_only_what_can_win(finished):
    history = finished.history
    assert history.source_only.outcome.state == "scored"
    assert [t.job.previous for t in history.trials_of("") if t.job.previous] == [10]
    kept = {file.name for file in (finished.path / "weights").iterdir()}
    needed = {
        f"{t.job.key}.model.safetensors"
        for t in (history.winner, history.source_only, history.exits)
    }
    assert needed <= kept and len(kept) <= 4


def test_the_recorded_predictions_are_those_of_the_final_model(toy, finished):
    evaluated = abas.evaluate(finished.path, toy.target)["accuracy"]
    assert accuracies(finished, toy.target)[0] == pytest.approx(evaluated, abs=0.02)
    assert evaluated > 0.8


def test_a_finished_run_is_extended_after_being_moved(toy, finished, tmp_path, own_cache):
    moved = abas.status(shutil.copytree(finished.path, tmp_path / "moved")).run
    extended = resume(moved, trials=9)
    assert finished.history.trials.items() <= extended.history.trials.items()
    assert {trial.job.id for trial in extended.history.trials_of("")} == set(range(10))
    assert extended.history.exits.job.teacher == extended.winner.job.key
    with pytest.raises(abas.InputError, match="total"):
        resume(extended, trials=2)


@pytest.mark.parametrize("finetune", ["none", "last", "all"])
def test_training_the_exported_configuration_gives_the_same_model(toy, tmp_path, finetune):
    run = search(toy, tmp_path / "run", finetune=finetune, trials=2, steps=18, exit_trials=1)
    (best,) = abas.export(run.path, tmp_path / "model", "config")
    again = abas.train(toy.source, toy.target, tmp_path / "again", config=best)
    assert len(again.trials) == 1 and again.best.outcome.signals == run.winner.outcome.signals
    images = torch.rand(4, 3, 32, 32)
    assert torch.equal(abas.load(again.path)(images), abas.load(run.path)(images))


def test_classes_that_differ_by_mirroring_are_learnt(toy, tmp_path):
    source, target = (
        draw_domain(tmp_path / str(i), 30, i, bool(i), ("left", "right")) for i in range(2)
    )
    settings = {"backbone": "msdnet_small", "finetune": "all", "image_size": 16, "steps": 60}
    assert (
        accuracies(abas.train(source, target, tmp_path / "run", exits=1, **settings).run, target)[0]
        > 0.9
    )


@pytest.mark.parametrize("targets", [1, 5])
def test_tiny_overlapping_and_partly_broken_domains_train_with_notices(toy, tmp_path, targets):
    source = draw_domain(tmp_path / "source", 4, 0, shapes=("bar", "disc"))
    (target := tmp_path / "target").mkdir()
    for file in sorted(source.rglob("*.png"))[-targets:]:
        shutil.copy(file, target / f"{file.parent.name}{file.name}")
    for file in sorted((source / "bar").iterdir())[1:]:
        file.unlink()
    (target / "broken.jpg").touch()
    run = search(toy, tmp_path / "run", source, target)
    notices = "\n".join(run.plan.notices)
    assert all(
        words in notices
        for words in ("broken.jpg", "in the source too", f"only {targets} images", "bar")
    )
    assert "broken.jpg" in json.loads(run.images.read_text())["target"]["skipped"]
    assert len(abas.predict(run.path, target, budget=0.9)) == targets
    assert abas.report(run.path).exists()


def test_a_diverging_first_trial_never_wins(toy, tmp_path):
    text = "parameters: {lr: 0.03, weight: {range: [0.1, 1]}}\nstart: [{lr: 1e20}]"
    run = search(toy, tmp_path / "run", space=space(tmp_path, text), exits=1)
    assert run.history.trials["1-10"].outcome.state == "diverged" and run.winner.job.id != 1
    assert abas.status(run.path).trials[-1].outcome.state == "diverged"


def test_when_all_trials_diverge_the_run_fails_and_exports_nothing(toy, tmp_path):
    with pytest.raises(abas.RunError, match="every one diverged"):
        search(toy, tmp_path / "run", space=space(tmp_path, "parameters: {lr: [1e20, 1e21]}"))
    assert abas.status(tmp_path / "run").to_json()["state"] == "failed"
    with pytest.raises(abas.RunError, match="no model"):
        abas.export(tmp_path / "run", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_the_verdict_says_when_adapting_did_not_help(toy, tmp_path):
    run = search(toy, tmp_path, target=toy.source, exits=1, score="source_accuracy", steps=90)
    assert run.winner is run.history.source_only
    assert "did not help" in abas.status(tmp_path).verdict()[1]


def test_ensv_picks_from_the_whole_pool(toy, tmp_path):
    run = search(toy, tmp_path, score="ensv", exits=1)
    assert len(list((tmp_path / "weights").iterdir())) == len(run.history.trials)
    assert accuracies(run, toy.target)[0] > 0.8


def test_resume_refuses_changed_images_and_names_them(toy, tmp_path):
    target = shutil.copytree(toy.target, tmp_path / "target")
    run = search(toy, tmp_path / "run", target=target, trials=1, exits=1)
    Image.new("RGB", (9, 9)).save(target / "bar" / "0.png")
    (target / "box" / "1.png").unlink()
    with pytest.raises(
        abas.InputError, match=r"removed from the target: box/1.*changed in the target: bar/0"
    ):
        resume(run, trials=3)


def test_datasets_give_the_same_classes_and_a_dataframe(toy, tmp_path):
    target = [image for image, _ in ImageFolder(toy.target, PILToTensor())]
    summary = abas.search(ImageFolder(toy.source), target, tmp_path, **toy.settings | {"exits": 1})
    board = summary.leaderboard()
    assert board["score"].is_monotonic_decreasing and {
        "id",
        "config.method",
        "signals.entropy",
    } <= set(board)
    assert abas.load(tmp_path).classes == list(SHAPES)
    assert abas.evaluate(tmp_path, toy.target)["accuracy"] > 0.8
    with pytest.raises(abas.InputError, match="normalise"):
        abas.search(toy.source, [torch.randn(3, 8, 8)], tmp_path / "images" / "other")


def test_check_reports_and_estimates(toy):
    result = abas.check(toy.source, toy.source / "bar", **toy.settings)
    assert result["classes"] == dict.fromkeys(SHAPES, 20) and len(result["duplicates"]) == 20
    assert all(value > 0 for value in result["estimate"].values())


def test_a_calibrated_score_records_its_data_and_can_be_searched_with(toy, finished, tmp_path):
    fitted = abas.calibrate([(finished.path, toy.target)], tmp_path / "mine.json", ["paper"])
    assert tuple(fitted.weights) == scores.PAPER_SIGNALS and fitted == scores.load(
        str(tmp_path / "mine.json")
    )
    assert fitted.fitted_on["snapshots"] == len(graded(finished, toy.target))
    run = search(toy, tmp_path / "run", score=tmp_path / "mine.json", trials=1, exits=1)
    assert run.winner.outcome.score == fitted(run.winner.outcome.signals)
    with pytest.raises(abas.InputError, match="--all-signals"):
        abas.calibrate([(finished.path, toy.target)], tmp_path / "other.json", ["snd"])


def test_a_run_keeps_the_guides_constants_and_a_score_can_bring_its_own(toy, finished, tmp_path):
    constants = copy.deepcopy(finished.plan.score["guide"])
    assert Assumptions.of(constants) == Assumptions.of({})
    constants["even"]["sharpness"] = constants["uneven"]["sharpness"] = 5
    file = tmp_path / "mine.json"
    file.write_text(json.dumps(replace(scores.load("ems"), guide=constants).to_json()))
    runs = finished, search(toy, tmp_path / "run", score=file, trials=1, exits=1)
    assert len({run.history.source_only.outcome.signals["guide_belief"] for run in runs}) == 2
    file.write_text(json.dumps(replace(scores.load("ems"), guide={"even": {}}).to_json()))
    with pytest.raises(abas.InputError, match=r"mine\.json.*uneven"):
        search(toy, tmp_path / "other", score=file)


def test_an_image_in_both_domains_goes_through_the_backbone_once(toy, own_cache):
    task_of(SimpleNamespace(**vars(toy) | {"target": toy.source / "bar"}))
    packs = [load_file(file) for file in own_cache.glob("features/*/*.safetensors")]
    assert sum(len(pack["tap0"]) for pack in packs) == 60 + 2 * 20


def test_too_many_classes_are_refused_before_anything_is_decoded(toy, tmp_path, own_cache):
    image = next(toy.source.rglob("*.png"))
    (tmp_path / "many.txt").write_text("".join(f"{image} c{n}\n" for n in range(10_001)))
    with pytest.raises(abas.InputError, match="10,000 classes"):
        search(toy, tmp_path / "run", source=tmp_path / "many.txt")
    assert not (own_cache / "pixels").exists()


def test_a_target_that_looks_like_one_class_is_questioned_once_unless_that_is_known(toy, tmp_path):
    def questions(run):
        return [
            notice
            for notice in abas.status(run.path).to_json()["notices"]
            if "--shares even" in notice
        ]

    quick = {"target": toy.source / "box", "trials": 1, "exits": 1}
    (question,) = questions(resume(search(toy, tmp_path / "auto", **quick), trials=2))
    assert "looks like 'box'" in question
    known = search(toy, tmp_path / "known", **quick, shares="dominated")
    assert not questions(known)
    abas.export(known.path, tmp_path / "best", "config")
    assert "shares: dominated" in (tmp_path / "best" / "best.yaml").read_text()
