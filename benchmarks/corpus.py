"""Record random trials on the standard tasks, with every signal and prediction. It is resumable."""

from functools import partial
from pathlib import Path
from typing import Any

from abas.files import read_yaml, write_yaml
from abas.searching.space import BUILT_IN
from benchmarks.tasks import BACKBONES, Bench, Case, arguments, cases, on_all_cores, standard

SIZES = {"dinov2": (16, 450), "resnet50": (16, 450), "msdnet": (10, 450)}
"""Trials and steps."""


def all_cases() -> list[Case]:
    resnet = cases("office31", ["whole"], backbone="resnet50")
    return standard() + resnet + cases("digits", ["whole", "tail"], backbone="msdnet")


def space_with(bench: Bench, case: Case, name: str, start: list[dict[str, Any]]) -> Path:
    """The case's built-in space, with other starting configurations."""
    built_in = BACKBONES[case.backbone].get("space", "default")
    file = bench.out / "spaces" / f"{built_in}-{name}.yaml"
    write_yaml(file, read_yaml(BUILT_IN / f"{built_in}.yaml") | {"start": start})
    return file


def record(bench: Bench, case: Case) -> str:
    trials, steps = SIZES[case.backbone]
    bench.search(
        "corpus",
        case,
        space=space_with(bench, case, "random", []),
        sampler="random",
        all_signals=True,
        exits=1,
        trials=trials,
        steps=steps,
        min_steps=steps,
        snapshot_every=steps // 6,
    )
    return str(case)


if __name__ == "__main__":
    bench, _ = arguments(__doc__)
    bench.domain("digits", "rendered")
    for name in on_all_cores(partial(record, bench), all_cases()):
        print(name, flush=True)
