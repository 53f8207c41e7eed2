"""The true accuracy of the snapshots that a run recorded. It takes no training or inference."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abas.data.domains import identify, read_all
from abas.data.listing import list_labelled
from abas.ems import snapshots
from abas.ems.snapshots import Snapshot
from abas.errors import InputError
from abas.files import read_versioned
from abas.records import Trial
from abas.runs.folder import FORMAT, Run


@dataclass(frozen=True)
class Graded:
    trial: Trial
    snapshot: Snapshot
    accuracy: float


def graded(run: Run, labelled: Path) -> list[Graded]:
    """Each snapshot once. Images are matched by content, and those with no label are left out."""
    entries, names = list_labelled(labelled)
    index = {name: i for i, name in enumerate(run.plan.classes)}
    known = dict(zip(read_all(identify, (entry.path for entry in entries)), names, strict=True))
    ids = read_versioned(run.images, FORMAT)["target"]["ids"]
    truth = np.array(
        [index.get(known.get(image, ""), -1) for image in ids[: run.plan.settings.probe]]
    )
    if (truth < 0).all():
        raise InputError(f"{labelled} labels none of the target images of {run.path}")
    found: dict[tuple[int, int], Graded] = {}
    for trial in run.history.trials_of(""):
        scored = trial.outcome.state == "scored"
        for snapshot in snapshots.loads(run.read(trial.job.key, "snapshots")) if scored else ():
            accuracy = float((snapshot.classes[:, 0] == truth)[truth >= 0].mean())
            found.setdefault((trial.job.id, snapshot.step), Graded(trial, snapshot, accuracy))
    return list(found.values())


def picked(rows: list[Graded], trial: Trial | None) -> float:
    """The accuracy of the snapshot that the score picked for `trial`."""
    wanted = trial and (trial.job.id, trial.outcome.step)
    return next((r.accuracy for r in rows if (r.trial.job.id, r.snapshot.step) == wanted), np.nan)


def accuracies(run: Run, labelled: Path) -> tuple[float, float]:
    """Of the winner, and of source only."""
    rows = graded(run, labelled)
    return picked(rows, run.history.winner), picked(rows, run.history.source_only)
