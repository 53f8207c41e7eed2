"""Random adaptation tasks on cached features, for tuning and measuring the guide."""

import itertools
from functools import cache

import numpy as np
import torch
from torch import Tensor

from abas.adaptation.guide import Domains
from abas.models import catalogue
from abas.workflow.prepare import FixedFeatures
from benchmarks.tasks import DOMAINS, Bench, Case, kept

TARGETS = {
    "even": ("even",),
    "whole": ("whole",),
    "uneven": ("tail", "tail", "half", "half", "mild"),
}
DRAWS = 60
type Draw = tuple[Domains, Tensor]


@cache
def features(
    bench: Bench, dataset: str, name: str, backbone: str = "dinov2"
) -> tuple[dict[str, Tensor], Tensor]:
    """A domain's features at two depths, in each of its two roles, and its labels."""
    preparation, plan = bench.preparation(Case(dataset, name, name, backbone=backbone))
    fixed = FixedFeatures(
        preparation.features(plan.settings, catalogue.cache_name(plan.backbone_digest), True)
    )
    rows, top = np.arange(len(preparation.source.ids)), preparation.layout.top
    found = {"texture": fixed.of("target", f"tap{3 * top // 4}", rows)}
    for role, depth in itertools.product(("source", "target"), (0, 1)):
        found[f"{role}{depth}"] = fixed.of(role, f"tap{top - depth}", rows)
    return found, torch.tensor(preparation.source.labels)


def draw(bench: Bench, dataset: str, condition: str, seed: int) -> Draw:
    """A task of random size. A third have weaker features, and a third at most eight classes."""
    rng = np.random.default_rng([seed, *condition.encode()])
    pairs = list(itertools.permutations(DOMAINS[dataset], 2))
    pair = pairs[seed % len(pairs)]
    (source, labels), (target, truth) = (features(bench, dataset, name) for name in pair)
    names = torch.from_numpy(rng.permutation(int(labels.max()) + 1))
    labels, truth = names[labels], names[truth]
    classes, depth = 8 if rng.random() < 1 / 3 else len(names), int(rng.random() < 1 / 3)
    rows = np.flatnonzero(truth < classes)
    rows = rng.permutation(rows[kept(truth[rows].numpy(), condition, rng)])
    rows, known = rows[: int(150 * 12 ** rng.random())], labels < classes
    tensors = source[f"source{depth}"][known], labels[known], target[f"target{depth}"][rows]
    return Domains(*tensors, target["texture"][rows], dimensions=256), truth[rows]


def whole(bench: Bench, case: Case) -> Draw:
    (source, labels), (target, truth) = (
        features(bench, case.dataset, name, case.backbone) for name in (case.source, case.target)
    )
    return Domains(source["source0"], labels, target["target0"], target["texture"], 256), truth


@cache
def draws(bench: Bench, dataset: str, kind: str) -> list[Draw]:
    conditions = TARGETS[kind]
    return [draw(bench, dataset, conditions[i // 6 % len(conditions)], i) for i in range(DRAWS)]


def accuracy(p: Tensor, truth: Tensor) -> float:
    return 100 * float((p.argmax(1) == truth).float().mean())
