import csv
import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

import abas
from abas.data import images
from abas.data.listing import list_images
from abas.deploy.predict import Prediction, Predictor, write_csv
from tests.helpers import SHAPES, search


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    abas.export(finished.path, out)
    return out


def python(code, *arguments, cwd=None):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_export_in_a_fresh_process_gives_the_runs_logits(
    finished, exported, tmp_path, own_cache
):
    code = """
import sys, torch, abas, safetensors.torch
model, images = abas.load(sys.argv[1]), torch.rand(7, 3, 40, 60)
singly = torch.cat([model(image[None]) for image in images], 1)
safetensors.torch.save_file({"images": images, "seven": model(images), "one": singly}, sys.argv[2])
print(*model.classes)
"""
    assert python(code, exported, tmp_path / "out").split() == list(SHAPES)
    result = load_file(tmp_path / "out")
    expected = abas.load(finished.path)(result["images"])
    assert expected.shape == (3, 7, 3)
    for key in ("seven", "one"):
        torch.testing.assert_close(result[key], expected, atol=1e-3, rtol=1e-4)


def test_an_export_holds_no_pickle_and_records_its_origin(exported):
    assert {file.name for file in exported.iterdir()} == {
        "best.yaml",
        "model.json",
        "model.safetensors",
    }
    assert all(
        word in (exported / "best.yaml").read_text() for word in ("versions:", "seed:", "data:")
    )
    assert json.loads((exported / "model.json").read_text())["preprocessing"]["resize"] == [32, 32]


def test_export_overwrites_nothing_but_itself(finished, exported, tmp_path):
    assert abas.export(finished.path, exported, "config") == [exported / "best.yaml"]
    (tmp_path / "best.yaml").write_text("seed: 1")
    with pytest.raises(abas.InputError, match="already holds"):
        abas.export(finished.path, tmp_path)
    assert (tmp_path / "best.yaml").read_text() == "seed: 1"


@pytest.mark.parametrize(
    ("name", "change"),
    [("model.safetensors", (b"F32", b"I32")), ("model.json", (b'"format": 2', b'"format": 3'))],
)
def test_a_damaged_or_newer_export_is_refused(exported, tmp_path, name, change):
    copy = shutil.copytree(exported, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes().replace(*change))
    with pytest.raises(abas.InputError, match=name):
        abas.load(copy)


@pytest.mark.parametrize("exit", [1, 2, 3])
def test_predict_at_an_exit_agrees_with_the_module(toy, exported, exit):
    model, entries = abas.load(exported), list_images(toy.target)
    pixels = torch.stack([torch.tensor(images.decode(entry.path, 32)) for entry in entries])
    confidence, label = model(pixels.permute(0, 3, 1, 2) / 255)[exit - 1].softmax(1).max(1)
    predictions = abas.predict(exported, toy.target, exit=exit, precision="fp32")
    assert [(p.path, p.label, p.exit) for p in predictions] == [
        (e.name, SHAPES[c], exit) for e, c in zip(entries, label, strict=True)
    ]
    assert [p.confidence for p in predictions] == pytest.approx(confidence.tolist(), abs=1e-3)


def test_confidence_orders_the_images_of_a_model_that_is_sure_of_all(toy, exported):
    model, entries = abas.load(exported), list_images(toy.target)
    last = model.exits.top.classifier
    last.weight.data.mul_(1e-2)
    last.bias.data.copy_(torch.tensor([20.0, 0, 0]))
    found = [p.confidence for p in Predictor(model, "fp32").predict(entries, model.thresholds())]
    assert min(found) > 1 - 1e-8 and len(set(found)) > len(entries) / 2


def test_images_that_have_left_cost_nothing_more(toy, exported):
    predictor, entries = Predictor(abas.load(exported), "fp32"), list_images(toy.target)
    budget = (1 + predictor.model.costs[0]) / 2

    def counted(hidden, **choice):
        with FlopCounterMode(display=False) as counter:
            predictor._leave(hidden, predictor.model.thresholds(**choice))
        return [(counter.get_total_flops())] * len(entries)

    spent, full = (
        next(predictor.each(entries, lambda x, b=b: counted(x, budget=b)))[1] for b in (budget, 1)
    )
    predictions = predictor.predict(entries, predictor.model.thresholds(budget=budget))
    assert len({p.exit for p in predictions}) > 1
    claimed = sum(p.compute for p in predictions) / len(entries)
    assert spent / full == pytest.approx(claimed, rel=0.02)  # `full` skips the early heads


