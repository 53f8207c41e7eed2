"""What the user sets for a whole run. The command line's flags are made from these fields."""

import re
from dataclasses import dataclass, replace
from typing import Any

from abas.config import METHODS
from abas.errors import InputError
from abas.schema import Checked, option

FILE_FORMAT = 2
"""Of a settings file, such as best.yaml."""
MAX_STEPS = 10**7
AUTO = 0
"""A default that depends on the task: see `Settings.completed`."""
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        **{"backbone": "resnet50.tv_in1k", "finetune": "all", "exits": 1, "augment": "paper"},
        **{"space": "paper", "method": "alda", "score": "published", "trials": 60, "batch": 36},
        **{"min_steps": 2000, "steps": 6000, "horizon": 10_000, "snapshot_every": 100},
    },
    "reda": {
        **{"backbone": "msdnet7", "finetune": "all", "exits": 5, "augment": "paper"},
        **{"space": "reda", "exit_trials": 0, "batch": 28},
        **{"steps": 10_000, "horizon": 10_000, "snapshot_every": 1000},
    },
}


@dataclass(frozen=True)
class Settings(Checked):
    backbone: str = option(
        "vit_small_patch14_dinov2.lvd142m",
        "A timm ResNet or ViT, or msdnet4, msdnet7 or msdnet_small.",
    )
    weights: str | None = option(None, "A local .safetensors file, or 'none' for random weights.")
    finetune: str = option(
        "none", "How much of the backbone a trial trains.", choices=("none", "last", "all")
    )
    pooling: str = option(
        "auto",
        "Of a ResNet's last map: its mean, or mean and peak mixed. 'auto' mixes if it is frozen.",
        choices=("auto", "mean", "mixed"),
    )
    exits: int = option(5, "Exits of the model, the top one included.", 1, 32)
    method: str | None = option(None, "Fix the method; 'none' is source only.", choices=METHODS)
    space: str | None = option(None, "A built-in search space, or a YAML file.")
    score: str | None = option(
        None, "The label-free score: a name, or a file from `abas calibrate`."
    )
    shares: str = option(
        "auto",
        "The target's class shares, if you know: roughly even, or dominated by one class.",
        choices=("auto", "even", "dominated"),
    )
    sampler: str = option("bohb", "How configurations are proposed.", choices=("bohb", "random"))
    trials: int = option(AUTO, "Configurations to try, besides source only.", 0, 10**6)
    exit_trials: int = option(8, "Configurations to try for the early exits.", 0, 10**4)
    time_limit: str | None = option(None, "For the whole command, such as 90s, 10m or 2h.")
    seed: int = option(0, "Seed of the search and of every trial.", 0, 2**31)

    steps: int = option(AUTO, "Training steps at the largest budget.", 0, MAX_STEPS)
    min_steps: int = option(AUTO, "Training steps at the smallest budget.", 0, MAX_STEPS)
    exit_steps: int = option(AUTO, "Training steps for the early exits.", 0, MAX_STEPS)
    snapshot_every: int = option(AUTO, "Steps between two scorings.", 0, MAX_STEPS)
    horizon: int = option(AUTO, "Steps over which the schedules run.", 0, MAX_STEPS)
    batch: int = option(AUTO, "Images per domain in a step.", 0, 4096)
    probe: int = option(AUTO, "Target images that a snapshot is scored on.", 0, 4096)
    image_size: int = option(AUTO, "Side of the network's input.", 0, 1024)
    augment: str = option(
        "gentle", "'paper' crops and mirrors; 'gentle' never mirrors.", choices=("gentle", "paper")
    )
    precision: str = option(
        "auto", "'auto' is bf16 where the hardware has it.", choices=("auto", "fp32")
    )
    all_signals: bool = option(False, "Also record the signals that the score does not use.")

    workers: int | None = option(None, "Trials at a time; 0 runs them in this process.", 0, 10**4)
    gpus_per_trial: float | None = option(None, "GPUs for a trial; a fraction shares one.", 0, 1)
    address: str | None = option(None, "HOST:PORT of a cluster's head.")
    stall_limit: str = option("10m", "A trial that makes no step for this long is tried again.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for duration in filter(None, (self.time_limit, self.stall_limit)):
            seconds(duration)
        for name, least in (("batch", 2), ("probe", 2), ("image_size", 8)):
            if AUTO < getattr(self, name) < least:
                raise InputError(f"{name} must be at least {least}")
        if AUTO < self.steps < self.min_steps:
            raise InputError(f"min_steps ({self.min_steps}) is more than steps ({self.steps})")

    @property
    def trials_have_exits(self) -> bool:
        """On a frozen backbone, early exits cannot change the score, so they come afterwards."""
        return self.finetune != "none" or not self.exit_trials

    @property
    def teaches_exits(self) -> bool:
        """Whether the early exits get a search of their own, with the winner as their teacher."""
        return self.exits > 1 and self.exit_trials > 0

    def completed(self, image_size: int, sources: int) -> "Settings":
        """These settings with the defaults that depend on the task filled in."""
        frozen = self.finetune == "none"
        scale = min(max(round((sources / 4000) ** 0.5), 1), 4)
        steps = self.steps or max(scale * (450 if frozen else 900), self.min_steps)
        min_steps = self.min_steps or max(steps // 3, 1)
        pooling = "mixed" if frozen else "mean"
        return replace(
            self,
            pooling=pooling if self.pooling == "auto" else self.pooling,
            trials=self.trials or (30 if frozen else 12),
            steps=steps,
            min_steps=min_steps,
            exit_steps=self.exit_steps or min(2 * steps, 900 * scale),
            snapshot_every=self.snapshot_every or max(min_steps // 2, 1),
            horizon=self.horizon or steps,
            batch=self.batch or (64 if frozen else 32),
            probe=self.probe or (4096 if frozen else 1024),
            image_size=image_size,
        )


def migrated(values: dict[str, Any], format: int) -> dict[str, Any]:
    """The settings of a run, an export or a file, with what their `format` leaves unsaid."""
    return {"pooling": "mean"} | values if format == 1 else values


def seconds(duration: str) -> float:
    """The length of a duration such as 90, 90s, 10m or 1h30m."""
    number = r"(\d+(?:\.\d+)?)\s*"
    pattern = rf"(?:{number}h\s*)?(?:{number}m(?:in)?\s*)?(?:{number}s?)?"
    match = re.fullmatch(pattern, duration.strip().lower())
    parts = match.groups("0") if match else "000"
    total = sum(float(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=True))
    if not total:
        raise InputError(f"'{duration}' is no length of time: write it as 90s, 10m or 1h30m")
    return total
