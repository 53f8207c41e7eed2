"""The verbs of abas. Each imports what it needs when called, so that light ones start quickly."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abas.errors import InputError, RunError
from abas.progress import Progress
from abas.runs import folder
from abas.runs.folder import Run
from abas.runs.summary import Summary
from abas.settings import seconds
from abas.workflow.request import Request, resumed

if TYPE_CHECKING:
    from torch.utils.data import Dataset

    from abas.deploy.classifier import Classifier
    from abas.deploy.predict import Prediction, Predictor
    from abas.ems.scores import Score

type PathLike = str | os.PathLike[str]
type Images = PathLike | Dataset[Any]
type Model = PathLike | Classifier
QUIET = Progress()
REPORT_SECONDS = 5
DEMO: dict[str, Any] = {
    "backbone": "msdnet_small",
    "finetune": "all",
    "image_size": 16,
    "trials": 8,
    "steps": 600,
    "min_steps": 200,
    "probe": 2048,
    "exit_trials": 3,
    "exit_steps": 300,
}


def search(
    source: Images,
    target: Images,
    out: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = QUIET,
    **settings: Any,
) -> Summary:
    """Find the best branch, and leave the adapted model in the new run folder `out`.

    `settings` are `preset` and the fields of `abas.Settings`. They override the file `config`.
    """
    return _begin(source, target, out, _request(config, settings), False, progress)


def train(
    source: Images,
    target: Images,
    out: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = QUIET,
    **settings: Any,
) -> Summary:
    """Train one configuration, such as an exported best.yaml, with no search."""
    return _begin(source, target, out, _request(config, settings).single(), True, progress)


def resume(run: PathLike, *, progress: Progress = QUIET, **settings: Any) -> Summary:
    """Continue a run, or extend it to a larger total of `trials`."""
    started = time.monotonic()
    stored = Run(_path(run))
    changed = resumed(stored.plan.settings, settings)
    from abas.workflow import start

    return _finish(start.resume(stored.path, changed, progress, started), started)


def demo(out: PathLike, *, progress: Progress = QUIET, **settings: Any) -> Summary:
    """Search on the embedded digits task. Its images go into `out`/images."""
    from abas.data import digits

    images = _path(out) / "images"
    folder.refuse_used(_path(out), images)
    given = {key: value for key, value in settings.items() if value is not None}
    source, target = digits.write(images)
    return search(source, target, out, progress=progress, **DEMO | given)


def check(
    source: PathLike,
    target: PathLike,
    *,
    config: PathLike | None = None,
    progress: Progress = QUIET,
    **settings: Any,
) -> dict[str, Any]:
    """Read everything that a search would, and measure what the search would cost."""
    request = _request(config, settings)
    from abas.workflow import estimate

    return estimate.check(_path(source), _path(target), request, progress)


def status(run: PathLike) -> Summary:
    """The state of a run, also while it is going."""
    return Summary(Run(_path(run)))


def report(run: PathLike) -> Path:
    """Write the run's report.html, and return its path."""
    summary = status(run)
    from abas.reporting import page

    return page.write(summary)


def export(run: PathLike, out: PathLike, format: str = "torch") -> list[Path]:
    """Write best.yaml, and the model unless `format` is "config". Returns the files."""
    stored = Run(_path(run))
    from abas.deploy.export import export

    return export(stored, _path(out), format)


def load(model: PathLike) -> "Classifier":
    """The model of a run or an export, as an `nn.Module` in evaluation mode."""
    from abas.deploy import stored

    return stored.load(_path(model))


def predict(
    model: Model,
    images: PathLike,
    out: PathLike | None = None,
    *,
    exit: int | None = None,
    budget: float | None = None,
    precision: str = "auto",
    progress: Progress = QUIET,
) -> "list[Prediction]":
    """Classify `images`, at one `exit` or within a `budget`. With `out`, also write a CSV."""
    from abas.data.listing import list_images

    entries = list_images(_path(images))
    if out and (_path(out).is_dir() or _path(out).resolve() == _path(images).resolve()):
        raise InputError(f"{out} is a folder or the input: name a new .csv file as --out")
    from abas.deploy.predict import write_csv

    predictor = _predictor(model, precision, progress)
    predictions = predictor.predict(entries, predictor.model.thresholds(exit, budget))
    if out:
        write_csv(_path(out), predictions)
    return predictions


def evaluate(
    model: Model, labelled: PathLike, *, precision: str = "auto", progress: Progress = QUIET
) -> dict[str, Any]:
    """Accuracy on labelled images: overall, per exit, per class and per budget."""
    from abas.oracle.evaluate import evaluate

    return evaluate(_predictor(model, precision, progress), _path(labelled))


def calibrate(
    runs: list[tuple[PathLike, PathLike]], out: PathLike, signals: list[str] | None = None
) -> "Score":
    """Fit a score on pairs of a run and its target with labels, and write it to `out`."""
    from abas.oracle.calibrate import calibrate

    return calibrate([(_path(run), _path(labelled)) for run, labelled in runs], _path(out), signals)


def _path(path: PathLike) -> Path:
    return Path(path).expanduser()


def _request(config: PathLike | None, settings: dict[str, Any]) -> Request:
    return Request.of(_path(config) if config else None, settings)


def _predictor(model: Model, precision: str, progress: Progress) -> "Predictor":
    from abas.deploy.predict import Predictor

    loaded = load(model) if isinstance(model, str | os.PathLike) else model
    return Predictor(loaded, precision, progress)


def _begin(
    source: Images,
    target: Images,
    out: PathLike,
    request: Request,
    single: bool,
    progress: Progress,
) -> Summary:
    started, run = time.monotonic(), _path(out)
    given = [_path(images) for images in (source, target) if isinstance(images, str | os.PathLike)]
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    folder.refuse_used(run, *given, *[run / "images"] * (len(given) < 2))
    from abas.data import datasets
    from abas.workflow import start

    source_path, target_path = (
        _path(images)
        if isinstance(images, str | os.PathLike)
        else datasets.write(images, run / "images" / name, labelled=name == "source")
        for name, images in (("source", source), ("target", target))
    )
    return _finish(
        start.begin(source_path, target_path, run, request, single, progress, started), started
    )


def _finish(run: Run, started: float) -> Summary:
    if run.history.winner is None:
        raise RunError(
            f"the time ran out before any trial ended: `abas resume {run.quoted}` goes on"
        )
    limit = run.plan.settings.time_limit
    if limit and time.monotonic() - started > seconds(limit) - REPORT_SECONDS:
        run.report.unlink(missing_ok=True)  # no time for it, and an older one would mislead
    else:
        report(run.path)
    return Summary(run)
