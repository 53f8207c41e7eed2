"""abas against plain PyTorch on the same work, on the CPU or on CUDA.

It needs torch, torchvision, timm, filelock and tabulate: no Ray, no search library, no network.
Weights are random, which does not change the time. Without --data, so are the images.
"""

import argparse
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tabulate import tabulate

from abas import cache, hardware, memory
from abas.cluster.local import LocalPool
from abas.config import Config
from abas.data.augment import Views
from abas.data.listing import list_images
from abas.deploy.classifier import Blueprint, Classifier
from abas.deploy.predict import Predictor
from abas.ems import scores
from abas.models import catalogue
from abas.models.exits import Exits
from abas.models.thresholds import HeldOut
from abas.progress import Progress
from abas.records import Job
from abas.settings import PRESETS, Settings
from abas.training import observe, trial
from abas.training.task import Task
from abas.workflow.inputs import Inputs
from abas.workflow.prepare import Preparation
from benchmarks import plain

ON_GPU = hardware.device().type == "cuda"
DINO = Settings().backbone
PAPER = Config(method="alda", depth=3, width=1024, bottleneck=512, head="plain", lr=0.001, mu=1)
Row = tuple[str, float, float, float]


def timed(work: Callable[[], object], repeats: int = 1, warm: bool = True) -> float:
    def clock() -> float:
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter()

    for _ in range(warm * (3 if ON_GPU else 1)):
        work()
    started = clock()
    for _ in range(repeats):
        work()
    return (clock() - started) / repeats


def row(name: str, baseline: float, ours: float) -> Row:
    return name, baseline, ours, baseline / ours


def prepared(source: Path, target: Path, **settings: Any) -> Task:
    made = Settings(**settings).completed(settings.get("image_size", 224), 0)
    digest, layout = catalogue.cached(made.backbone, made.image_size, "none")
    inputs = Inputs.read(source, target, Views(made.image_size, made.augment), Progress())
    preparation = Preparation(
        inputs.source, inputs.target, layout, LocalPool(), ON_GPU, lambda *_: None
    )
    return preparation.task(made, catalogue.cache_name(digest), pretrained=made.finetune == "none")


def finetuning(source: Path, target: Path, sample: Path) -> list[Row]:
    """Seconds a step, with a hundredth of the evaluation that follows every 100 steps."""
    task, repeats = prepared(source, target, **PRESETS["paper"]), 20 if ON_GPU else 2
    images, sampled = len(task.labels) + task.targets, len(list_images(sample))

    def ours(config: Config, **settings: Any) -> tuple[float, float]:
        changed = replace(task, settings=replace(task.settings, **settings))
        loop = trial.loop_for(changed, Job(1, 1, asdict(config), "start"))
        step = timed(lambda: loop.train_to(loop.step + 1), repeats)
        probed = min(task.targets, task.settings.probe) + len(task.source_split[1])
        look = timed(partial(observe.run, loop, "target", np.arange(sampled))) * probed / sampled
        return step, look / 100

    look = (
        timed(partial(plain.infer, plain.backbone("resnet50"), sample), warm=ON_GPU)
        * images
        / sampled
    )
    metrics = timed(
        partial(
            plain.cluster_metrics,
            torch.randn(len(task.labels), 512),
            torch.randn(task.targets, 512),
            torch.randn(task.targets, 31),
        )
    )
    baseline = timed(plain.finetuning(PAPER, source, target), repeats) + (look + metrics) / 100
    one = ours(PAPER)
    rows = [row("ResNet-50, ALDA, a step", baseline, sum(one))]
    rows.append(row("the same, abas in fp32", baseline, sum(ours(PAPER, precision="fp32"))))
    if find_spec("pytorch_adapt"):
        dann = replace(PAPER, method="dann")
        rows.append(
            row(
                "DANN, against pytorch-adapt",
                timed(plain.library(dann, source, target), repeats),
                ours(dann)[0],
            )
        )
    return [*rows, row("five exits (left) against one", sum(ours(PAPER, exits=5)), sum(one))]


