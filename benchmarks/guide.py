"""Tune the guide's constants on one data set, and measure them on the other.

With --ship, also write the built-in ones. Those for uneven targets lie midway between the two
tunings. Those for even targets are tuned on both data sets at once, whole targets included.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from torch import Tensor

from abas.adaptation import assumptions
from abas.adaptation.assumptions import Assumption, Assumptions
from abas.adaptation.guide import OWN_SHARES, Domains, evenness
from abas.files import write_json
from abas.models import catalogue
from abas.workflow.prepare import FixedFeatures
from benchmarks.tasks import DOMAINS, Bench, Case, arguments, cases, kept, on_all_cores, show

DATASETS = ("office31", "pacs")
ASSUMED = {"even": ("even",), "uneven": ("tail", "tail", "half", "half", "mild")}
TARGETS = ASSUMED | {"whole": ("whole",)}
DRAWS, EVALUATIONS, AVERAGED = 60, 120, 12
BOUNDS = {spec.name: spec.metadata["range"] for spec in fields(Assumption)}
Draw = tuple[Domains, Tensor]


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
    pair = list(itertools.permutations(DOMAINS[dataset], 2))[seed % 6]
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


def middle(members: list[dict[str, float]]) -> Assumption:
    """The mean of each constant: geometric for those that are tuned on a logarithmic scale."""
    columns = {name: np.array([member[name] for member in members]) for name in BOUNDS}
    means = {
        n: np.exp(np.log(x).mean()) if BOUNDS[n][0] > 0 else x.mean() for n, x in columns.items()
    }
    return Assumption(**{name: float(f"{mean:.2g}") for name, mean in means.items()})


def best(file: Path, worth: Callable[[Assumption], float]) -> Assumption:
    """The middle of the best constants that Optuna finds. They are kept in `file`."""

    def objective(trial: optuna.Trial) -> float:
        values = {name: trial.suggest_float(name, *b, log=b[0] > 0) for name, b in BOUNDS.items()}
        return worth(Assumption(**values))

    if not file.exists():
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, EVALUATIONS)
        leaders = sorted(study.trials, key=lambda trial: -trial.value)[:AVERAGED]
        write_json(file, asdict(middle([trial.params for trial in leaders])))
    return Assumption.of(json.loads(file.read_text()))


def tune_one(bench: Bench, dataset: str, kind: str) -> Assumption:
    def worth(assumed: Assumption) -> float:
        tasks = enumerate(draws(bench, dataset, kind))
        return np.mean([accuracy(d.refined(assumed, d.graphs[i % 2]), y) for i, (d, y) in tasks])

    return best(bench.out / "guide" / f"{dataset}-{kind}.json", worth)


def tune_even_on_both(bench: Bench) -> Assumption:
    standard = [case for dataset in DATASETS for case in cases(dataset, ["whole"])]
    standard += cases("office31", ["whole"], backbone="resnet50")
    tasks = [whole(bench, case) for case in standard]
    tasks += [draw(bench, dataset, "even", seed) for dataset in DATASETS for seed in range(6)]

    def worth(assumed: Assumption) -> float:
        pair = [assumed.smoothing(share) for share in OWN_SHARES]
        return np.mean([accuracy(sum(map(d.refined, pair, d.graphs)), y) for d, y in tasks])

    return best(bench.out / "guide" / "both-even.json", worth)


def tune(bench: Bench, dataset: str) -> Assumptions:
    """Each assumption on targets that meet it, then the point between them on all targets."""
    file = bench.out / "guide" / f"{dataset}.json"
    if not file.exists():
        made = Assumptions(*(tune_one(bench, dataset, kind) for kind in ASSUMED), 0)
        options = [replace(made, even_from=percent / 100) for percent in range(70, 92, 2)]
        results = []
        for domains, truth in (task for kind in TARGETS for task in draws(bench, dataset, kind)):
            even, uneven = (domains.refined(a, domains.graphs[0]) for a in (made.even, made.uneven))
            found = evenness(domains.smoothed(made.uneven))
            results.append([accuracy(uneven.lerp(even, o.blend(found)), truth) for o in options])
        write_json(file, asdict(options[np.mean(results, 0).argmax()]))
    return Assumptions.of(json.loads(file.read_text()))


def held_out(bench: Bench, dataset: str) -> dict[str, Any]:
    """Constants that have not seen `dataset`. The built-in ones have not seen the digits."""
    others = [other for other in DATASETS if other != dataset]
    return asdict(tune(bench, others[0])) if dataset in DATASETS else {}


def measure(bench: Bench, dataset: str) -> list[tuple[object, ...]]:
    rows = []
    constants = Assumptions.of(held_out(bench, dataset)), tune(bench, dataset)
    for kind in TARGETS:
        results = []
        for domains, truth in draws(bench, dataset, kind):
            other, same = map(domains.guide, constants)
            steps = other.linear, other.smoothed, other.refined, same.refined
            results.append([accuracy(p, truth) for p in steps])
        rows.append((f"{dataset}, {kind}", *np.mean(results, 0)))
    return rows


def main() -> None:
    bench, options = arguments(__doc__, ship={"action": "store_true"})
    tuned = list(on_all_cores(partial(tune, bench), DATASETS))
    if options.ship:
        even, uneven = tune_even_on_both(bench), middle([asdict(t.uneven) for t in tuned])
        start = round(float(np.mean([t.even_from for t in tuned])), 2)
        write_json(assumptions.BUILT_IN, asdict(Assumptions(even, uneven, start)))
    rows = itertools.chain(*on_all_cores(partial(measure, bench), DATASETS))
    show(rows, "", "step 1", "step 2", "guide", "guide, tuned on this data set")


if __name__ == "__main__":
    main()
