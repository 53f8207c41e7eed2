"""What a search would cost, extrapolated from a few images and steps on this machine."""

import math
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from abas import cache, hardware
from abas.adaptation.assumptions import Assumptions
from abas.cluster import resources
from abas.data.packs import Shelf
from abas.models import catalogue
from abas.models.backbone import Layout
from abas.progress import Progress
from abas.records import Job
from abas.runs.folder import Plan
from abas.searching.space import Space
from abas.training import frozen, observe, trial
from abas.workflow import start
from abas.workflow.inputs import Inputs
from abas.workflow.prepare import Preparation, recipe, views_needed
from abas.workflow.request import Request
from abas.workflow.stages import branch_search, exit_search

SAMPLE = 16
START_SECONDS = 15
RAY_BYTES = 2**29


def check(source: Path, target: Path, request: Request, progress: Progress) -> dict[str, Any]:
    plan, inputs = start.plan(source, target, request, False, progress)
    progress.update("Timing a few steps", 0, 1)
    with hardware.threads(1):  # as in a worker
        estimate = _estimate(plan, inputs)
    return {
        "classes": inputs.class_counts,
        "source_images": len(inputs.source.ids),
        "target_images": len(inputs.target.ids),
        "unreadable": {"source": inputs.source.skipped, "target": inputs.target.skipped},
        "duplicates": inputs.duplicates(),
        "notices": plan.notices,
        "estimate": estimate,
    }


def _estimate(plan: Plan, inputs: Inputs) -> dict[str, float]:
    settings, layout = plan.settings, Layout(**plan.layout)
    weights, on_gpu = catalogue.cache_name(plan.backbone_digest), hardware.on_gpu()
    source, target = inputs.source, inputs.target

    ids = target.ids[:SAMPLE]
    plain, pixels = recipe(settings, layout, weights, frozen.PLAIN), target.pixels.table(ids)
    image_bytes = len(frozen.compute(plain, ids, pixels)) / len(ids)
    batch = hardware.batch_size(settings.image_size)
    padded = math.ceil(len(ids) / batch) * batch
    image_seconds = _timed(lambda: frozen.compute(plain, ids, pixels)) / padded
    views = views_needed(settings, plan.pretrained)
    passes = [(source, view) for view in views[:1]] + [(target, view) for view in views]
    missing = sum(
        len(Shelf(replace(plain, view=v).shelf(on_gpu), d.ids).missing()) for d, v in passes
    )

    few = source.ids[:SAMPLE]  # their labels do not change the time, so any will do
    small = replace(source, ids=few, labels=[i % 2 for i in range(len(few))], classes=["a", "b"])
    preparation = Preparation(small, replace(target, ids=ids), layout)
    task = preparation.task(settings, weights, plan.pretrained, Assumptions.of({}))
    loop = trial.loop_for(task, Job(1, 1, Space(**plan.space).first(), "start"))
    steps = 100 if settings.finetune == "none" else 1
    loop.train_to(1)
    step_seconds = _timed(lambda: loop.train_to(1 + steps)) / steps
    probed = min(len(target.ids), settings.probe) + len(source.ids) // 10
    look_seconds = observe.seconds_per_image(loop) * probed + 0.02

    work = missing * image_seconds
    work += branch_search(plan).planned_steps * (
        step_seconds + look_seconds / settings.snapshot_every
    )
    if settings.teaches_exits:  # on cached features, whatever --finetune is
        frozen_step = step_seconds if settings.finetune == "none" else 0.002
        work += exit_search(plan, None).planned_steps * frozen_step * settings.exits * 0.7
        work += (
            (settings.finetune != "none") * (len(source.ids) + 3 * len(target.ids)) * image_seconds
        )
    workers = settings.workers or (1 if on_gpu else resources.cpus())
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    decoded = (len(source.ids) + len(target.ids)) * 3 * task.views.side**2
    stored = sum(len(domain.ids) for domain, _ in passes) * image_bytes
    return {
        "seconds": round(START_SECONDS + work / workers),
        "memory_bytes": process * (workers + 1) + RAY_BYTES,
        "disk_bytes": round(decoded + stored + 2 * cache.path(weights).stat().st_size),
    }


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if hardware.on_gpu():
        torch.cuda.synchronize()
    return time.perf_counter() - started
