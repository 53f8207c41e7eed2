"""Record random trials on the standard tasks, with every signal and prediction. It is resumable."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from abas.ems import scores
from abas.ems.scores import Score
from abas.files import read_yaml, write_json, write_yaml
from abas.searching.space import BUILT_IN
from benchmarks import guide
from benchmarks.tasks import BACKBONES, Bench, Case, arguments, cases, on_all_cores, standard

SIZES = {"dinov2": (16, 450), "resnet50": (16, 450), "resnet18": (8, 300), "msdnet": (10, 450)}
"""Trials and steps."""
SEED = 1000
"""Not a search's usual seed, whose random proposals would then repeat the portfolio."""
GROUPS = {
    "Office-31 and PACS": standard(),
    "emoji": cases("emoji"),
    "Office-31, ResNet-50": cases("office31", ["whole"], backbone="resnet50"),
    "ResNet-18, last stage": [
        Case(*task, condition, "resnet18")
        for task in (("office31", "amazon", "webcam"), ("pacs", "photo", "cartoon"))
        for condition in ("whole", "tail", "half")
    ],
    "digits, end to end": cases("digits", ["whole", "tail"], backbone="msdnet"),
}


def space_with(bench: Bench, case: Case, name: str, start: list[dict[str, Any]]) -> Path:
    """The case's built-in space, with other starting configurations."""
    built_in = BACKBONES[case.backbone].get("space", "default")
    file = bench.out / "spaces" / f"{built_in}-{name}.yaml"
    write_yaml(file, read_yaml(BUILT_IN / f"{built_in}.yaml") | {"start": start})
    return file


def score_with(bench: Bench, case: Case, name: str, score: Score) -> Path:
    """A file with `score`, and a guide whose constants have not seen the case's data set."""
    file = bench.out / "scores" / f"{name}-{case.dataset}.json"
    write_json(file, replace(score, guide=guide.held_out(bench, case.dataset)).to_json())
    return file


def record(bench: Bench, case: Case) -> str:
    trials, steps = SIZES[case.backbone]
    bench.search(
        "corpus",
        case,
        space=space_with(bench, case, "random", []),
        score=score_with(bench, case, "corpus", scores.load("source_accuracy")),
        seed=SEED,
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
    guide.tune_all(bench)
    for name in on_all_cores(partial(record, bench), itertools.chain(*GROUPS.values())):
        print(name, flush=True)
