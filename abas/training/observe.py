"""Looking at a model in training, without target labels."""

import time

import numpy as np
import torch
from torch import Tensor

from abas import groups, hardware, pulse
from abas.adaptation.branch import Output
from abas.ems.signals import Evidence
from abas.models.thresholds import HeldOut
from abas.training.loop import Loop

SAMPLED = 200


def run(loop: Loop, domain: str, rows: np.ndarray, top_only: bool = True) -> list[Output]:
    """The exits' outputs on plain images, in fp32 on the CPU."""
    learner, parts = loop.learner, []
    size = 4 * hardware.batch_size(learner.task.views.size) if learner.backbone else 1024
    with learner.evaluating():
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            sources = len(batch) if domain == "source" else 0
            parts.append(learner(loop.feed.inputs(domain, batch), sources, top_only))
            pulse.beat()
    return [
        Output(*(torch.cat(column).float().cpu() for column in zip(*outputs, strict=True)))
        for outputs in zip(*parts, strict=True)
    ]


def seconds_per_image(loop: Loop) -> float:
    rows = np.arange(16 if loop.learner.backbone else 1024) % loop.learner.task.targets
    run(loop, "target", rows)  # the first pass also loads the images
    started = time.perf_counter()
    run(loop, "target", rows)
    return (time.perf_counter() - started) / len(rows)


def on_probe(loop: Loop) -> Output:
    task = loop.learner.task
    return run(loop, "target", np.arange(min(task.targets, task.settings.probe)))[0]


def evidence(loop: Loop, target: Output, earlier: Tensor) -> Evidence:
    task = loop.learner.task
    rows = task.source_split[1]
    (source,) = run(loop, "source", rows)
    labels = torch.tensor(task.labels)[rows]
    p = target.logits.softmax(1)
    return Evidence(p, target.features, source.logits, source.features, labels, earlier, task.guide)


def held_out(loop: Loop) -> HeldOut:
    outputs = run(loop, "target", loop.learner.task.target_split[1], top_only=False)
    return HeldOut.measure(
        loop.learner.exits.costs, torch.stack([output.logits for output in outputs])
    )


def sample(loop: Loop) -> dict[str, Tensor]:
    """The features of a few images of each domain, for the report to draw."""
    task = loop.learner.task
    counts = {"source": len(task.labels), "target": task.targets}
    return {
        f"sample.{domain}": run(loop, domain, np.arange(min(count, SAMPLED)))[0].features.bfloat16()
        for domain, count in counts.items()
    }


def collapsed(predicted: Tensor, guide: Tensor) -> bool:
    """In effect one class, or under a third as many as the guide finds in the target."""
    found = groups.effective_count(guide)
    return found > 1.5 and groups.effective_count(predicted) < max(1.1, found / 3)
