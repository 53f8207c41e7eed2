"""All that a worker knows of a search: one file in the cache. It holds no target label or path."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from abas import cache, hardware
from abas.data.augment import Views
from abas.data.packs import Column, Table
from abas.models.backbone import Layout
from abas.settings import Settings

HELD_OUT_TARGET = 0.2
HELD_OUT_SOURCE = 0.1
MAX_HELD_OUT = 1000


@dataclass(frozen=True)
class Task:
    settings: Settings
    classes: int
    layout: Layout
    weights: str
    pretrained: bool
    tables: dict[str, Table]
    """`source` and `target` are pixels; `source0`, `target0`, `target1`... features of a view."""
    labels: list[int]
    guide: dict[str, Tensor]

    def store(self) -> str:
        """Put the task in the cache, and return its name there."""
        fields = {key: getattr(self, key) for key in self.__dataclass_fields__ if key != "guide"}
        text = json.dumps(fields, default=asdict).encode()
        described = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        return cache.put("tasks", save({"task": described, **self.guide}))

    @property
    def needs(self) -> list[str]:
        packs = [name for table in self.tables.values() for name in table.packs]
        return packs if self.settings.finetune == "none" else [self.weights, *packs]

    @property
    def views(self) -> Views:
        return Views(self.settings.image_size, self.settings.augment)

    @property
    def start(self) -> int:
        """The first block that a trial trains. Everything before it comes from the cache."""
        starts = {"all": 0, "last": self.layout.last_stage, "none": self.layout.top + 1}
        return starts[self.settings.finetune]

    @property
    def targets(self) -> int:
        return len(self.guide["label"])

    @cached_property
    def source_split(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows to train on, and rows to measure on: a tenth of each class that can spare it."""
        labels = np.array(self.labels)
        share = min(HELD_OUT_SOURCE, MAX_HELD_OUT / len(labels))
        held = np.zeros(len(labels), bool)
        for label in range(self.classes):
            rows = np.flatnonzero(labels == label)
            held[rows[: int(len(rows) * share)]] = True
        train = np.flatnonzero(~held)
        return train, np.flatnonzero(held) if held.any() else train[:MAX_HELD_OUT]

    @cached_property
    def target_split(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows that early exits train on, and rows kept to judge them and set their thresholds."""
        rows = np.arange(self.targets)
        held = min(int(self.targets * HELD_OUT_TARGET), MAX_HELD_OUT)
        return (rows[:-held], rows[-held:]) if held else (rows, rows)

    @cached_property
    def column(self) -> Callable[[str, str], Column]:
        """By table and key. As many stay loaded as one job can use."""
        kept = (self.settings.exits + self.layout.scales) * len(self.tables)
        return lru_cache(kept)(
            lambda table, key: Column(self.tables[table], key, hardware.device())
        )


@lru_cache(maxsize=1)
def load(name: str) -> Task:
    """Kept between jobs, and with it the features that a worker has read."""
    guide = load_file(cache.path(name))
    fields: dict[str, Any] = json.loads(guide.pop("task").numpy().tobytes())
    fields["settings"] = Settings(**fields["settings"])
    fields["layout"] = Layout(**fields["layout"])
    fields["tables"] = {key: Table(**table) for key, table in fields["tables"].items()}
    return Task(**fields, guide=guide)
