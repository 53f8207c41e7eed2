"""Writing the winner out: its configuration, its weights, and on request an ONNX model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save

from abas import cache
from abas.config import EXIT_KEYS, Config
from abas.deploy import stored
from abas.deploy.classifier import Classifier
from abas.errors import InputError, unknown
from abas.files import read_yaml, write_bytes, write_json, write_yaml
from abas.models.catalogue import weights_of
from abas.runs.folder import Run
from abas.settings import FILE_FORMAT

FORMATS = ("config", "torch", "onnx")
BEST = "best.yaml"
TRAINING_SETTINGS = (
    *("backbone", "weights", "finetune", "exits", "score", "seed", "exit_steps", "snapshot_every"),
    *("horizon", "batch", "probe", "image_size", "augment", "precision", "shares", "pooling"),
)


def export(run: Run, out: Path, format: str) -> list[Path]:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    best = _best(run)
    taken = out.is_file() or any(
        (out / name).exists() for name in (BEST, stored.CARD, stored.WEIGHTS)
    )
    if taken and not ((out / BEST).is_file() and read_yaml(out / BEST) == best):
        raise InputError(f"{out} already holds something else: choose another --out")
    files = {}
    if format != "config":
        model = stored.from_run(run)
        files[stored.WEIGHTS] = save(weights_of(model) | model.held_out.tensors())
        card = _card(model) | {"weights_digest": cache.digest(files[stored.WEIGHTS])}
    if format == "onnx":
        from abas.deploy import onnx_graph

        files |= onnx_graph.files(model)
    for name in (name for name in files if name.endswith(".py") and (out / name).exists()):
        if (out / name).read_bytes() != files[name]:
            raise InputError(f"{out / name} would be overwritten: choose another --out")
    write_yaml(out / BEST, best)
    for name, data in files.items():
        write_bytes(out / name, data)
    if files:
        write_json(out / stored.CARD, card)
    return [out / name for name in (BEST, *files, *[stored.CARD] * bool(files))]


def _best(run: Run) -> dict[str, Any]:
    """Settings under which `abas train` makes the same model again."""
    plan, winner, taught = run.plan, run.winner, run.history.exits
    best = {"format": FILE_FORMAT} | {key: getattr(plan.settings, key) for key in TRAINING_SETTINGS}
    best |= {"steps": winner.job.budget, "config": asdict(Config.of(winner.job.config))}
    if taught:
        exits = Config.of(taught.job.config)
        best["exit_config"] = {key: getattr(exits, key) for key in EXIT_KEYS}
    if not plan.settings.exit_trials:
        best["exit_trials"] = 0
    picked = {"trial": winner.job.id, "step": winner.outcome.step, "score": winner.outcome.score}
    return best | {"provenance": picked | {"versions": plan.versions, "data": plan.fingerprint}}


def _card(model: Classifier) -> dict[str, Any]:
    held = model.held_out
    preprocessing = {
        "orient": "by EXIF",
        "colour": "RGB, with transparency composited on white",
        "resize": [model.views.side, model.views.side],
        "interpolation": "bilinear, antialiased",
        "centre_crop": model.views.size,
        "normalise": "inside the model",
    }
    return {
        "format": stored.FORMAT,
        **asdict(model.blueprint),
        "preprocessing": preprocessing,
        "costs": model.costs,
        "recommended_budget": held.recommended(),
        "thresholds": {f"{budget:g}": held.thresholds(budget) for budget in held.budgets()},
    }
