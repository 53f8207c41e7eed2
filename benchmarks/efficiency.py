"""BOHB against random search and Optuna's TPE, at equal compute, counted in training steps."""

import json
import math
from functools import partial
from typing import Any

import numpy as np
import optuna

from abas.adaptation.assumptions import Assumptions
from abas.ems.scores import Score
from abas.files import write_json
from abas.models import catalogue
from abas.records import Job
from abas.runs.folder import Run
from abas.searching.space import Space
from abas.training import trial
from benchmarks.corpus import space_with
from benchmarks.selection import held_out_settings
from benchmarks.tasks import Bench, Case, arguments, on_all_cores, show

CASES = [
    Case(*task, seed=seed)
    for task in (("office31", "webcam", "amazon"), ("pacs", "photo", "cartoon"))
    for seed in range(3)
]
type Curve = list[tuple[int, float]]
"""The steps and the score of each job, in order."""


def curve(run: Run) -> Curve:
    trials = [t for t in run.history.trials_of("") if t.job.origin != "source-only"]
    return [(t.job.budget - t.job.previous, t.outcome.score or -1) for t in trials]


def full_budget(bench: Bench, case: Case, name: str, settings: dict[str, Any], steps: int) -> Curve:
    """Optuna's samplers, on the same trials and the same space."""
    file = bench.out / "efficiency" / f"{case}-{name}.json"
    if file.exists():
        return json.loads(file.read_text())
    preparation, plan = bench.preparation(case, **settings)
    weights, assumed = (
        catalogue.cache_name(plan.backbone_digest),
        Assumptions.of(plan.score["guide"]),
    )
    task = preparation.task(plan.settings, weights, True, assumed).store()
    space, budget = Space(**plan.space), plan.settings.steps

    def objective(asked: optuna.Trial) -> float:
        values = {}
        for key, spec in space.parameters.items():
            if not all(values[parent] in allowed for parent, allowed in spec["when"].items()):
                continue
            if "choices" in spec:
                values[key] = asked.suggest_categorical(key, spec["choices"])
            else:
                suggest = (
                    asked.suggest_int if isinstance(spec["range"][0], int) else asked.suggest_float
                )
                values[key] = suggest(key, *spec["range"], log=spec["log"])
        return (
            trial.run(
                task, Score(**plan.score), Job(1, budget, values, name), {}, math.inf
            ).outcome.score
            or -1
        )

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = {"random": optuna.samplers.RandomSampler, "TPE": optuna.samplers.TPESampler}[name]
    study = optuna.create_study(direction="maximize", sampler=sampler(seed=case.seed))
    study.optimize(objective, steps // budget)
    write_json(file, found := [(budget, t.value) for t in study.trials])
    return found


def measure(bench: Bench, case: Case) -> dict[str, tuple[float, float]]:
    """For each method: its gain on random search's final score, and the compute to reach that."""
    settings = held_out_settings(bench, case) | {"exits": 1}
    default = bench.search("searches", case, **settings)
    bare = bench.search(
        "efficiency", case, **settings | {"space": space_with(bench, case, "random", [])}
    )
    total = sum(steps for steps, _ in curve(default))
    curves = {"abas": curve(default), "BOHB, no portfolio": curve(bare)}
    curves |= {name: full_budget(bench, case, name, settings, total) for name in ("TPE", "random")}
    goal, results = max(score for _, score in curves["random"]), {}
    for name, jobs in curves.items():
        steps, scores = np.array(jobs).T
        reached = np.cumsum(steps)[scores >= goal] / total
        results[name] = 100 * (scores.max() - goal), min(reached, default=math.inf)
    return results


def main() -> None:
    bench, _ = arguments(__doc__)
    results, table = list(on_all_cores(partial(measure, bench), CASES)), []
    for name in results[0]:
        gain, compute = np.array([result[name] for result in results]).T
        table.append(
            (name, gain.mean(), np.median(compute), f"{np.isfinite(compute).sum()} of {len(CASES)}")
        )
    show(
        table, "", "final score - random's (points)", "median compute to reach random's", "reached"
    )


if __name__ == "__main__":
    main()
