"""Every command, and the same verb in Python, on made-up tasks of growing size.

The default backbone sees small images and the searches are short, so that abas's own costs are not
hidden behind the backbone's and the trials'. The features are as wide as ever.
"""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import abas
from benchmarks import processes
from benchmarks.synthetic import synthetic
from benchmarks.tasks import arguments, as_flags, show

PHOTO_SIDE = 3464
"""Twelve megapixels. One target image in 200 is this large."""
SETTINGS = {"image_size": 42, "trials": 4, "exit_trials": 2}


@dataclass(frozen=True)
class Size:
    sources: int
    targets: int
    classes: int
    verbs: tuple[str, ...] = ()
    """If given, these commands alone, and no Python."""


SIZES = {
    "tiny": Size(60, 40, 3),
    "4k": Size(3200, 800, 345),
    "40k": Size(32_000, 8000, 345),
    "280k": Size(224_000, 56_000, 12, ("search", "status")),
}


def calls(data: Path, out: Path) -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """For each verb: its leading arguments and its options, which both interfaces share."""
    run, target = out / "run", data / "target"
    task = {"source": data / "source", "target": target}
    return {
        "check": ([], task | SETTINGS),
        "search": ([], task | SETTINGS | {"out": run}),
        "resume": ([run], {"trials": 5}),
        "status": ([run], {}),
        "report": ([run], {}),
        "export": ([run], {"out": out / "model"}),
        "train": ([], task | {"config": out / "model" / "best.yaml", "out": out / "again"}),
        "predict": ([run, target], {"out": out / "predictions.csv"}),
        "evaluate": ([run], {"labelled": target}),
        "calibrate": ([], {"out": out / "score.json"}),
    }


def measure(root: Path, size: Size) -> list[list[object]]:
    synthetic(root / "source", size.sources, 96, size.classes)
    synthetic(root / "target", size.targets, 96, size.classes)
    photos = synthetic(root / "photos", size.targets // 200, PHOTO_SIDE, size.classes)
    for photo in photos.glob("*/*"):
        photo.rename(root / "target" / photo.parent.name / f"photo{photo.name}")
    rows: dict[str, list[object]] = {}
    for interface in ("command", "python")[: 1 if size.verbs else 2]:
        out = root / interface
        graded = out / "run", root / "target"
        with patch.dict(os.environ, ABAS_CACHE=str(out / "cache")):
            for verb, (leading, options) in calls(root, out).items():
                if size.verbs and verb not in size.verbs:
                    continue
                if interface == "command":
                    leading = ["--run", *graded] if verb == "calibrate" else leading
                    usage = processes.abas(verb, *leading, *as_flags(options))
                    rows[verb] = [verb, usage.seconds, usage.needed_gb, usage.peak_gb]
                else:
                    started = time.monotonic()
                    getattr(abas, verb)(
                        *([[graded]] if verb == "calibrate" else leading), **options
                    )
                    rows[verb].append(time.monotonic() - started)
    return list(rows.values())


def main() -> None:
    sizes = {"nargs": "+", "choices": SIZES, "default": [*SIZES]}
    bench, options = arguments(__doc__, sizes=sizes)
    for name in options.sizes:
        shutil.rmtree(root := bench.out / "growth" / name, ignore_errors=True)
        rows = measure(root, SIZES[name])
        show(rows, name, "command (s)", "GB needed", "GB with mapped files", "Python (s)")
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
