"""The commands, as processes."""

import json
import os
import pty
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers import ABAS, abas, flags

ROOT = Path(__file__).parents[1]


def test_from_two_folders_to_predictions(toy, tmp_path):
    run, model = tmp_path / "my run", tmp_path / "model"
    done = abas("search", *flags(toy, run))
    assert (
        "Winner: trial" in done.stdout
        and "source only" in done.stdout
        and (run / "report.html").exists()
    )
    assert "best score" in done.stderr and "\x1b" not in done.stderr

    status = json.loads(abas("status", run, "--json").stdout)
    assert (
        status["state"] == "finished"
        and status["best"] in status["trials"]
        and len(status["trials"]) == 6
    )
    assert {"id", "budget", "state", "score", "signals", "config"} <= status["best"].keys()
    assert "source only" in abas("status", run).stdout

    for line in done.stdout.partition("Next:\n")[2].splitlines():
        subprocess.run(f"{sys.executable} -m {line}", shell=True, check=True, cwd=tmp_path)
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 61
    assert "Accuracy: " in abas("evaluate", model, "--labelled", toy.target).stdout


def test_a_terminal_gets_live_progress(toy, tmp_path):
    ours, theirs = pty.openpty()
    command = [*ABAS, "check", *flags(toy, None)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # which is how a terminal ends
            while chunk := os.read(ours, 4096):
                shown += chunk
        assert b"should take about" in process.stdout.read()
    assert b"\x1b[" in shown and b"Timing a few steps" in shown


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": "nowhere"}, "nowhere does not exist"),
        ({"trials": -1}, "trials must be"),
        ({"time_limit": "soon"}, "no length of time"),
        ({"backbone": "resnet500"}, "did you mean 'resnet50"),
        ({"backbone": "resnet18.a1_in1k", "weights": None}, "--weights"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(toy, tmp_path, change, message):
    offline = os.environ | {"HF_HOME": str(tmp_path / "hub")}
    done = abas("search", *flags(toy, tmp_path / "run", workers=1, **change), status=2, env=offline)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_an_existing_run_is_refused_with_a_pointer_to_resume(toy, finished):
    before = finished.journal.path.read_bytes()
    assert "abas resume" in abas("search", *flags(toy, finished.path), status=2).stderr
    assert finished.journal.path.read_bytes() == before


def test_help_and_status_import_nothing_heavy(finished):
    for arguments in (["--help"], ["--version"], ["status", finished.path]):
        imports = abas(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert not {"torch", "numpy", "ray"} & {
            line.rpartition("| ")[2].strip() for line in imports.splitlines()
        }


def test_the_shell_completes_flags():
    words = {
        "_ABAS_COMPLETE": "bash_complete",
        "COMP_WORDS": "abas search --fine",
        "COMP_CWORD": "2",
    }
    assert "--finetune" in abas(env=os.environ | words).stdout


def test_the_wheel_holds_every_file_in_one_package(tmp_path):
    expected = set()
    for folder, inside in (("abas", "abas"), ("search_spaces", "abas/search_spaces")):
        copy = shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
        expected |= {
            f"{inside}/{file.relative_to(copy)}" for file in copy.rglob("*") if file.is_file()
        }
    for name in ("pyproject.toml", "setup.cfg", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
