"""Tune the guide's constants on one data set, and measure them on the other and on emoji.

With --ship, also write the built-in ones. Those for even targets are tuned on both data sets at
once, whole targets included. The others lie midway between the two tunings.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from scipy.stats import gmean
from torch import Tensor

from abas.adaptation import assumptions
from abas.adaptation.assumptions import Assumption, Assumptions, Blend
from abas.adaptation.guide import OWN_SHARES, Guide, Labeller
from abas.files import write_json
from benchmarks.draws import TARGETS, Draw, accuracy, draw, draws, whole
from benchmarks.tasks import DRAWN, Bench, arguments, cases, on_all_cores, show

DATASETS = ("office31", "pacs")
EVALUATIONS, AVERAGED = 120, 12
STUDIES = 3
"""Many constants do about as well on one data set, and a study's choice among them turns on
rounding. On another data set they can lie points apart, so independent studies are averaged."""
BOUNDS = {s.name: s.metadata["range"] for s in fields(Assumption) if s.name != "nuisance"}
NUISANCES = (0, 1, 2, 4)
SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
RIVAL = Assumptions.of({}).blend.rival
"""Not tuned: few of these tasks have features weak enough for it to matter."""


def middle[Constants: (Assumption, Blend)](members: list[Constants]) -> Constants:
    """The mean of each constant: geometric for those that are tuned on a logarithmic scale."""
    means = {}
    for spec in fields(members[0]):
        mean = gmean if spec.metadata["range"][0] > 0 else np.mean
        means[spec.name] = float(f"{mean([getattr(m, spec.name) for m in members]):.2g}")
    return replace(members[0], **means)


def best(stem: Path, worth: Callable[[Assumption], float]) -> Assumption:
    return middle([studied(stem, worth, seed) for seed in range(STUDIES)])


def studied(stem: Path, worth: Callable[[Assumption], float], seed: int) -> Assumption:
    """The middle of the best constants that Optuna finds. They are kept in a file."""

    def objective(trial: optuna.Trial) -> float:
        values = {name: trial.suggest_float(name, *b, log=b[0] > 0) for name, b in BOUNDS.items()}
        return worth(Assumption(**values))

    if not (file := Path(f"{stem}-{seed}.json")).exists():
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, EVALUATIONS)
        leaders = sorted(study.trials, key=lambda trial: -trial.value)[:AVERAGED]
        write_json(file, asdict(middle([Assumption(**trial.params) for trial in leaders])))
    return Assumption.of(json.loads(file.read_text()))


def tune_one(bench: Bench, dataset: str, kind: str) -> Assumption:
    """The nuisance weight comes last, and only uneven targets get one."""

    def worth(assumed: Assumption) -> float:
        tasks = enumerate(draws(bench, dataset, kind))
        return np.mean(
            [accuracy(Labeller(d, assumed).refined(d.graphs[i % 2]), y) for i, (d, y) in tasks]
        )

    found = best(bench.out / "guide" / f"{dataset}-{kind}", worth)
    if kind == "even":
        return found
    return max((replace(found, nuisance=weight) for weight in NUISANCES), key=worth)


def tune_even_on_both(bench: Bench) -> Assumption:
    standard = [case for dataset in DATASETS for case in cases(dataset, ["whole"])]
    standard += cases("office31", ["whole"], backbone="resnet50_mean")
    tasks = [whole(bench, case) for case in standard]
    tasks += [draw(bench, dataset, "even", seed) for dataset in DATASETS for seed in range(6)]

    def worth(assumed: Assumption) -> float:
        guesses = ((map(Labeller(d, assumed).refined, d.graphs, OWN_SHARES), y) for d, y in tasks)
        return np.mean([accuracy(sum(pair), y) for pair, y in guesses])

    return best(bench.out / "guide" / "both-even", worth)


def tune_blend(tasks: list[Draw], even: Assumption, uneven: Assumption) -> Blend:
    """The point between the two assumptions, and then the second opinion's share."""
    opinions = []
    for domains, truth in tasks:
        cautious = Labeller(domains, uneven)
        ends = [one.refined(domains.graphs[0]) for one in (cautious, Labeller(domains, even))]
        opinions.append((cautious, cautious.evenness(), ends, truth))

    def firsts(blend: Blend) -> list[tuple[Labeller, Tensor, Tensor]]:
        return [(c, torch.lerp(*ends, blend.even_share(e)), y) for c, e, ends, y in opinions]

    blends = (Blend(percent / 100, rival=RIVAL) for percent in range(70, 92, 2))
    blend = max(blends, key=lambda b: sum(accuracy(p, y) for _, p, y in firsts(b)))
    pairs = [(p, cautious.second_opinion(p), y) for cautious, p, y in firsts(blend)]
    share = max(SHARES, key=lambda s: sum(accuracy(p.lerp(q, s), y) for p, q, y in pairs))
    return replace(blend, second_opinion=share)


def tune(bench: Bench, dataset: str) -> Assumptions:
    """Each assumption on targets that meet it, then their blend on all targets."""
    file = bench.out / "guide" / f"{dataset}.json"
    if not file.exists():
        assumed = [tune_one(bench, dataset, kind) for kind in ("even", "uneven")]
        tasks = [task for kind in TARGETS for task in draws(bench, dataset, kind)]
        write_json(file, Assumptions(*assumed, tune_blend(tasks, *assumed)).to_json())
    return Assumptions.of(json.loads(file.read_text()))


def tune_all(bench: Bench) -> list[Assumptions]:
    for dataset in DRAWN:  # before two processes both draw them
        bench.folder(dataset)
    return list(on_all_cores(partial(tune, bench), DATASETS))


def held_out(bench: Bench, dataset: str) -> dict[str, Any]:
    """Constants that have not seen `dataset`. The built-in ones have not seen digits or emoji."""
    others = [other for other in DATASETS if other != dataset]
    return tune(bench, others[0]).to_json() if dataset in DATASETS else {}


def measure(bench: Bench, job: tuple[str, str]) -> tuple[object, ...]:
    constants, results = Assumptions.of(held_out(bench, job[0])), []
    for domains, truth in draws(bench, *job):
        guide = Guide(domains, constants)
        cautious = guide.reading.cautious
        steps = cautious.linear, cautious.smoothed(), guide.reading.beliefs, guide.beliefs
        results.append([accuracy(p, truth) for p in steps])
    return ", ".join(job), *np.mean(results, 0)


def ship(bench: Bench, tuned: list[Assumptions]) -> None:
    uneven, blend = middle([t.uneven for t in tuned]), middle([t.blend for t in tuned])
    write_json(assumptions.BUILT_IN, Assumptions(tune_even_on_both(bench), uneven, blend).to_json())


def main() -> None:
    bench, options = arguments(__doc__, ship={"action": "store_true"})
    tuned = tune_all(bench)
    if options.ship:
        ship(bench, tuned)
    rows = on_all_cores(partial(measure, bench), itertools.product((*DATASETS, "emoji"), TARGETS))
    show(rows, "", "step 1", "step 2", "step 3", "step 4")


if __name__ == "__main__":
    main()
