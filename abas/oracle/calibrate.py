"""Fitting a score to accuracy, on runs whose target labels are known."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

from abas.ems import scores
from abas.ems.scores import PAPER_SIGNALS, Score
from abas.errors import InputError
from abas.files import write_json
from abas.oracle.labels import Graded, graded
from abas.runs.folder import Run

PENALTY = 0.01
MARGIN = 0.01


def fit(groups: Sequence[list[Graded]], names: Sequence[str]) -> Score:
    """Ridge regression on the differences within each run, since only those decide a pick."""
    xs = [np.array([[row.snapshot.signals[name] for name in names] for row in g]) for g in groups]
    ys = [np.array([row.accuracy for row in group]) for group in groups]
    x, y = (np.concatenate([part - part.mean(0) for part in parts]) for parts in (xs, ys))
    weights = np.concatenate([np.full(len(part), 1 / len(part) / len(ys)) for part in ys])
    scale = np.sqrt(weights @ x**2) + 1e-9
    coefficients = Ridge(PENALTY, fit_intercept=False).fit(x / scale, y, weights).coef_ / scale
    intercept = weights @ (np.concatenate(ys) - np.concatenate(xs) @ coefficients)
    return Score(
        dict(zip(names, coefficients.round(6).tolist(), strict=True)),
        round(float(intercept), 6),
        MARGIN,
    )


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
    score = replace(
        fit(groups, names), fitted_on={"runs": described, "snapshots": sum(map(len, groups))}
    )
    write_json(out, score.to_json())
    return score
