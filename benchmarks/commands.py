"""Time the commands as users run them."""

import csv
import os
import random
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from abas.data.listing import list_labelled
from benchmarks import processes
from benchmarks.processes import Usage
from benchmarks.tasks import Bench, arguments, as_flags, show


def report(usages: dict[str, Usage]) -> None:
    show(
        [(name, u.seconds, u.peak_gb or "") for name, u in usages.items()], "", "seconds", "peak GB"
    )


def own_cache(root: Path) -> Callable[..., Usage]:
    """The command line, with a cache that starts empty."""
    return partial(processes.abas, env=os.environ | {"ABAS_CACHE": str(root / "cache")})


def office(bench: Bench, root: Path) -> None:
    """From amazon to a flat, unlabelled copy of webcam, with the default settings."""
    pairs = list(zip(*list_labelled(bench.domain("office31", "webcam")), strict=True))
    random.Random(0).shuffle(pairs)
    (flat := root / "flat").mkdir()
    for number, (entry, _) in enumerate(pairs):
        shutil.copyfile(entry.path, flat / f"{number}.jpg")
    abas, run = own_cache(root), root / "cold"
    task = as_flags({"source": bench.domain("office31", "amazon"), "target": flat})
    usages = {"search, cold cache": abas("search", *task, "--out", run)}
    usages["search, warm cache"] = abas("search", *task, "--out", root / "warm")
    usages["predict"] = abas("predict", run, flat, "--out", root / "predictions.csv")
    usages["export"] = abas("export", run, "--out", root / "model")
    usages |= {
        "report": abas("report", run),
        "status": abas("status", run),
        "--help": abas("--help"),
    }
    report(usages)
    rows = csv.DictReader((root / "predictions.csv").read_text().splitlines())
    right = sum(row["label"] == pairs[int(Path(row["path"]).stem)][1] for row in rows)
    print(f"accuracy of predict: {right / len(pairs):.1%}\n{usages['search, cold cache'].output}")


def largest(bench: Bench, root: Path) -> None:
    """The standard task with the most images to run the backbone on."""
    task = {"source": bench.domain("pacs", "cartoon"), "target": bench.domain("pacs", "sketch")}
    search = partial(own_cache(root), "search", *as_flags(task), "--out")
    report({f"cartoon to sketch, {kind} cache": search(root / kind) for kind in ("cold", "warm")})


def demo(bench: Bench, root: Path) -> None:
    usage = own_cache(root)("demo", "--out", root / "demo")
    report({"demo": usage})
    print(usage.output)


def main() -> None:
    parts = {part.__name__: part for part in (office, largest, demo)}
    bench, options = arguments(__doc__, parts={"nargs": "+", "choices": parts, "default": [*parts]})
    for name in options.parts:
        shutil.rmtree(root := bench.out / "commands" / name, ignore_errors=True)
        root.mkdir(parents=True)
        parts[name](bench, root)


if __name__ == "__main__":
    main()
