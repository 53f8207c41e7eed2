"""Loading a model from a run or from an export. Neither needs a network, or holds a pickle."""

from dataclasses import fields
from pathlib import Path

from safetensors.torch import load as load_tensors
from safetensors.torch import load_file

from abas import cache
from abas.deploy.classifier import Blueprint, Classifier
from abas.errors import InputError
from abas.files import read_versioned
from abas.models import catalogue
from abas.models.backbone import Backbone
from abas.models.catalogue import under
from abas.runs.folder import PLAN, Run
from abas.settings import migrated

FORMAT = 2
CARD, WEIGHTS = "model.json", "model.safetensors"


def load(path: Path) -> Classifier:
    if (path / PLAN).is_file():
        return from_run(Run(path))
    if not (path / CARD).is_file():
        raise InputError(
            f"{path} is neither a run nor an exported model: it has no {PLAN} or {CARD}"
        )
    card = read_versioned(path / CARD, FORMAT)
    card = migrated(card, card["format"])
    try:
        blueprint = Blueprint(**{spec.name: card[spec.name] for spec in fields(Blueprint)})
        weights = load_file(_verified(path / WEIGHTS, card["weights_digest"]))
    except KeyError as error:
        raise InputError(f"{path / CARD} is damaged: it lacks {error}") from None
    backbone = catalogue.create(blueprint.backbone, blueprint.image_size, "none", blueprint.pooling)
    backbone.load_state_dict(under("backbone.", weights))
    return Classifier(blueprint, backbone, weights)


def from_run(run: Run) -> Classifier:
    """The best model so far. Until its early exits are trained, it has the top one alone."""
    settings, taught = run.plan.settings, run.history.exits
    job = (taught or run.winner).job
    exits = settings.exits if taught or settings.trials_have_exits else 1
    blueprint = Blueprint(
        settings.backbone,
        settings.pooling,
        settings.image_size,
        settings.augment,
        exits,
        run.plan.classes,
        job.config,
        run.plan.layout,
    )
    weights = load_tensors(run.read(job.key, "model"))
    return Classifier(blueprint, winner_backbone(run), weights)


def winner_backbone(run: Run) -> Backbone:
    settings = run.plan.settings
    trained = under("backbone.", load_tensors(run.read(run.winner.job.key, "model")))
    file = _verified(run.backbone, run.plan.backbone_digest)
    backbone = catalogue.restore(settings.backbone, settings.image_size, file, settings.pooling)
    backbone.load_state_dict(trained, strict=False)
    return backbone


def _verified(file: Path, digest: str) -> Path:
    if not file.is_file() or cache.file_digest(file) != digest:
        raise InputError(f"{file} is missing or damaged (in a run, `abas resume` restores it)")
    return file
