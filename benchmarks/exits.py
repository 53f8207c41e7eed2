"""Early exits on Office-31, on the 20% of each target that training never saw."""

import json
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np

import abas
from abas import memory
from abas.data.listing import list_images
from abas.deploy.predict import Predictor
from abas.files import read_yaml, write_json, write_yaml
from abas.runs.folder import Run
from benchmarks.selection import held_out_settings
from benchmarks.tasks import Bench, Case, arguments, cases, on_all_cores, show

BUDGET = 0.5


def split(bench: Bench, case: Case) -> tuple[Path, Path]:
    return bench.split(str(case), bench.domain(case.dataset, case.target))


def measure(bench: Bench, case: Case) -> list[float]:
    """A short search of the branch, the default search of the exits, and the same with mu = 1."""
    seen, unseen = split(bench, case)
    run = bench.search("exits", case, seen, trials=3, **held_out_settings(bench, case))
    result = run.path / "measured.json"
    if not result.exists():
        config = read_yaml(abas.export(run.path, run.path / "export", "config")[0])
        config["exit_config"]["mu"] = 1
        write_yaml(run.path / "paper.yaml", config)
        paper = run.path / "paper"
        shutil.rmtree(paper, ignore_errors=True)  # what an interrupted command left
        abas.train(run.plan.source, seen, paper, config=run.path / "paper.yaml")
        first = abas.predict(paper, unseen, exit=1)
        evaluated = abas.evaluate(run.path, unseen)
        (half,) = (row for row in evaluated["budgets"] if row["budget"] == BUDGET)
        figures = [
            evaluated["accuracy"],
            half["accuracy"],
            half["compute"],
            evaluated["exits"][0]["accuracy"],
        ]
        write_json(
            result, [*figures, np.mean([p.label == Path(p.path).parent.name for p in first])]
        )
    return [100 * figure for figure in json.loads(result.read_text())]


def speeds(bench: Bench, case: Case) -> list[float]:
    """Images a second, decoding included: in full, within the budget, and at each early exit."""
    predictor = Predictor(abas.load(bench.out / "exits" / str(case)))
    entries, model = list_images(split(bench, case)[1])[:128], predictor.model
    choices = [model.thresholds(), model.thresholds(budget=BUDGET)]
    choices += [model.thresholds(exit) for exit in range(1, len(model.costs))] * (
        case.source == "amazon" and case.target == "webcam"
    )
    entries = (entries * 2)[:128]
    predictor.predict(entries[:8], choices[0])
    rates = []
    for thresholds in choices:
        started = time.perf_counter()
        predictor.predict(entries, thresholds)
        rates.append(len(entries) / (time.perf_counter() - started))
    return rates


def main() -> None:
    bench, options = arguments(__doc__, timed={"action": "store_true", "help": "also time predict"})
    memory.keep_freed_blocks()
    for backbone in ("dinov2", "resnet50"):
        tasks = cases("office31", ["whole"], backbone=backbone)
        rows = list(on_all_cores(partial(measure, bench), tasks))
        named = [*zip(map(str, tasks), rows, strict=True), ("mean", np.mean(rows, 0))]
        show(
            [(name, *row) for name, row in named],
            "",
            "top",
            "at budget 0.5",
            "compute",
            "exit 1",
            "exit 1, mu = 1",
        )
        if options.timed:
            rates = [speeds(bench, case) for case in tasks]
            full, half = np.mean([rate[:2] for rate in rates], 0)
            show([(full, half, half / full)], "images a second", "at budget 0.5", "ratio")
            costs = abas.load(Run(bench.out / "exits" / str(tasks[1])).path).costs
            show(
                [(c, 1000 / r) for c, r in zip(costs, [*rates[1][2:], rates[1][0]], strict=True)],
                "compute at exit",
                "ms an image",
            )


if __name__ == "__main__":
    main()
