"""abas against plain PyTorch on the same work, on the CPU or on CUDA.

It needs torch, torchvision, timm, filelock and tabulate: no Ray, no search library, no network.
Weights are random, which does not change the time. Without --data, so are the images.
Each baseline runs in a new process, with PyTorch's default threads and allocator.
"""

import argparse
import math
import os
import shutil
import tempfile
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate

from abas import cache, hardware, memory
from abas.adaptation.assumptions import Assumptions
from abas.config import Config
from abas.data import domains
from abas.data.augment import Views
from abas.data.listing import list_images
from abas.deploy.classifier import Blueprint, Classifier
from abas.deploy.predict import Predictor
from abas.ems import scores
from abas.models import catalogue
from abas.models.backbone import Layout
from abas.models.exits import Exits
from abas.models.thresholds import HeldOut
from abas.progress import Progress
from abas.records import Job, Pool
from abas.settings import PRESETS, Settings
from abas.training import observe, trial
from abas.training.task import Task
from abas.workflow.inputs import Inputs
from abas.workflow.prepare import Preparation
from benchmarks import plain
from benchmarks.synthetic import synthetic
from benchmarks.timing import ON_GPU, Workers, alone, timed

STEPS = 20 if ON_GPU else 2
DINO = Settings().backbone
PAPER = Config(method="alda", depth=3, width=1024, bottleneck=512, head="plain", lr=0.001, mu=1)
type Row = tuple[str, float, float, float, float | None]


def row(name: str, baseline: float, ours: float, tuned: float | None = None) -> Row:
    """`tuned` is the baseline's time in this process, under abas's allocator settings."""
    return name, baseline, ours, baseline / ours, tuned and tuned / ours


def prepared(source: Path, target: Path, **settings: Any) -> Task:
    made = Settings(**settings).completed(settings.get("image_size", 224), 0)
    digest, layout = catalogue.cached(made.backbone, made.image_size, "none")
    inputs = Inputs.read(source, target, Views(made.image_size, made.augment), Progress())
    preparation = Preparation(inputs.source, inputs.target, layout)
    pretrained = made.finetune == "none"
    return preparation.task(made, catalogue.cache_name(digest), pretrained, Assumptions.of({}))


def finetuning(source: Path, target: Path, sample: Path) -> list[Row]:
    """Seconds a step, with a hundredth of the evaluation that follows every 100 steps."""
    task, sampled = prepared(source, target, **PRESETS["paper"]), len(list_images(sample))
    sources, probed = len(task.labels), task.targets + len(task.source_split[1])

    def ours(config: Config, **settings: Any) -> tuple[float, float]:
        changed = replace(task, settings=replace(task.settings, **settings))
        loop = trial.loop_for(changed, Job(1, 1, asdict(config), "start"))
        step = timed(lambda: loop.train_to(loop.step + 1), STEPS, warm=3)
        look = timed(partial(observe.run, loop, "target", np.arange(128))) * probed / 128
        return step, look / 100

    look = alone(plain.inference, "resnet50", sample, warm=ON_GPU) / sampled
    look = (look * (sources + task.targets) + alone(plain.metrics, sources, task.targets)) / 100
    step = partial(alone, repeats=STEPS, warm=2)
    # Other processes go first: this one keeps what it frees, and both may not fit in memory.
    baseline = step(plain.finetuning, PAPER, source, target) + look
    dann = replace(PAPER, method="dann")
    libraries = {
        make.__name__: step(make, dann, source, target)
        for make in (plain.pytorch_adapt, plain.skada)
        if find_spec(make.__name__)
    }
    one, five, own = sum(ours(PAPER)), sum(ours(PAPER, exits=5)), ours(dann)[0]
    tuned = timed(plain.finetuning(PAPER, source, target), STEPS, warm=2) + look
    return [
        row("ResNet-50, ALDA, a step", baseline, one, tuned),
        row("the same, abas in fp32", baseline, sum(ours(PAPER, precision="fp32")), tuned),
        row("five exits (left) against one", five, one),
        *(row(f"DANN, against {name}", seconds, own) for name, seconds in libraries.items()),
    ]


