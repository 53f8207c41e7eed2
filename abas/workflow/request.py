"""What the user asks for: a preset, then a file, then flags, each overriding the one before."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from abas.config import ADDED_TERMS, EXIT_KEYS, Config
from abas.errors import InputError, unknown
from abas.files import check_format, naming, read_yaml
from abas.settings import FILE_FORMAT, PRESETS, Settings, migrated

RESUMABLE = ("trials", "time_limit", "workers", "gpus_per_trial", "address", "stall_limit")
"""The settings that may differ when a run is resumed."""
RECORDED = ("format", "provenance")
"""Keys of best.yaml that describe it, and set nothing."""


@dataclass(frozen=True)
class Request:
    settings: Settings
    config: dict[str, Any]
    """Hyperparameters: what `train` trains, or what a search tries first."""
    exit_config: dict[str, Any]

    @staticmethod
    def of(file: Path | None, flags: Mapping[str, Any]) -> "Request":
        given = {k: str(v) if isinstance(v, Path) else v for k, v in flags.items() if v is not None}
        stored = read_yaml(file) if file else {}
        with naming(file):
            check_format(written := stored.get("format", FILE_FORMAT), FILE_FORMAT)
            stored = migrated(stored, written)
            config, exit_config = (_config(stored, key) for key in ("config", "exit_config"))
            stored = {key: value for key, value in stored.items() if key not in RECORDED}
            preset = stored.pop("preset", None)
            for key in stored.keys() & vars(Config()).keys() - {"method"}:
                raise InputError(f"{key} is a hyperparameter: put it under `config:`")
            Settings.of(stored := _durations(stored))
        stored, given = _anchored(stored, file.parent if file else Path()), _anchored(given, Path())
        preset = given.pop("preset", preset)
        if preset is not None and str(preset) not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        values = PRESETS.get(preset, {}) | stored | _durations(given)
        if "steps" in given:  # a shorter budget takes the preset's rungs down with it
            for key in {"min_steps", "snapshot_every"} - given.keys():
                values[key] = values.get(key, 0) * (values.get(key, 0) <= given["steps"])
        return Request(Settings.of(values), config, exit_config)

    def single(self) -> "Request":
        """This request as one configuration, trained in this process unless workers are named."""
        settings, config = self.settings, self.config
        if settings.method == "none" and config:
            config = config | dict.fromkeys((*ADDED_TERMS, "mu"), 0.0)
        if settings.method and config:
            config = config | {"method": settings.method}
        separate = bool(self.exit_config) or not settings.trials_have_exits
        workers = settings.workers or (1 if settings.address else 0)
        settings = replace(settings, trials=1, exit_trials=int(separate), workers=workers)
        return Request(settings, config, self.exit_config)


def resumed(settings: Settings, flags: Mapping[str, Any]) -> Settings:
    """A time limit or an address holds for one command only."""
    for key in flags.keys() - RESUMABLE:
        raise unknown("setting for a resumed run", key, RESUMABLE)
    given = _durations({key: value for key, value in flags.items() if value is not None})
    return Settings.of(asdict(settings) | {"time_limit": None, "address": None} | given)


def _config(stored: dict[str, Any], key: str) -> dict[str, Any]:
    values = stored.pop(key, None) or {}
    with naming(key):
        if not isinstance(values, dict):
            raise InputError("hyperparameters go in `name: value` lines")
        checked = Config.of(values)
        for name in values if key == "exit_config" else ():
            if name not in EXIT_KEYS:
                raise unknown("key", name, EXIT_KEYS)
    return {name: getattr(checked, name) for name in values}


def _durations(values: dict[str, Any]) -> dict[str, Any]:
    """A bare number is a number of seconds."""
    bare = [k for k in ("time_limit", "stall_limit") if isinstance(values.get(k), int | float)]
    return values | {key: str(values[key]) for key in bare}


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With the files that `values` name made absolute. Built-in names have no suffix."""
    named = {k: Path(str(values.get(k))).expanduser() for k in ("weights", "space", "score")}
    return values | {k: str((folder / path).absolute()) for k, path in named.items() if path.suffix}
