"""A paper's setting on every pair of a data set's domains. Unknown flags go to abas."""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np

import abas
from abas.runs.folder import PLAN
from benchmarks.tasks import Bench, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("paper", choices=("abas", "reda"))
    parser.add_argument("data", type=Path)
    parser.add_argument("domains", nargs="+")
    parser.add_argument("--one-way", action="store_true", help="only from the first to the second")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"))
    options, flags = parser.parse_known_args()
    bench = Bench(
        options.data, options.out / "-".join(["papers", options.paper, *flags]).replace("/", "_")
    )
    pairs = list(itertools.permutations(options.domains, 2))[: 1 if options.one_way else None]
    results = []
    for source, target in pairs:
        seen = unseen = options.data / target
        run = bench.out / f"{source}-{target}"
        command = ["search", "--preset=paper"]
        if options.paper == "reda":
            command, (seen, unseen) = ["train", "--preset=reda"], bench.split(run.name, seen)
        command += [f"--source={options.data / source}", f"--target={seen}", f"--out={run}", *flags]
        if (run / PLAN).exists():
            address = abas.status(run).run.plan.settings.address
            command = ["resume", str(run), *[f"--address={address}"] * bool(address)]
        subprocess.run([sys.executable, "-m", "abas", *command], check=True)
        results.append(abas.evaluate(run, unseen))
    accuracies = [100 * result["accuracy"] for result in results]
    show(
        [*zip(map(" to ".join, pairs), accuracies, strict=True), ("mean", np.mean(accuracies))],
        "task",
        "accuracy",
    )
    for key in ("exits", "budgets") * (options.paper == "reda"):
        points = [[(p["compute"], 100 * p["accuracy"]) for p in result[key]] for result in results]
        show(np.mean(points, 0), f"compute ({key})", "accuracy")


if __name__ == "__main__":
    main()