def cached(source: Path, target: Path, _: Path) -> list[Row]:
    """Seconds a trial. Tiny images give features as wide as any."""
    task, config = prepared(source, target, image_size=14), Config(method="mdd")
    settings, key = task.settings, f"tap{task.layout.top}"
    x, y = (
        task.column(name, key)[np.arange(n)].float().cpu()
        for name, n in (("source0", len(task.labels)), ("target0", task.targets))
    )
    data = config, x, torch.tensor(task.labels), y, settings.steps, settings.snapshot_every
    baseline = partial(alone, partial, plain.cached_trial, *data, repeats=4)
    job = Job(1, settings.steps, asdict(config), "start")
    work = partial(trial.run, task.store(), scores.load("ems"), job, {}, math.inf)
    with Workers() as pool:
        together = timed(partial(pool.finish, [work] * 4 * pool.size)) / (4 * pool.size)
        single = timed(partial(pool.finish, [work]), 4)
    return [
        row("a trial on cached features, the whole machine", baseline(), together),
        row("the same, one thread each", baseline(threads=1), single),
    ]


def inference(_: Path, __: Path, sample: Path) -> list[Row]:
    """Seconds for the sample, decoding included."""
    rows, entries = [], list_images(sample)
    a = torch.randn(2048, 2048, device=hardware.device(), dtype=hardware.dtype("auto"))
    peak = 2048**3 / min(timed(lambda: a @ a, warm=0) for _ in range(100))
    for name in ("resnet50", DINO):
        baseline = alone(plain.inference, name, sample, warm=ON_GPU)
        tuned = timed(plain.inference(name, sample), warm=ON_GPU)
        backbone = catalogue.create(name, 224, "none", "mixed")
        layout, classes = backbone.measure(224), list(map(str, range(31)))
        weights = {f"exits.{k}": x for k, x in Exits(layout, Config(), 5, 31).state_dict().items()}
        weights |= HeldOut.measure([], torch.zeros(5, 1, 31)).tensors()
        blueprint = Blueprint(name, "mixed", 224, "gentle", 5, classes, {}, asdict(layout))
        predictor = Predictor(Classifier(blueprint, backbone, weights))
        predict = partial(predictor.predict, entries, predictor.model.thresholds())
        stored = catalogue.cache_name(catalogue.cached(name, 224, "none")[0])
        with Workers() as pool:
            frozen_pass = partial(frozen, name, stored, layout, pool, sample)
            for kind, work in (("predict", predict), ("frozen pass", frozen_pass)):
                ours = timed(work)
                share = sum(layout.block_macs) * len(entries) / ours / peak
                title = f"{kind}, {name} ({share:.0%} of the matrix-product rate)"
                rows.append(row(title, baseline, ours, tuned))
    return rows


def frozen(name: str, weights: str, layout: Layout, pool: Pool, sample: Path) -> None:
    """One view of the sample, from a cold cache."""
    for kind in ("pixels", "features"):
        shutil.rmtree(cache.path(kind), ignore_errors=True)
    images = domains.read_source(sample, 224, lambda *_: None)
    preparation = Preparation(images, images, layout, pool)
    preparation.features(Settings(backbone=name, finetune="all").completed(224, 0), weights, True)


def main() -> None:
    parts = {part.__name__: part for part in (finetuning, cached, inference)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds office31/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, os.environ["ABAS_CACHE"] = Path(scratch), scratch
        if options.data:
            source, target = (
                options.data / "office31" / d / "images" for d in ("amazon", "webcam")
            )
        else:
            source, target = synthetic(root / "s", 2817, 300), synthetic(root / "t", 795, 500)
        entries = list_images(target)
        for entry in entries if ON_GPU else entries[::3][:256]:
            (root / "sample" / entry.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(entry.path, root / "sample" / entry.name)
        memory.keep_freed_blocks()  # as the command line does
        print(f"{hardware.device()}, {torch.get_num_threads()} threads, {hardware.dtype('auto')}")
        rows = [
            row for name in options.parts for row in parts[name](source, target, root / "sample")
        ]
    headers = ["work", "baseline (s)", "abas (s)", "ratio", "ratio with the same allocator"]
    print(tabulate(rows, headers, "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
