"""Draw the REDA paper's anytime and budgeted curves, with its four comparisons."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import abas
from abas.files import write_json, write_yaml
from benchmarks.exits import split
from benchmarks.tasks import BACKBONES, Bench, Case, arguments, on_all_cores, show

REDA = {"mu": 1, "temperature": 2.5, "alpha": 0.5, "weight": 1, "width": 256, "depth": 3}
VARIANTS: dict[str, tuple[dict[str, Any], str]] = {
    "REDA": ({}, "o-"),
    "branch on every exit": ({"every_exit": True, "mu": 0}, "s--"),
    "no distillation": ({"mu": 0}, "^-."),
    "no consistency weighting": ({"alpha": 1}, "x:"),
    "no adaptation": ({"method": "none"}, "v--"),
}
SETUPS = {
    "frozen ResNet-50, amazon to webcam": (
        Case("office31", "amazon", "webcam", backbone="resnet50_mean"),
        {},
    ),
    "small MSDNet from scratch, digits": (
        Case("digits", "rendered", "handwritten", backbone="msdnet"),
        {"bottleneck": 64, "exit_width": 64},
    ),
}
STEPS = 900


def measure(bench: Bench, method: str, item: tuple[str, str]) -> dict[str, Any]:
    (case, config), variant = SETUPS[item[0]], item[1]
    out = bench.out / "curves" / f"{case}-{method}-{variant}".replace(" ", "-")
    file = out.with_suffix(".json")
    if not file.exists():
        seen, unseen = split(bench, case)
        write_yaml(
            out.with_suffix(".yaml"),
            {"config": REDA | config | {"method": method} | VARIANTS[variant][0]},
        )
        settings = BACKBONES[case.backbone] | {
            "exit_trials": 0,
            "steps": STEPS,
            "snapshot_every": STEPS,
        }
        shutil.rmtree(out, ignore_errors=True)  # what an interrupted command left
        abas.train(
            bench.domain(case.dataset, case.source),
            seen,
            out,
            config=out.with_suffix(".yaml"),
            **settings,
        )
        write_json(file, abas.evaluate(out, unseen))
    return json.loads(file.read_text())


def main() -> None:
    bench, options = arguments(
        __doc__,
        method={"default": "cdan", "choices": ("dann", "cdan", "mdd")},
        picture={"type": Path, "default": Path("docs/curves.png")},
    )
    items = [(setup, variant) for setup in SETUPS for variant in VARIANTS]
    results = dict(
        zip(items, on_all_cores(partial(measure, bench, options.method), items), strict=True)
    )
    figure = Figure((9, 6.5), layout="constrained")
    for setup, row in zip(SETUPS, figure.subplots(2, 2, sharey="row"), strict=True):
        for (kind, key), axes in zip(
            {"anytime": "exits", "budgeted": "budgets"}.items(), row, strict=True
        ):
            for variant, (_, style) in VARIANTS.items():
                points = np.array(
                    [(p["compute"], 100 * p["accuracy"]) for p in results[setup, variant][key]]
                )
                axes.plot(*points.T, style, label=variant, markersize=4)
            axes.set(xlabel="share of the full compute", ylabel="accuracy (%)")
            axes.set_title(f"{kind}: {setup}", fontsize=10)
        show(
            [(v, *(100 * p["accuracy"] for p in results[setup, v]["exits"])) for v in VARIANTS],
            setup,
            *"12345",
        )
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        fontsize=9,
    )
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
