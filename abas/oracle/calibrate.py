"""Fitting a score to accuracy, on runs whose target labels are known."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import lsq_linear

from abas.ems import scores
from abas.ems.scores import PAPER_SIGNALS, Score
from abas.errors import InputError
from abas.files import write_json
from abas.oracle.labels import Graded, graded
from abas.runs.folder import Run

PENALTY = 0.05
MARGIN = 0.01
"""An adapted model must be worth one point more than source only."""
LEAST_SHARE = 0.1
"""A signal with less of the weight gets none: its noise would only reorder near ties."""
LEAST_SPREAD = 0.003
RISING = (
    *("silhouette", "calinski_harabasz", "source_accuracy", "consistency", "v_measure"),
    *("neighbour_agreement", "nearest_agreement", "aligned_agreement", "guide_belief"),
)
FALLING = ("entropy",)


def fit(groups: Sequence[list[Graded]], names: Sequence[str]) -> Score:
    """Ridge regression on the differences within each run, since only those decide a pick.

    Each run counts alike, however far apart its trials are. A signal whose direction is known
    keeps its sign: a wrong one would not carry over to new data.
    """
    xs = [np.array([[row.snapshot.signals[name] for name in names] for row in g]) for g in groups]
    ys = [np.array([row.accuracy for row in group]) for group in groups]
    sizes = [np.sqrt(len(y)) * (y.std() + LEAST_SPREAD) for y in ys]
    x, y = (
        np.concatenate([(a - a.mean(0)) / size for a, size in zip(parts, sizes, strict=True)])
        for parts in (xs, ys)
    )
    scale = np.linalg.norm(x, axis=0) + 1e-9
    weights = _ridge(x / scale, y, names)
    kept = np.abs(weights) >= min(LEAST_SHARE * np.abs(weights).sum(), np.abs(weights).max())
    weights = _ridge(kept * x / scale, y, names) * kept / scale
    intercept = np.mean([(b - a @ weights).mean() for a, b in zip(xs, ys, strict=True)])
    return Score(
        dict(zip(names, (weights.round(6) + 0).tolist(), strict=True)),
        round(float(intercept), 6),
        MARGIN,
    )


def _ridge(x: np.ndarray, y: np.ndarray, names: Sequence[str]) -> np.ndarray:
    design = np.vstack([x, np.sqrt(PENALTY) * np.eye(len(names))])
    bounds = (
        np.where(np.isin(names, RISING), 0, -np.inf),
        np.where(np.isin(names, FALLING), 0, np.inf),
    )
    weights: np.ndarray = lsq_linear(design, np.pad(y, (0, len(names))), bounds, "bvls").x
    return weights


def calibrate(pairs: Sequence[tuple[Path, Path]], out: Path, signals: list[str] | None) -> Score:
    names = PAPER_SIGNALS if signals == ["paper"] else signals or list(scores.load("ems").weights)
    runs, groups = [Run(path) for path, _ in pairs], []
    for run, (_, labelled) in zip(runs, pairs, strict=True):
        groups.append(rows := graded(run, labelled))
        if len(rows) < 2:
            raise InputError(f"{run.path} has too few snapshots to compare")
        if missing := [name for name in names if name not in rows[0].snapshot.signals]:
            raise InputError(
                f"{run.path} did not record {', '.join(missing)}: search with --all-signals"
            )
    described = [
        {
            "run": run.path.resolve().name,
            "backbone": run.plan.settings.backbone,
            "data": run.plan.fingerprint,
        }
        for run in runs
    ]
    origin = {"runs": described, "snapshots": sum(map(len, groups))}
    score = replace(fit(groups, names), guide=runs[0].plan.score["guide"], fitted_on=origin)
    write_json(out, score.to_json())
    return score
