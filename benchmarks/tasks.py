"""The standard tasks, and what the benchmarks share."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from abas.cluster import resources
from abas.data import digits
from abas.data.listing import list_images, list_labelled
from abas.models.backbone import Layout
from abas.progress import Progress
from abas.runs.folder import PLAN, Plan, Run
from abas.workflow import start
from abas.workflow.prepare import Preparation
from abas.workflow.request import Request
from benchmarks import emoji
from benchmarks.timing import SPAWN, one_thread

DOMAINS = {
    "office31": ("amazon", "dslr", "webcam"),
    "pacs": ("photo", "cartoon", "sketch"),
    "digits": ("rendered", "handwritten"),
    "emoji": tuple(emoji.FONTS),
}
DRAWN = {"digits": digits.write, "emoji": emoji.write}
CONDITIONS = ("whole", "tail", "half")
BACKBONES = {
    "dinov2": {},
    "resnet50": {"backbone": "resnet50.tv_in1k"},
    "resnet50_mean": {"backbone": "resnet50.tv_in1k", "pooling": "mean"},
    "resnet50_96": {"backbone": "resnet50.tv_in1k", "image_size": 96},
    "resnet50_96_mean": {"backbone": "resnet50.tv_in1k", "image_size": 96, "pooling": "mean"},
    "resnet18": {
        "backbone": "resnet18.a1_in1k",
        "finetune": "last",
        "image_size": 96,
        "space": "finetune",
    },
    "msdnet": {"backbone": "msdnet_small", "finetune": "all", "image_size": 16, "space": "scratch"},
}


@dataclass(frozen=True)
class Case:
    dataset: str
    source: str
    target: str
    condition: str = "whole"
    backbone: str = "dinov2"
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.backbone}-{self.source}-{self.target}-{self.condition}-{self.seed}"


def cases(dataset: str, conditions: Iterable[str] = CONDITIONS, **fields: Any) -> list[Case]:
    pairs = list(itertools.permutations(DOMAINS[dataset], 2))[: 1 if dataset == "digits" else None]
    return [Case(dataset, *pair, condition, **fields) for condition in conditions for pair in pairs]


def standard() -> list[Case]:
    return cases("office31") + cases("pacs")


def kept(labels: np.ndarray, condition: str, rng: np.random.Generator) -> np.ndarray:
    """A mask of the images that a target has. `mild` and `even` are for tuning the guide."""
    classes = labels.max() + 1
    rank, lots = rng.permutation(classes)[labels], rng.random(len(labels))
    if condition == "even":
        counts = np.bincount(labels)
        return lots < 1.5 * counts.min() / counts[labels]
    if condition == "dominated":  # four fifths are of one class
        return (rank == 0) | (lots < (rank == 0).sum() / 4 / (rank > 0).sum())
    if condition == "half":
        return rank < (classes + 1) // 2
    return lots < {"whole": 1.0, "mild": 4.0, "tail": 20.0}[condition] ** (-rank / (classes - 1))


def _request(case: Case, settings: dict[str, Any]) -> Request:
    return Request.of(None, BACKBONES[case.backbone] | {"seed": case.seed, "workers": 0} | settings)


@dataclass(frozen=True)
class Bench:
    data: Path
    out: Path

    def folder(self, dataset: str) -> Path:
        if dataset not in DRAWN:
            return self.data / dataset
        if not (self.out / dataset).exists():
            DRAWN[dataset](self.out / dataset)
        return self.out / dataset

    def domain(self, dataset: str, name: str) -> Path:
        return self.folder(dataset) / name

    def target(self, case: Case) -> Path:
        """A list of the target's images under the case's condition, without their labels."""
        entries, names = list_labelled(self.domain(case.dataset, case.target))
        rng = np.random.default_rng(list(f"{case.source} {case.target}".encode()))
        mask = kept(np.unique(names, return_inverse=True)[1], case.condition, rng)
        return self.listed(str(case), [e.path for e in itertools.compress(entries, mask)])

    def preparation(self, case: Case, **settings: Any) -> tuple[Preparation, Plan]:
        """The first half of a search, for benchmarks that run trials themselves."""
        source, request = self.domain(case.dataset, case.source), _request(case, settings)
        plan, inputs = start.plan(source, self.target(case), request, False, Progress())
        return Preparation(inputs.source, inputs.target, Layout(**plan.layout)), plan

    def split(self, name: str, target: Path) -> tuple[Path, Path]:
        """Lists of the 80% of a target that training sees, and of the rest."""
        paths = np.array([entry.path for entry in list_images(target)])
        order = np.random.default_rng(0).permutation(len(paths))
        seen, unseen = np.split(paths[order], [int(0.8 * len(paths))])
        return self.listed(f"{name}-seen", [*seen]), self.listed(f"{name}-unseen", [*unseen])

    def listed(self, name: str, paths: list[Path]) -> Path:
        file = self.out / "lists" / f"{name}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{path.absolute()}\n" for path in paths))
        return file

    def search(self, group: str, case: Case, target: Path | None = None, **settings: Any) -> Run:
        """`abas search` in this process and without a report. A run that exists is continued."""
        out, now = self.out / group / str(case), time.monotonic()
        if (out / PLAN).exists():
            run = Run(out)
            done = run.history.state == "finished"
            return run if done else start.resume(out, run.plan.settings, Progress(), now)
        source, request = self.domain(case.dataset, case.source), _request(case, settings)
        return start.begin(
            source, target or self.target(case), out, request, False, Progress(), now
        )


def arguments(description: str | None, **more: dict[str, Any]) -> tuple[Bench, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds office31/ and pacs/")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"))
    for name, options in more.items():
        parser.add_argument(f"--{name}", **options)
    parsed = parser.parse_args()
    return Bench(parsed.data.resolve(), parsed.out.resolve()), parsed


def on_all_cores[T](work: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    with ProcessPoolExecutor(resources.cpus(), SPAWN, one_thread) as pool:
        yield from pool.map(work, items)


def as_flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def show(rows: Iterable[Iterable[object]], *headers: str) -> None:
    print(tabulate(rows, headers, "github", floatfmt=".2f"), end="\n\n", flush=True)
