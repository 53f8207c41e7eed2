"""Results as text for people."""

import shlex
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from abas.cli.live import duration
from abas.config import Config
from abas.runs.summary import Summary

SHOWN_TRIALS = 10


def _table(rows: Sequence[Sequence[object]], *headers: str) -> str:
    return tabulate(rows, headers, disable_numparse=True)


def closing(summary: Summary) -> str:
    run = summary.run
    lines = [*summary.verdict(), "Scores are label-free: they rank models, and are not accuracies."]
    if crashed := [trial for trial in summary.trials if trial.outcome.state == "crashed"]:
        lines.append(f"{len(crashed)} trials crashed, for example with: {crashed[0].outcome.error}")
    if run.history.state != "finished":
        lines.append(f"The time limit ended the search early. To go on: abas resume {run.quoted}")
    target = shlex.quote(str(run.path / run.plan.target))
    report = run.report if run.report.exists() else f"abas report {run.quoted}"
    lines += ["", f"Report: {report}", "Next:"]
    lines.append(f"  abas predict {run.quoted} {target} --out predictions.csv")
    lines.append(f"  abas export {run.quoted} --out model")
    return "\n".join(lines)


def status(summary: Summary) -> str:
    run, trials = summary.run, summary.trials
    state, history = run.state(), run.history
    tried = len({trial.job.id for trial in trials if trial.job.origin != "source-only"})
    head = f"{state}{f' ({history.reason})' if history.reason else ''}: {tried} of "
    head += f"{run.plan.settings.trials} configurations in {duration(history.elapsed)}"
    rows = [
        (
            t.job.id,
            t.job.budget,
            t.outcome.state if t.outcome.score is None else f"{t.outcome.score:.3f}",
            Config.of(t.job.config).describe(),
        )
        for t in trials[:SHOWN_TRIALS]
    ]
    lines = [head, *summary.verdict(), "", _table(rows, "trial", "steps", "score", "configuration")]
    if state in ("stopped", "failed"):
        lines += ["", f"To go on: abas resume {run.quoted}"]
    return "\n".join(lines)


def evaluation(result: dict[str, Any]) -> str:
    classes = [(name, c["images"], f"{c['accuracy']:.1%}") for name, c in result["classes"].items()]
    parts = [_table(classes, "class", "images", "accuracy")]
    for key in ("budget", "exit"):
        rows = [(r[key], f"{r['compute']:.1%}", f"{r['accuracy']:.1%}") for r in result[f"{key}s"]]
        parts.append(_table(rows, key, "compute", "accuracy"))
    if unknown := result["unknown_classes"]:
        listed = ", ".join(f"{name} ({count} images)" for name, count in unknown.items())
        parts.append(f"Left out, because the model does not know these classes: {listed}")
    return "\n\n".join([*parts, f"Accuracy: {result['accuracy']:.1%} on {result['images']} images"])


def checked(result: dict[str, Any]) -> str:
    cost = result["estimate"]
    parts = [_table(list(result["classes"].items()), "class", "source images")]
    for domain, files in result["unreadable"].items():
        if files:
            parts.append(_table(list(files.items()), f"unreadable in the {domain}", "reason"))
    parts.append(
        f"Source: {result['source_images']} images in {len(result['classes'])} classes. "
        f"Target: {result['target_images']} images, "
        f"{len(result['duplicates'])} also in the source.\n"
        f"A search on this machine should take about {duration(cost['seconds'])}, "
        f"{cost['memory_bytes'] / 1e9:.1f} GB of memory and "
        f"{cost['disk_bytes'] / 1e9:.1f} GB of disk."
    )
    return "\n\n".join(parts)
