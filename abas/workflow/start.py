"""Beginning a run, or taking one up again. Bad input is found before anything is written."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from abas import cache, hardware
from abas.adaptation.assumptions import Assumptions
from abas.cluster import runtime
from abas.cluster.local import LocalPool
from abas.data.augment import Views
from abas.ems import scores
from abas.ems.signals import SIGNALS
from abas.errors import InputError, unknown
from abas.files import naming, replacing
from abas.models import catalogue
from abas.progress import Progress
from abas.records import Pool
from abas.runs import folder
from abas.runs.folder import Plan, Run
from abas.searching import space
from abas.searching.space import Space
from abas.settings import Settings
from abas.workflow.inputs import Inputs
from abas.workflow.request import Request
from abas.workflow.stages import Stages


def plan(
    source: Path, target: Path, request: Request, single: bool, progress: Progress
) -> tuple[Plan, Inputs]:
    """Check everything, decode the images, and settle every default."""
    settings = request.settings
    pretrained = catalogue.is_pretrained(settings.backbone, settings.weights)
    if not pretrained and settings.finetune != "all":
        raise InputError(
            f"{settings.backbone} has random weights: add --finetune all, or --weights"
        )
    score = scores.load(
        settings.score or ("ems" if settings.finetune == "none" else "ems_finetune")
    )
    for name in score.weights.keys() - SIGNALS.keys():
        raise unknown(f"signal in {settings.score}:", name, SIGNALS)
    with naming(settings.score):  # the run keeps the constants, whatever a later release has
        score = replace(score, guide=Assumptions.of(score.guide).to_json())
    trials, exits = _spaces(request, single, pretrained)
    size = settings.image_size or catalogue.default_size(settings.backbone)
    digest, layout = catalogue.cached(settings.backbone, size, settings.weights)
    inputs = Inputs.read(source, target, Views(size, settings.augment), progress)
    notices = inputs.notices()
    if settings.exits > layout.top + 1:
        notices.append(f"{settings.backbone} has room for only {layout.top + 1} exits")
    settings = replace(settings, exits=min(settings.exits, layout.top + 1))
    for notice in notices:
        progress.say(notice)
    made = Plan(
        source=str(source.absolute()),
        target=str(target.absolute()),
        settings=settings.completed(size, len(inputs.source.ids)),
        space=asdict(trials),
        exit_space=asdict(exits),
        score=asdict(score),
        baseline=None if single else trials.source_only(),
        classes=inputs.source.classes,
        layout=asdict(layout),
        pretrained=pretrained,
        backbone_digest=digest,
        fingerprint=inputs.fingerprint(),
        notices=notices,
        versions={name: version(name) for name in ("abas", "torch", "timm")},
    )
    return made, inputs


def begin(
    source: Path,
    target: Path,
    out: Path,
    request: Request,
    single: bool,
    progress: Progress,
    started: float,
) -> Run:
    folder.refuse_used(out, source, target)
    made, inputs = plan(source, target, request, single, progress)
    with _pool(made.settings, progress) as (pool, on_gpu), folder.owning(out):
        folder.refuse_used(out, source, target)
        if source.is_relative_to(out):  # so that the folder can be moved
            made = replace(made, source=str(source.relative_to(out)))
        if target.is_relative_to(out):
            made = replace(made, target=str(target.relative_to(out)))
        folder.write_plan(out, made)
        return _go(Run(out), inputs, pool, on_gpu, progress, started)


def resume(path: Path, settings: Settings, progress: Progress, started: float) -> Run:
    with folder.owning(path):
        run = Run(path)
        tried = max((job.id for job in run.history.jobs.values() if not job.teacher), default=0)
        if settings.trials < tried:
            raise InputError(f"--trials is the total, and {tried} have been started already")
        views = Views(settings.image_size, settings.augment)
        inputs = Inputs.read(path / run.plan.source, path / run.plan.target, views, progress)
        if inputs.fingerprint() != run.plan.fingerprint:
            raise InputError(
                f"the images have changed since {path} began ({inputs.changes_since(run.images)}). "
                "Restore them, or start a new search"
            )
        with _pool(settings, progress) as (pool, on_gpu):
            run.plan = replace(run.plan, settings=settings)
            folder.write_plan(path, run.plan)
            return _go(run, inputs, pool, on_gpu, progress, started)


def _spaces(request: Request, single: bool, pretrained: bool) -> tuple[Space, Space]:
    settings = request.settings
    suited = "default" if settings.finetune == "none" else "finetune" if pretrained else "scratch"
    trials, exits = space.load(settings.space or suited, settings.trials_have_exits)
    if request.config:
        trials = replace(trials, start=[trials.complete(request.config), *trials.start])
    if settings.method:
        trials = trials.fixing(settings.method)
    if single and request.config:
        return Space.of(trials.complete({}) | request.config), Space.of(request.exit_config)
    if single:
        return Space.of(trials.first()), Space.of(request.exit_config or exits.first())
    return trials, exits


def _go(
    run: Run, inputs: Inputs, pool: Pool, on_gpu: bool, progress: Progress, started: float
) -> Run:
    run.journal.state("running")
    try:
        if not run.images.exists():
            inputs.write_manifest(run.images)
        finished = Stages(run, inputs, _weights(run), pool, on_gpu, progress, started).search()
    except BaseException as error:
        failed = isinstance(error, Exception)
        with suppress(OSError):
            run.journal.state(
                "failed" if failed else "stopped", str(error) if failed else "interrupted"
            )
        raise
    run.journal.state(*(("finished",) if finished else ("stopped", "time limit")))
    return run


def _weights(run: Run) -> str:
    """Have the backbone's weights both in the run and in the cache. Returns their name there."""
    settings, digest = run.plan.settings, run.plan.backbone_digest
    if run.backbone.exists() and cache.file_digest(run.backbone) == digest:
        return cache.put("weights", run.backbone.read_bytes())
    name = catalogue.cache_name(digest)
    if not cache.intact(name):
        catalogue.cached(settings.backbone, settings.image_size, settings.weights)
    if not cache.path(name).exists():
        raise InputError(f"the weights of {settings.backbone} have changed since the run began")
    with replacing(run.backbone) as scratch:
        shutil.copyfile(cache.path(name), scratch)
    return name


@contextmanager
def _pool(settings: Settings, progress: Progress) -> Iterator[tuple[Pool, bool]]:
    """The workers, and whether they have GPUs."""
    if settings.workers == 0:
        yield LocalPool(), hardware.on_gpu()
        return
    with runtime.connected(settings.address):
        from abas.cluster.pool import RayPool

        with closing(RayPool(settings, progress.say)) as pool:
            yield pool, pool.gpus > 0
