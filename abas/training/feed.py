"""Batches, as a function of the seed and the step, so that resuming needs no loader state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from abas import hardware
from abas.config import Config
from abas.data.augment import DRAWS
from abas.models.backbone import Hidden
from abas.training.frozen import AUGMENTED, PLAIN
from abas.training.task import Task

ALONE = 0.3
"""The affinity that an image has for itself, when a neighbour is drawn."""


@dataclass(frozen=True)
class Inputs:
    """Some images, as far through the backbone as it is frozen."""

    taps: list[Tensor]
    """Features for the exits that sit on the frozen part."""
    hidden: Hidden
    """The input of the first block that trains, if any does."""

    @staticmethod
    def join(parts: Sequence["Inputs"]) -> "Inputs":
        return Inputs(
            [torch.cat(tensors) for tensors in zip(*(part.taps for part in parts), strict=True)],
            [torch.cat(tensors) for tensors in zip(*(part.hidden for part in parts), strict=True)],
        )


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    """Source images, then, if the trial uses them, as many target images and as many neighbours."""
    labels: Tensor
    rows: np.ndarray
    """Which target images these are."""
    again: Inputs | None
    """The same target images under another augmentation, for consistency weighting."""


class Feed:
    def __init__(self, task: Task, config: Config, places: list[int], teaching: bool) -> None:
        """With `teaching`, only the early exits train, and nothing is drawn for the top one."""
        self.task = task
        self._taps = [f"tap{place}" for place in places if place < task.start]
        self._labels = torch.tensor(task.labels)
        early = len(places) > 1
        distils = early and config.mu > 0
        self._uses_target = distils or not config.source_only
        self._uses_again = distils and config.alpha < 1
        self._uses_neighbours = config.neighbours > 0 and not teaching
        self._teaching = teaching
        self._targets = task.target_split[0] if early else np.arange(task.targets)
        self._sources = task.source_split[0]
        self._source_odds = self._class_odds(config.reweight)[self._labels[self._sources]].cumsum(0)

    def batch(self, step: int) -> Batch:
        rng = np.random.default_rng([self.task.settings.seed, step])
        size = self.task.settings.batch
        picks = np.searchsorted(
            self._source_odds.numpy(), rng.random(size) * float(self._source_odds[-1])
        )
        sources, rows = (
            self._sources[picks],
            self._targets[rng.integers(len(self._targets), size=size)],
        )
        view, other = rng.permutation([PLAIN, *AUGMENTED])[:2].tolist()
        if not self._teaching and self.task.start:
            view, other = PLAIN, AUGMENTED[step % 2]  # cached source features are plain too
        parts = [self.inputs("source", sources, PLAIN, rng)]
        if self._uses_target:
            parts.append(self.inputs("target", rows, view, rng))
        if self._uses_neighbours:
            parts.append(self.inputs("target", self._neighbours(rows, rng), view, rng))
        again = self.inputs("target", rows, other, rng) if self._uses_again else None
        return Batch(Inputs.join(parts), self._labels[sources].to(hardware.device()), rows, again)

    def inputs(
        self,
        domain: str,
        rows: np.ndarray,
        view: int = PLAIN,
        rng: np.random.Generator | None = None,
    ) -> Inputs:
        """The cached `view`, or, where nothing is frozen, pixels that `rng` augments afresh."""
        task = self.task
        if task.start == 0:
            pixels = task.column(domain, "pixels")[rows]
            if rng is None:
                return Inputs([], [task.views.plain(pixels)])
            draws = torch.from_numpy(rng.random((len(rows), DRAWS), np.float32))
            return Inputs([], [task.views.augmented(pixels, draws)])
        scales = task.layout.scales if task.start <= task.layout.top else 0
        keys = [*self._taps, *(f"hidden{scale}" for scale in range(scales))]
        tensors = [task.column(f"{domain}{view}", key)[rows].float() for key in keys]
        return Inputs(tensors[: len(self._taps)], tensors[len(self._taps) :])

    def _class_odds(self, reweight: float) -> Tensor:
        """How much more often to draw each class, for the source's shares to match the target's."""
        source = torch.bincount(self._labels).double()
        target = torch.bincount(self.task.guide["label"], minlength=len(source)).double()
        return ((target / target.mean() + 0.1) / source) ** reweight

    def _neighbours(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One neighbour of each row, drawn by affinity. With none, or a held-out one, the row."""
        affinity = self.task.guide["affinity"].numpy()[rows]
        draws = affinity / rng.exponential(size=affinity.shape)
        neighbours = self.task.guide["neighbours"].numpy()[rows, draws.argmax(1)]
        alone = ALONE / rng.exponential(size=len(rows)) > draws.max(1)
        return np.where(alone | (neighbours >= len(self._targets)), rows, neighbours)