@pytest.mark.parametrize(
    "choice", [{"exit": 0}, {"exit": 4}, {"budget": 0.01}, {"budget": 50}, {"exit": 1, "budget": 1}]
)
def test_an_impossible_exit_or_budget_is_refused(toy, exported, choice):
    with pytest.raises(abas.InputError, match=next(iter(choice))):
        abas.predict(exported, toy.target, **choice)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_csv(
        tmp_path / "p.csv",
        [Prediction("=1+1.png", "@a", 0.5, 1, 1.0), Prediction('a,"b".png', "-1", 0.5, 1, 1.0)],
    )
    rows = list(csv.reader((tmp_path / "p.csv").read_text().splitlines()))
    assert rows[0] == ["path", "label", "confidence", "exit", "compute"]
    assert [row[:2] for row in rows[1:]] == [["'=1+1.png", "'@a"], ['a,"b".png', "-1"]]


def test_evaluate_matches_classes_by_name(toy, exported, tmp_path):
    shutil.copytree(toy.target / "disc", tmp_path / "disc")
    shutil.copytree(toy.target / "box", tmp_path / "apple")
    whole, result = abas.evaluate(exported, toy.target), abas.evaluate(exported, tmp_path)
    assert result["classes"] == {"disc": whole["classes"]["disc"]} and result[
        "unknown_classes"
    ] == {"apple": 20}
    assert whole["budgets"][-1]["accuracy"] == whole["exits"][-1]["accuracy"] == whole["accuracy"]


def test_indices_that_are_not_alphabetical_keep_their_names(toy, tmp_path):
    lines = [f"{file} {2 - SHAPES.index(file.parent.name)}" for file in toy.source.rglob("*.png")]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    run = search(toy, tmp_path / "run", source=tmp_path / "list.txt", trials=1, exits=1)
    labels = [p.label for p in abas.predict(run.path, toy.source / "disc")]
    assert labels.count("disc") >= 18


@pytest.mark.parametrize("backbone", ["resnet", "vit", "msdnet"])
def test_onnx_runs_without_abas_or_torch_and_agrees_with_predict(toy, tmp_path, backbone):
    scratch = {"backbone": "msdnet_small", "weights": "none", "finetune": "all", "image_size": 16}
    settings = {"resnet": {}, "vit": toy.vit | {"augment": "paper"}, "msdnet": scratch}[backbone]
    run = search(toy, tmp_path / "run", **settings, trials=1, exit_trials=1)
    abas.export(run.path, tmp_path / "model", "onnx")
    code = """
import runpy, sys
sys.modules.update(abas=None, torch=None)
runpy.run_path("predict.py", run_name="__main__")
"""
    files = [entry.path for entry in list_images(toy.target)]
    answers = map(
        json.loads, python(code, "--budget=0.8", *files, cwd=tmp_path / "model").splitlines()
    )
    expected = [
        (p.label, p.exit)
        for p in abas.predict(tmp_path / "model", toy.target, budget=0.8, precision="fp32")
    ]
    assert [(answer["label"], answer["exit"]) for answer in answers] == expected
    assert len({exit for _, exit in expected}) > 1


def test_onnx_spares_the_users_files_and_skips_the_stages_after_an_exit(finished, tmp_path):
    import numpy as np
    import onnxruntime

    (tmp_path / "predict.py").write_text("# the user's own")
    with pytest.raises(abas.InputError, match="would be overwritten"):
        abas.export(finished.path, tmp_path, "onnx")
    (tmp_path / "predict.py").unlink()
    abas.export(finished.path, tmp_path, "onnx")
    convolutions = []
    for exit in (1, 2, 3):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = (
            True,
            str(tmp_path / f"profile{exit}"),
        )
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
        thresholds = np.float32(abas.load(tmp_path).thresholds(exit))
        session.run(None, {"image": np.zeros((32, 32, 3), np.uint8), "thresholds": thresholds})
        events = json.loads((tmp_path / session.end_profiling()).read_text())
        convolutions.append(sum("Conv" in event["args"].get("op_name", "") for event in events))
    assert 0 < convolutions[0] < convolutions[1] < convolutions[2]
