"""Tune the guide's constants on two data sets, and measure them on the third.

With --ship, write the built-in ones: the middle of the three tunings.
"""

import itertools
import json
from dataclasses import Field, asdict, fields, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import optuna
import torch
from scipy.stats import gmean

from abas.adaptation import assumptions
from abas.adaptation.assumptions import Assumption, Assumptions, Blend
from abas.adaptation.guide import Guide, Labeller
from abas.files import write_json
from benchmarks.draws import TARGETS, Draw, accuracy, draws
from benchmarks.tasks import DRAWN, Bench, arguments, on_all_cores, show

DATASETS = ("office31", "pacs", "emoji")
TUNED_ON = {"even": {"even": 18, "whole": 24}, "uneven": {"uneven": 42}}
"""For each assumption, how many tasks of each kind a data set gives."""
EVALUATIONS, AVERAGED, MEASURED = 130, 12, 60
BLENDS = [Blend(start / 100, share / 10) for start in range(70, 92, 2) for share in range(7)]
Constants = TypeVar("Constants", Assumption, Blend)


def tasks(bench: Bench, without: str, assumption: str) -> list[Draw]:
    others = [dataset for dataset in DATASETS if dataset != without]
    wanted = itertools.product(others, TUNED_ON[assumption].items())
    return [task for dataset, sort in wanted for task in draws(bench, dataset, *sort)]


def suggest(trial: optuna.Trial, spec: Field) -> float:
    low, high = spec.metadata["range"]
    of_type = trial.suggest_int if spec.type is int else trial.suggest_float
    return of_type(spec.name, low, high, log=low > 0)


def middle(members: list[Constants]) -> Constants:
    """The mean of each constant: geometric for those that are tuned on a logarithmic scale."""
    means = {}
    for spec in fields(members[0]):
        values = [getattr(member, spec.name) for member in members]
        mean = gmean(values) if spec.metadata["range"][0] > 0 else np.mean(values)
        means[spec.name] = round(mean) if spec.type is int else float(f"{mean:.2g}")
    return replace(members[0], **means)


def tune_one(bench: Bench, job: tuple[str, str]) -> Assumption:
    """The middle of the best constants that Optuna finds for one assumption."""
    file = bench.out / "guide" / "without-{}-{}.json".format(*job)

    def objective(trial: optuna.Trial) -> float:
        assumed = Assumption(**{spec.name: suggest(trial, spec) for spec in fields(Assumption)})
        return np.mean(
            [
                accuracy(Labeller(domains, assumed).refined(domains.graphs[i // 2 % 2]), truth)
                for i, (domains, truth) in enumerate(tasks(bench, *job))
            ]
        )

    if not file.exists():
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, EVALUATIONS)
        leaders = sorted(study.trials, key=lambda trial: -trial.value)[:AVERAGED]
        write_json(file, asdict(middle([Assumption(**trial.params) for trial in leaders])))
    return Assumption.of(json.loads(file.read_text()))


def tune(bench: Bench, without: str) -> Assumptions:
    """Each assumption on targets that meet it, then their blend on all targets."""
    file = bench.out / "guide" / f"without-{without}.json"
    if not file.exists():
        assumed, results = [tune_one(bench, (without, name)) for name in TUNED_ON], []
        for domains, truth in (task for name in TUNED_ON for task in tasks(bench, without, name)):
            even, uneven = (Guide(domains, Assumptions(one, one, Blend(1, 1))) for one in assumed)
            evenness, row = uneven.cautious.evenness(), []
            for blend in BLENDS:
                ends = (g.first.lerp(g.beliefs, blend.second_opinion) for g in (uneven, even))
                row.append(accuracy(torch.lerp(*ends, blend.even_share(evenness)), truth))
            results.append(row)
        write_json(file, Assumptions(*assumed, BLENDS[np.mean(results, 0).argmax()]).to_json())
    return Assumptions.of(json.loads(file.read_text()))


def tune_all(bench: Bench) -> list[Assumptions]:
    for dataset in DRAWN:  # before two processes both draw them
        bench.folder(dataset)
    list(on_all_cores(partial(tune_one, bench), itertools.product(DATASETS, TUNED_ON)))
    return list(on_all_cores(partial(tune, bench), DATASETS))


def held_out(bench: Bench, dataset: str) -> dict[str, Any]:
    """Constants that have not seen `dataset`. The built-in ones have not seen the digits."""
    return tune(bench, dataset).to_json() if dataset in DATASETS else {}


def measure(bench: Bench, job: tuple[str, str]) -> tuple[object, ...]:
    constants, results = tune(bench, job[0]), []
    for domains, truth in draws(bench, *job, MEASURED):
        guide = Guide(domains, constants)
        steps = guide.cautious.linear, guide.cautious.smoothed(), guide.first, guide.beliefs
        results.append([accuracy(p, truth) for p in steps])
    return ", ".join(job), *np.mean(results, 0)


def main() -> None:
    bench, options = arguments(__doc__, ship={"action": "store_true"})
    tuned = tune_all(bench)
    if options.ship:
        parts = (middle([getattr(t, spec.name) for t in tuned]) for spec in fields(Assumptions))
        write_json(assumptions.BUILT_IN, Assumptions(*parts).to_json())
    rows = on_all_cores(partial(measure, bench), itertools.product(DATASETS, TARGETS))
    show(rows, "", "step 1", "step 2", "step 3", "with the second opinion")


if __name__ == "__main__":
    main()
