"""What the report shows beyond the journal, read from the run's files. It runs no model."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from safetensors.torch import load
from torch import Tensor

from abas.config import Config
from abas.data import images
from abas.data.listing import list_images
from abas.ems import snapshots
from abas.ems.snapshots import Snapshot
from abas.errors import InputError, RunError
from abas.files import read_versioned
from abas.models.backbone import Layout
from abas.models.exits import Exits
from abas.models.thresholds import HeldOut
from abas.records import Trial
from abas.runs.folder import FORMAT, Run

THUMBNAILS = 12


@dataclass(frozen=True)
class Thumbnail:
    name: str
    label: str
    confidence: float
    png: str


@dataclass
class Evidence:
    run: Run

    @cached_property
    def listed(self) -> dict[str, Any]:
        return read_versioned(self.run.images, FORMAT)

    def snapshot(self, trial: Trial) -> Snapshot:
        return snapshots.at(self.run.read(trial.job.key, "snapshots"), trial.outcome.step)

    def shares(self, trial: Trial) -> np.ndarray:
        predicted = self.snapshot(trial).classes[:, 0]
        return np.bincount(predicted, minlength=len(self.run.plan.classes)) / len(predicted)

    def features(self, trial: Trial) -> list[np.ndarray]:
        """A sample of the source's and of the target's, or nothing if the model is gone."""
        model = self._model(trial)
        return [model[f"sample.{name}"].float().numpy() for name in ("source", "target") if model]

    def held_out(self) -> HeldOut | None:
        plan, trial = self.run.plan, self.run.history.exits or self.run.winner
        model = self._model(trial)
        count = len(model.get("held_out.agrees", ()))
        if count < 2:
            return None
        exits = Exits(Layout(**plan.layout), Config.of(trial.job.config), count, len(plan.classes))
        return HeldOut.stored(exits.costs, model)

    def thumbnails(self) -> dict[str, list[Thumbnail]]:
        """The target images that the winner is most and least sure of, if they are still there."""
        try:
            entries = list_images(self.run.path / self.run.plan.target)
        except InputError:
            return {}
        paths, picked = (
            {entry.name: entry.path for entry in entries},
            self.snapshot(self.run.winner),
        )
        # In half precision the top probability is mostly 1, and the runner-up's breaks the tie.
        order = np.lexsort((-picked.probabilities[:, 1], picked.probabilities[:, 0]))
        shown: dict[str, list[Thumbnail]] = {"Most confident": [], "Least confident": []}
        for group, rows in zip(shown.values(), (order[::-1], order), strict=True):
            for row in rows[:THUMBNAILS]:
                name, file = self.listed["target"]["names"][row], io.BytesIO()
                try:
                    Image.fromarray(images.decode(paths[name], 96)).save(file, "PNG")
                except (KeyError, images.UnreadableError):
                    continue
                label, png = (
                    self.run.plan.classes[picked.classes[row, 0]],
                    base64.b64encode(file.getvalue()),
                )
                group.append(
                    Thumbnail(name, label, float(picked.probabilities[row, 0]), png.decode())
                )
        return shown

    def _model(self, trial: Trial) -> dict[str, Tensor]:
        try:
            return load(self.run.read(trial.job.key, "model"))
        except RunError:  # a running master may just have replaced it
            return {}
