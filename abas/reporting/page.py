"""Filling the page."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from abas.config import ADDED_TERMS, Config
from abas.files import write_bytes
from abas.records import Trial
from abas.reporting import figures
from abas.reporting.evidence import Evidence
from abas.runs.summary import Summary

ENOUGH_TRIALS = 6
MAX_ROWS = 1000


def write(summary: Summary) -> Path:
    run = summary.run
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    rows = [(trial, Config.of(trial.job.config).describe()) for trial in summary.trials[:MAX_ROWS]]
    sections = _search(summary) | _model(summary) if summary.best else {}
    page = template.render(
        run=run,
        state=run.state(),
        verdict=summary.verdict(),
        winner=summary.best,
        rows=rows,
        **sections,
    )
    write_bytes(run.report, page.encode(errors="replace"))
    return run.report


def _score(trial: Trial) -> float:
    return trial.outcome.score or 0.0


def _search(summary: Summary) -> dict[str, Any]:
    history = summary.run.history
    scored = [trial for trial in history.trials_of("") if trial.outcome.score is not None]
    baseline = history.source_only.outcome.score if history.source_only else None
    times = [history.times[trial.job.key] for trial in scored]
    sections: dict[str, Any] = {
        "progress": figures.progress(times, [*map(_score, scored)], baseline)
    }
    scored = [trial for trial in scored if not trial.job.is_part]
    promoted = [trial for trial in scored if trial.job.previous]
    if promoted:
        before = [history.trials[trial.job.key_at(trial.job.previous)] for trial in promoted]
        sections["budgets"] = figures.budgets([*map(_score, before)], [*map(_score, promoted)])
    entered = [t for t in scored if not t.job.previous and t.job.origin != "source-only"]
    if len(entered) >= ENOUGH_TRIALS:
        sections |= _hyperparameters(entered, summary.run.plan.space["parameters"])
    return sections


def _hyperparameters(trials: list[Trial], space: dict[str, Any]) -> dict[str, Any]:
    """Importance is a random forest's, fitted from the hyperparameters to the score's rank."""
    from sklearn.ensemble import RandomForestRegressor

    columns, effects = {}, {}
    for name, spec in space.items():
        values = [getattr(Config.of(trial.job.config), name) for trial in trials]
        active = [
            (v, _score(t)) for v, t in zip(values, trials, strict=True) if name in t.job.config
        ]
        if len({value for value, _ in active}) > 1:
            columns[name] = np.unique(values, return_inverse=True)[1]
            log = spec.get("log", False) and all(value > 0 for value, _ in active)
            effects[name] = figures.effect(
                name, [v for v, _ in active], [s for _, s in active], log
            )
    if not columns:
        return {}
    ranks = np.argsort(np.argsort([*map(_score, trials)]))
    forest = RandomForestRegressor(50, max_features=0.5, random_state=0)
    forest.fit(np.stack([*columns.values()], 1), ranks)
    ranked = dict(
        sorted(zip(columns, forest.feature_importances_, strict=True), key=lambda p: -p[1])
    )
    return {
        "importance": figures.bars(ranked, "importance"),
        "effects": {n: effects[n] for n in ranked},
    }


def _model(summary: Summary) -> dict[str, Any]:
    run, evidence = summary.run, Evidence(summary.run)
    winner, baseline, classes = run.winner, run.history.source_only, run.plan.classes
    compared = {"before: source only": baseline, "after: the winner": winner}
    samples = {title: evidence.features(trial) for title, trial in compared.items() if trial}
    labels = evidence.listed["source"]["labels"]
    config, held = Config.of(winner.job.config), evidence.held_out()
    return {
        "config": asdict(config),
        "added": {term: getattr(config, term) for term in ADDED_TERMS if getattr(config, term)},
        "baseline": baseline.outcome.signals if baseline else {},
        "features": {
            title: figures.features(title, *pair) for title, pair in samples.items() if pair
        },
        "shares": figures.shares(
            classes, np.bincount(labels) / len(labels), evidence.shares(winner)
        ),
        "exits": held and figures.exits(held),
        "recommended": held and held.recommended(),
        "thumbnails": evidence.thumbnails(),
    }
