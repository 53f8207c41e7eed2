"""The `abas` command."""

import errno
import itertools
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from abas import api, memory
from abas.cli import options, text
from abas.cli.live import printable, showing
from abas.cli.options import PATH
from abas.errors import InputError, RunError
from abas.runs.summary import Summary
from abas.workflow.request import RESUMABLE


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(cli(prog_name="abas", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        _fail("stopped. If a run had begun, `abas resume` goes on with it", 130)
    except InputError as error:
        _fail(str(error), 2)
    except (RunError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Make room for the run and for $ABAS_CACHE, then use `abas resume`"
        _fail(f"{error}{advice * full}", 1)


def _fail(message: str, status: int) -> None:
    click.echo(printable(f"abas: {message}"), err=True)
    sys.exit(status)


def _show(result: Any, as_json: bool, describe: Callable[[Any], str]) -> None:
    click.echo(json.dumps(result, indent=1) if as_json else printable(describe(result)))


def _run(verb: Callable[..., Summary], **arguments: Any) -> Summary:
    with showing() as progress:
        summary = verb(progress=progress, **arguments)
    click.echo(printable(text.closing(summary)))
    return summary


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="abas")
def cli() -> None:
    """Adapt an image classifier to a new domain, with no labels from it.

    \b
    abas demo
    abas search --source catalogue/ --target camera/ --out runs/camera
    abas predict runs/camera new_photos/ --out predictions.csv

    For completion in bash: eval "$(_ABAS_COMPLETE=bash_source abas)"
    """
    memory.keep_freed_blocks()


@cli.command()
@click.option(
    "--out", type=PATH, help="A new folder for the run. [default: runs/demo, or the next free one]"
)
@options.settings("trials", "seed", "workers", "time_limit")
def demo(out: Path | None, **settings: Any) -> None:
    """Run a whole search on an embedded task, with no download.

    It adapts a small MSDNet from rendered digits to handwritten ones.
    """
    free = (Path("runs", f"demo-{n}" if n > 1 else "demo") for n in itertools.count(1))
    summary = _run(
        api.demo, out=out or next(path for path in free if not path.exists()), **settings
    )
    from abas.oracle.labels import accuracies

    target = summary.path / summary.run.plan.target
    winner, baseline = accuracies(summary.run, target)
    click.echo(
        f"\nAccuracy, by labels that the search never saw: "
        f"winner {winner:.1%}, source only {baseline:.1%}."
    )


@cli.command()
@options.task()
@options.as_json
def check(as_json: bool, **arguments: Any) -> None:
    """Read the data, report problems, and estimate what a search costs.

    \b
    abas check --source catalogue/ --target camera/
    """
    with showing() as progress:
        result = api.check(progress=progress, **arguments)
    _show(result, as_json, text.checked)


@cli.command()
@options.out
@options.task()
def search(**arguments: Any) -> None:
    """Find the best adaptation branch, and train the model with it.

    \b
    abas search --source catalogue/ --target camera/ --out runs/camera
    abas search --source renders.csv --target camera/ --out runs/full --finetune all --time-limit 2h
    """
    _run(api.search, **arguments)


@cli.command()
@options.out
@options.task(without=options.SEARCH_ONLY)
def train(**arguments: Any) -> None:
    """Train one configuration, with no search.

    \b
    abas train --source catalogue/ --target camera/ --out runs/again --config model/best.yaml
    """
    _run(api.train, **arguments)


@cli.command()
@click.argument("run", type=PATH)
@options.settings(*RESUMABLE)
def resume(**arguments: Any) -> None:
    """Continue a run, or extend it to a larger total of trials.

    \b
    abas resume runs/camera --trials 120
    """
    _run(api.resume, **arguments)


@cli.command()
@click.argument("run", type=PATH)
@options.as_json
def status(run: Path, as_json: bool) -> None:
    """Show a run's progress and leaderboard, also while it is going."""
    summary = api.status(run)
    _show(summary.to_json() if as_json else summary, as_json, text.status)


@cli.command()
@click.argument("run", type=PATH)
def report(run: Path) -> None:
    """Write a run's report: one HTML file that needs no network."""
    click.echo(api.report(run))


@cli.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write to.")
@click.option(
    "--format", type=click.Choice(["config", "torch", "onnx"]), default="torch", show_default=True
)
def export(run: Path, out: Path, format: str) -> None:
    """Write the winner's configuration (best.yaml) and its model.

    \b
    abas export runs/camera --out model --format onnx
    """
    click.echo("\n".join(map(str, api.export(run, out, format))))


@cli.command()
@click.argument("model", type=PATH)
@click.argument("images", type=PATH)
@click.option("--out", type=PATH, required=True, help="The CSV file to write.")
@click.option("--exit", type=int, help="Stop every image at this exit, counted from 1.")
@click.option(
    "--budget", type=float, help="Spend this share of the compute: easy images leave early."
)
@options.precision
def predict(**arguments: Any) -> None:
    """Classify IMAGES with MODEL, which is a run or an export.

    \b
    abas predict model new_photos/ --out predictions.csv --budget 0.5
    """
    with showing() as progress:
        predictions = api.predict(progress=progress, **arguments)
    compute = sum(prediction.compute for prediction in predictions) / len(predictions)
    click.echo(
        f"Wrote {len(predictions)} predictions to {arguments['out']}, "
        f"at {compute:.0%} of the full compute."
    )


@cli.command()
@click.argument("model", type=PATH)
@click.option("--labelled", type=PATH, required=True, help="Class folders, a list or a CSV.")
@options.precision
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Measure accuracy on labelled images: per exit, per class and per budget.

    \b
    abas evaluate model --labelled checked_photos/
    """
    with showing() as progress:
        result = api.evaluate(progress=progress, **arguments)
    _show(result, as_json, text.evaluation)


@cli.command()
@click.option(
    "--run",
    "runs",
    type=(PATH, PATH),
    metavar="RUN LABELLED",
    multiple=True,
    required=True,
    help="A run, and its target with labels. Repeat for each run.",
)
@click.option("--out", type=PATH, required=True, help="The JSON file to write.")
@click.option(
    "--signals", help="Comma-separated names, or 'paper' for its six. [default: those of ems]"
)
def calibrate(runs: tuple[tuple[Path, Path], ...], out: Path, signals: str | None) -> None:
    """Fit the score on runs whose target labels are known.

    \b
    abas calibrate --run runs/shop shop_labelled/ --run runs/lab lab_labelled/ --out mine.json
    abas search --score mine.json ...
    """
    score = api.calibrate(list(runs), out, signals.split(",") if signals else None)
    click.echo("\n".join(f"{name:24}{weight:+.4f}" for name, weight in score.weights.items()))


@cli.group()
def cluster() -> None:
    """Start a cluster's head, or join one as a worker node.

    Every node needs the same secret in RAY_AUTH_TOKEN. A node runs until it is interrupted.
    Arguments after -- go to `ray start`.
    """


_cpus = click.option(
    "--cpus", type=click.IntRange(0), help="Cores for trials. [default: all that are allocated]"
)
_extra = click.argument("extra", nargs=-1, metavar="[-- RAY_FLAGS]")


@cluster.command()
@click.option(
    "--host", help="The address at which other nodes reach this one. [default: 127.0.0.1]"
)
@click.option("--port", type=click.IntRange(1, 65535), default=6379, show_default=True)
@_cpus
@_extra
def head(host: str | None, port: int, cpus: int | None, extra: tuple[str, ...]) -> None:
    """Start a head. Searches run on this machine, with --address HOST:PORT."""
    from abas.cluster.runtime import run_node

    run_node(None, host, port, cpus, extra)


@cluster.command()
@click.argument("address")
@click.option("--host", help="This node's address. [default: the one that reaches the head]")
@_cpus
@_extra
def join(address: str, host: str | None, cpus: int | None, extra: tuple[str, ...]) -> None:
    """Join the head at ADDRESS (HOST:PORT), also in the middle of a search."""
    from abas.cluster.runtime import run_node

    run_node(address, host, 0, cpus, extra)
