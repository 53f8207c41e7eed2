"""Per-image tensors in the cache: pixels or features, in memory-mapped packs.

Rows are found by the hash of their image, so a folder that gained or lost files reuses the rest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from abas import cache

PACK_ROWS = 128
RESIDENT_BYTES = 2**26


def pack(ids: Sequence[str], columns: dict[str, Tensor]) -> bytes:
    return save({key: value.contiguous() for key, value in columns.items()}, {"ids": " ".join(ids)})


@dataclass(frozen=True)
class Table:
    """Where each of a list of images lies: row `rows[i]` of the pack `packs[which[i]]`."""

    packs: list[str]
    which: list[int]
    rows: list[int]

    @cached_property
    def mapped(self) -> list[dict[str, Tensor]]:
        """One mapping for each pack serves all its columns: a process may hold only so many."""
        return [load_file(cache.path(name)) for name in self.packs]


class Shelf:
    """The packs of one recipe that hold any of the `wanted` images."""

    def __init__(self, folder: str, wanted: Iterable[str]) -> None:
        self.folder = folder
        self._wanted = dict.fromkeys(wanted)
        self._places: dict[str, tuple[str, int]] = {}
        for name in cache.names(folder):
            self._index(name)

    def missing(self) -> list[str]:
        return [image for image in self._wanted if image not in self._places]

    def add(self, data: bytes) -> None:
        self._index(cache.put(self.folder, data))

    def table(self, ids: Sequence[str]) -> Table:
        places = [self._places[image] for image in ids]
        packs = {name: i for i, name in enumerate(dict.fromkeys(name for name, _ in places))}
        return Table(list(packs), [packs[name] for name, _ in places], [row for _, row in places])

    def _index(self, name: str) -> None:
        try:
            with safe_open(cache.path(name), "numpy") as file:
                ids = file.metadata()["ids"].split()
        except (SafetensorError, OSError, KeyError, TypeError):
            cache.intact(name)
            return
        new = {
            image: (name, row)
            for row, image in enumerate(ids)
            if image in self._wanted and image not in self._places
        }
        if new and cache.intact(name):
            self._places.update(new)


class Column:
    """One tensor per image. A small column is held on the device, a large one stays on disk."""

    def __init__(self, table: Table, key: str, device: torch.device) -> None:
        self._parts = [columns[key] for columns in table.mapped]
        self._which, self._rows = np.array(table.which), np.array(table.rows)
        self._device = device
        self._whole: Tensor | None = None
        room = RESIDENT_BYTES * (32 if device.type == "cuda" else 1)
        if self._parts[0][0].nbytes * len(self) <= room:
            self._whole, self._parts = self[np.arange(len(self))], []

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: np.ndarray) -> Tensor:
        if self._whole is not None:
            return self._whole.index_select(0, torch.from_numpy(index).to(self._device))
        places = zip(self._which[index].tolist(), self._rows[index].tolist(), strict=True)
        return torch.stack([self._parts[part][row] for part, row in places]).to(self._device)
