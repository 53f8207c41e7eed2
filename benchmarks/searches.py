"""Default searches on the standard tasks, with all that is fitted taken from other data sets.

Early exits are left out: on a frozen backbone they cannot change the top exit.
"""

from functools import partial
from typing import Any

import numpy as np

from abas.oracle.labels import graded, picked
from benchmarks.selection import held_out_settings
from benchmarks.tasks import Bench, Case, arguments, cases, on_all_cores, show, standard

GROUPS = {
    **{f"Office-31, seed {seed}": cases("office31", ["whole"], seed=seed) for seed in range(3)},
    "PACS": cases("pacs", ["whole"]),
    "Office-31, ResNet-50": cases("office31", ["whole"], backbone="resnet50"),
    **{f"{name}, {c}": cases(name, [c]) for name in ("office31", "pacs") for c in ("tail", "half")},
    "all 36 cases": standard(),
    "emoji, all three targets": cases("emoji"),
}


def measure(bench: Bench, case: Case, group: str = "searches", **settings: Any) -> list[float]:
    run = bench.search(group, case, exits=1, **held_out_settings(bench, case), **settings)
    rows = graded(run, bench.domain(case.dataset, case.target))
    accuracies = (
        picked(rows, run.history.source_only),
        picked(rows, run.winner),
        max(r.accuracy for r in rows),
    )
    print(case, *(f"{100 * accuracy:.1f}" for accuracy in accuracies), flush=True)
    return [100 * accuracy for accuracy in accuracies]


def compare(groups: dict[str, list[list[float]]]) -> None:
    table = []
    for name, results in groups.items():
        baseline, winner, best = np.array(results).T
        means = baseline.mean(), winner.mean(), best.mean(), (best - winner).mean()
        table.append((name, *means, (winner - baseline).min()))
    show(table, "", "source only", "abas", "best by labels", "regret", "worst against source only")


def main() -> None:
    bench, _ = arguments(__doc__)
    everything = list(dict.fromkeys(case for group in GROUPS.values() for case in group))
    results = dict(zip(everything, on_all_cores(partial(measure, bench), everything), strict=True))
    compare({name: [results[case] for case in group] for name, group in GROUPS.items()})


if __name__ == "__main__":
    main()
