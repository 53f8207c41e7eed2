import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageDraw
from sklearn import datasets

from abas.adaptation.assumptions import Assumptions
from abas.models import catalogue
from abas.models.backbone import Layout
from abas.progress import Progress
from abas.runs.journal import Journal
from abas.workflow import start
from abas.workflow.prepare import Preparation
from abas.workflow.request import Request, resumed

ABAS = [sys.executable, "-m", "abas"]
SHAPES = ("bar", "box", "disc")


def draw_domain(root, per_class, seed, shifted=False, shapes=SHAPES):
    rng = np.random.default_rng(seed)
    for shape in shapes:
        (root / shape).mkdir(parents=True)
        for number in range(per_class):
            noise = rng.integers(0, 30, (32, 40, 3), np.uint8) + np.uint8(40 * shifted)
            image = Image.fromarray(noise)
            pen, (x, y) = ImageDraw.Draw(image), rng.integers(2, 9, 2).tolist()
            colour = (255, 200, 150) if shifted else (220, 220, 220)
            match shape:
                case "bar":
                    pen.rectangle([x, y + 8, x + 28, y + 11], colour)
                case "box":
                    pen.rectangle([x, y, x + 24, y + 20], outline=colour, width=2)
                case "disc":
                    pen.ellipse([x, y, x + 24, y + 20], colour)
                case "left" | "right":
                    tip, base = (x, x + 28) if shape == "left" else (x + 28, x)
                    pen.polygon([(tip, y + 10), (base, y), (base, y + 20)], colour)
            image.save(root / shape / f"{number}.png")
    return root


def blobs(images=300, classes=5, width=10, spread=4.0):
    x, y = datasets.make_blobs(images, width, centers=classes, cluster_std=spread, random_state=0)
    return torch.tensor(x).float(), torch.tensor(y)


def search(toy, out, source=None, target=None, progress=None, **settings):
    """`abas.search` without its report."""
    request = Request.of(None, toy.settings | settings)
    domains = source or toy.source, target or toy.target
    return start.begin(*domains, out, request, False, progress or Progress(), time.monotonic())


def resume(run, **settings):
    return start.resume(
        run.path, resumed(run.plan.settings, settings), Progress(), time.monotonic()
    )


def task_of(toy, **settings):
    request = Request.of(None, toy.settings | settings)
    plan, inputs = start.plan(toy.source, toy.target, request, False, Progress())
    layout, weights = Layout(**plan.layout), catalogue.cache_name(plan.backbone_digest)
    preparation = Preparation(inputs.source, inputs.target, layout)
    return preparation.task(plan.settings, weights, plan.pretrained, Assumptions.of({})), inputs


def essence(run):
    """All that two runs have in common if they are the same search: trials, weights and winner."""
    history = run.history
    trials = {key: (t.job, replace(t.outcome, seconds=0)) for key, t in history.trials.items()}
    return trials, history.digests, history.leaders


def flags(toy, out, **settings):
    given = toy.settings | {"source": toy.source, "target": toy.target, "out": out} | settings
    return [
        f"--{key.replace('_', '-')}={value}" for key, value in given.items() if value is not None
    ]


def abas(*arguments, status=0, prefix=(), **options):
    command = [*prefix, *ABAS, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def history(out):
    return Journal(out / "journal.jsonl").history


def until(condition, process=None, patience=240):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        assert process is None or process.poll() is None, "the process ended early"
        time.sleep(0.02)


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


def require(*command):
    """Skip the test, with the reason, where `command` is not allowed."""
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"cannot run `{' '.join(command)}`: {getattr(error, 'stderr', error)!r}")
