"""Tune the guide's constants on one data set, and measure them on another.

With --ship, write the built-in ones: those tuned on Office-31 and PACS together.
"""

import itertools
import json
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import numpy as np
import torch
from cmaes import CMA

from abas.adaptation import assumptions
from abas.adaptation.assumptions import Assumption, Assumptions, Blend
from abas.adaptation.guide import Guide, Labeller, effective_classes
from abas.files import write_json
from benchmarks.draws import TARGETS, Draw, accuracy, draws
from benchmarks.tasks import DRAWN, Bench, arguments, on_all_cores, show

TUNED_ON = {"emoji": ("office31", "pacs"), "office31": ("pacs",), "pacs": ("office31",)}
"""For each data set, those that its constants come from."""
ASSUMED = ("even", "uneven")
DRAWS, EVEN_ENOUGH = 60, 0.9
GENERATIONS, POPULATION, SHOWN = 28, 12, 24
BLENDS = [Blend(start / 100, share / 10) for start in range(70, 92, 2) for share in range(7)]


def tasks(bench: Bench, without: str, assumption: str) -> list[Draw]:
    """Those that meet the assumption."""
    kinds = ("even", "whole") if assumption == "even" else ("uneven",)
    wanted = itertools.product(TUNED_ON[without], kinds)
    drawn = [task for sort in wanted for task in draws(bench, *sort, DRAWS)]
    if assumption == "uneven":
        return drawn
    return [(d, truth) for d, truth in drawn if effective_classes(truth) > EVEN_ENOUGH * d.classes]


def constants_at(point: np.ndarray) -> Assumption:
    """From the unit cube. A constant that must be positive is on a logarithmic scale."""
    values = {}
    for spec, share in zip(fields(Assumption), point, strict=True):
        low, high = spec.metadata["range"]
        value = low * (high / low) ** share if low > 0 else low + share * (high - low)
        values[spec.name] = round(value) if spec.type is int else float(f"{value:.2g}")
    return Assumption(**values)


def tune_one(bench: Bench, job: tuple[str, str]) -> Assumption:
    """CMA-ES from the middle of the bounds. Each generation is judged on a sample of the tasks."""
    file = bench.out / "guide" / "without-{}-{}.json".format(*job)

    def error(assumed: Assumption, shown: list[Draw]) -> float:
        guesses = (Labeller(d, assumed).refined(d.graphs[i % 2]) for i, (d, _) in enumerate(shown))
        return -np.mean([accuracy(p, truth) for p, (_, truth) in zip(guesses, shown, strict=True)])

    if not file.exists():
        known, rng, count = tasks(bench, *job), np.random.default_rng(0), len(fields(Assumption))
        cube, means = np.tile([0.0, 1.0], (count, 1)), []
        strategy = CMA(cube.mean(1), 0.2, cube, seed=0, population_size=POPULATION)
        for _ in range(GENERATIONS):
            shown = [known[i] for i in rng.choice(len(known), SHOWN, replace=False)]
            points = [strategy.ask() for _ in range(POPULATION)]
            strategy.tell([(point, error(constants_at(point), shown)) for point in points])
            means.append(strategy.mean.copy())
        write_json(file, asdict(constants_at(np.mean(means[GENERATIONS // 2 :], 0))))
    return Assumption.of(json.loads(file.read_text()))


def tune(bench: Bench, without: str) -> Assumptions:
    """Each assumption on targets that meet it, then their blend on all targets."""
    file = bench.out / "guide" / f"without-{without}.json"
    if not file.exists():
        assumed, results = [tune_one(bench, (without, name)) for name in ASSUMED], []
        wanted = itertools.product(TUNED_ON[without], TARGETS)
        for domains, truth in (task for sort in wanted for task in draws(bench, *sort, SHOWN)):
            even, uneven = (Guide(domains, Assumptions(one, one, Blend(1, 1))) for one in assumed)
            evenness, row = uneven.cautious.evenness(), []
            for blend in BLENDS:
                ends = (g.first.lerp(g.beliefs, blend.second_opinion) for g in (uneven, even))
                row.append(accuracy(torch.lerp(*ends, blend.even_share(evenness)), truth))
            results.append(row)
        write_json(file, Assumptions(*assumed, BLENDS[np.mean(results, 0).argmax()]).to_json())
    return Assumptions.of(json.loads(file.read_text()))


def tune_all(bench: Bench) -> None:
    for dataset in DRAWN:  # before two processes both draw them
        bench.folder(dataset)
    list(on_all_cores(partial(tune_one, bench), itertools.product(TUNED_ON, ASSUMED)))
    list(on_all_cores(partial(tune, bench), TUNED_ON))


def held_out(bench: Bench, dataset: str) -> dict[str, Any]:
    """Constants that have not seen `dataset`. The built-in ones have not seen the digits."""
    return tune(bench, dataset).to_json() if dataset in TUNED_ON else {}


def measure(bench: Bench, job: tuple[str, str]) -> tuple[object, ...]:
    constants, results = tune(bench, job[0]), []
    for domains, truth in draws(bench, *job, DRAWS):
        guide = Guide(domains, constants)
        steps = guide.cautious.linear, guide.cautious.smoothed(), guide.first, guide.beliefs
        results.append([accuracy(p, truth) for p in steps])
    return ", ".join(job), *np.mean(results, 0)


def main() -> None:
    bench, options = arguments(__doc__, ship={"action": "store_true"})
    tune_all(bench)
    if options.ship:
        write_json(assumptions.BUILT_IN, held_out(bench, "emoji"))
    rows = on_all_cores(partial(measure, bench), itertools.product(TUNED_ON, TARGETS))
    show(rows, "", "step 1", "step 2", "step 3", "with the second opinion")


if __name__ == "__main__":
    main()
