"""What releases stored. They wrote the archives, whose outputs are the expected ones here."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch

import abas
from abas.adaptation.assumptions import Assumptions
from abas.adaptation.guide import Domains, Guide
from abas.workflow.request import Request
from tests.helpers import blobs


@pytest.fixture(params=["format1", "format2"])
def stored(tmp_path, request):
    archive = Path(__file__).with_name("stored") / f"{request.param}.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    return tmp_path


def predictions(stored):
    return list(csv.DictReader((stored / "predictions.csv").read_text().splitlines()))


@pytest.mark.parametrize("model", ["run", "export"])
def test_a_model_predicts_as_it_did(stored, model):
    expected = predictions(stored)
    found = abas.predict(stored / model, stored / "run/images/target", exit=2, precision="fp32")
    assert [(p.path, p.label) for p in found] == [(row["path"], row["label"]) for row in expected]
    confidences = [float(row["confidence"]) for row in expected]
    assert [p.confidence for p in found] == pytest.approx(confidences, abs=2e-3)


@pytest.mark.parametrize(
    ("stored", "pooling"), [("format1-resnet", "mean"), ("format2", "mixed")], indirect=["stored"]
)
def test_a_resnet_keeps_its_pooling(stored, pooling):
    run, images = stored / "run", stored / "run/images"
    doubts = [1 - float(row["confidence"]) for row in predictions(stored)]
    for model in (run, stored / "export"):
        found = abas.predict(model, images / "target", precision="fp32")
        assert [1 - p.confidence for p in found] == pytest.approx(doubts, rel=0.02)
    abas.resume(run, trials=2)
    abas.export(run, stored / "again")
    assert abas.load(stored / "again").blueprint.pooling == pooling
    assert Request.of(stored / "export/best.yaml", {}).settings.pooling == pooling


@pytest.mark.parametrize("stored", ["format2"], indirect=True)
def test_an_export_that_has_lost_its_pooling_is_not_taken_for_an_older_one(stored):
    card = stored / "export/model.json"
    card.write_text(card.read_text().replace('"pooling": "mixed",', ""))
    with pytest.raises(abas.InputError, match="lacks 'pooling'"):
        abas.load(card.parent)


def test_a_run_shows_what_it_did_and_can_be_extended(stored):
    before = json.loads((stored / "status.json").read_text())
    assert abas.status(stored / "run").to_json() == before
    after = abas.resume(stored / "run", trials=3)
    assert len(after.trials) == len(before["trials"]) + 1 and after.run.report.exists()
    assert all(trial in after.to_json()["trials"] for trial in before["trials"])


def test_a_run_keeps_the_guide_that_its_trials_were_scored_against(stored):
    constants = Assumptions.of(abas.status(stored / "run").run.plan.score["guide"])
    x, y = blobs(160, 4, 10, 6.0)
    found = Guide(Domains(x[:100], y[:100], x[100:] + 1, x[100:]), constants).beliefs
    expected = torch.tensor(json.loads((stored / "beliefs.json").read_text()))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_its_configuration_and_its_score_train_again(stored):
    run, images = stored / "run", stored / "run/images"
    files = {"score": stored / "score.json", "weights": run / "backbone.safetensors"}
    config = stored / "export/best.yaml"
    again = abas.train(images / "source", images / "target", stored / "new", config=config, **files)
    assert abas.status(run).best.job.config.items() <= again.best.job.config.items()