def cached(source: Path, target: Path, _: Path) -> list[Row]:
    """Seconds a trial, on one thread as in a worker. Tiny images give features as wide as any."""
    task, config = prepared(source, target, image_size=14), Config(method="mdd")
    settings, key = task.settings, f"tap{task.layout.top}"
    x, y = (
        task.column(name, key)[np.arange(n)].float().cpu()
        for name, n in (("source0", len(task.labels)), ("target0", task.targets))
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    job = Job(1, settings.steps, asdict(config), "start")
    ours = timed(partial(trial.run, task.store(), scores.load("ems"), job, {}, math.inf), 2)
    baseline = timed(
        partial(
            plain.cached_trial,
            config,
            x,
            torch.tensor(task.labels),
            y,
            settings.steps,
            settings.snapshot_every,
        ),
        2,
    )
    torch.set_num_threads(threads)
    return [row("a trial on cached features", baseline, ours)]


def inference(_: Path, __: Path, sample: Path) -> list[Row]:
    """Seconds for the sample, decoding included."""
    rows, entries = [], list_images(sample)
    a = torch.randn(2048, 2048, device=hardware.device(), dtype=hardware.dtype("auto"))
    peak = 2048**3 / timed(lambda: a @ a, 10)
    for name in ("resnet50", DINO):
        baseline = timed(partial(plain.infer, plain.backbone(name), sample), warm=ON_GPU)
        backbone = catalogue.create(name, 224, "none")
        layout = backbone.measure(224)
        weights = {f"exits.{k}": x for k, x in Exits(layout, Config(), 5, 31).state_dict().items()}
        weights |= HeldOut.measure([], torch.zeros(5, 1, 31)).tensors()
        blueprint = Blueprint(name, 224, "gentle", 5, list(map(str, range(31))), {}, asdict(layout))
        predictor = Predictor(Classifier(blueprint, backbone, weights))
        ours = timed(partial(predictor.predict, entries, predictor.model.thresholds()))
        share = sum(layout.block_macs) * len(entries) / ours / peak
        rows.append(
            row(f"predict, {name} ({share:.0%} of the matrix-product rate)", baseline, ours)
        )

        settings = Settings(backbone=name, finetune="all").completed(224, 0)
        stored = catalogue.cache_name(catalogue.cached(name, 224, "none")[0])

        def frozen_pass(
            settings: Settings = settings, layout: Any = layout, stored: str = stored
        ) -> None:
            for kind in ("pixels", "features"):
                shutil.rmtree(cache.path(kind), ignore_errors=True)
            inputs = Inputs.read(sample, sample, Views(224, "gentle"), Progress())
            one = replace(inputs.target, ids=inputs.target.ids[:1])  # the sample counts once
            Preparation(inputs.source, one, layout, LocalPool(), ON_GPU, lambda *_: None).features(
                settings, stored, True
            )

        rows.append(row(f"frozen pass, {name}", baseline, timed(frozen_pass)))
    return rows


def synthetic(folder: Path, count: int, side: int, classes: int = 31) -> Path:
    rng = np.random.default_rng(count)
    for number in range(count):
        (folder / str(number % classes)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).resize((side, side))
        image.save(folder / str(number % classes) / f"{number}.jpg")
    return folder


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
        for entry in entries if ON_GPU else entries[::6][:128]:
            (root / "sample" / entry.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(entry.path, root / "sample" / entry.name)
        memory.keep_freed_blocks()  # the baselines gain from this too
        print(f"{hardware.device()}, {torch.get_num_threads()} threads, {hardware.dtype('auto')}")
        rows = [
            row for name in options.parts for row in parts[name](source, target, root / "sample")
        ]
    print(tabulate(rows, ["work", "baseline (s)", "abas (s)", "ratio"], "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
