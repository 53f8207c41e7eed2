"""The two domains, decoded into the cache and ordered by content.

Paths and file order give a target's labels away, so nothing past this module depends on either.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from abas import cache
from abas.data import images
from abas.data.listing import Entry, list_images, list_labelled
from abas.data.packs import PACK_ROWS, Shelf, pack
from abas.errors import InputError

MAX_CLASSES = 10_000
type Advance = Callable[[int, int], None]
"""Called with the amount of work done and the total."""


@dataclass(frozen=True)
class Domain:
    """Unlabelled images. `ids` are the hashes of the files, in ascending order."""

    ids: list[str]
    names: list[str]
    skipped: dict[str, str]
    """The files that could not be read, each with the reason."""
    pixels: Shelf


@dataclass(frozen=True)
class Source(Domain):
    classes: list[str]
    labels: list[int]


def read_target(origin: Path, side: int, advance: Advance) -> Domain:
    entries = list_images(origin)
    found, skipped, pixels = _ingest(origin, entries, side, advance)
    order = sorted(found, key=found.__getitem__)
    return Domain([found[i] for i in order], [entries[i].name for i in order], skipped, pixels)


def read_source(origin: Path, side: int, advance: Advance) -> Source:
    entries, labels = list_labelled(origin)
    if len(set(labels)) > MAX_CLASSES:
        raise InputError(f"{origin} has more than the limit of {MAX_CLASSES:,} classes")
    found, skipped, pixels = _ingest(origin, entries, side, advance)
    order = sorted(found, key=lambda i: (found[i], labels[i]))
    classes = sorted({labels[i] for i in order})
    if len(classes) < 2:
        raise InputError(f"{origin} has one class ({classes[0]}): the source needs at least two")
    index = {name: i for i, name in enumerate(classes)}
    ids, names = [found[i] for i in order], [entries[i].name for i in order]
    return Source(ids, names, skipped, pixels, classes, [index[labels[i]] for i in order])


def read_all[T](read: Callable[[Path], T], paths: Iterable[Path]) -> list[T | Exception]:
    """`read` of each file, in threads. A file that is unreadable gives the reason instead."""

    def attempt(path: Path) -> T | Exception:
        try:
            return read(path)
        except (images.UnreadableError, OSError) as error:
            return error

    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as threads:
        return list(threads.map(attempt, paths))


def identify(path: Path) -> str:
    images.check_size(path)
    return cache.file_digest(path)


def _ingest(
    origin: Path, entries: list[Entry], side: int, advance: Advance
) -> tuple[dict[int, str], dict[str, str], Shelf]:
    """Decode what the cache lacks. Returns the hash of each readable entry, by its position."""
    hashed = read_all(identify, (entry.path for entry in entries))
    paths = {i: entry.path for i, entry in zip(hashed, entries, strict=True) if isinstance(i, str)}
    pixels = Shelf(cache.shelf("pixels", side=side), sorted(paths))
    failures: dict[str, Exception] = {}
    missing = pixels.missing()
    for done, ids in enumerate(batched(missing, PACK_ROWS)):
        advance(done * PACK_ROWS, len(missing))
        decoded = read_all(partial(images.decode, side=side), (paths[i] for i in ids))
        results = dict(zip(ids, decoded, strict=True))
        failures |= {i: error for i, error in results.items() if isinstance(error, Exception)}
        if good := {i: array for i, array in results.items() if isinstance(array, np.ndarray)}:
            pixels.add(pack(list(good), {"pixels": torch.from_numpy(np.stack([*good.values()]))}))
    outcomes = [failures.get(i, i) if isinstance(i, str) else i for i in hashed]
    found = {n: i for n, i in enumerate(outcomes) if isinstance(i, str)}
    skipped = {entries[n].name: str(why) for n, why in enumerate(outcomes) if n not in found}
    if not found:
        name, why = next(iter(skipped.items()))
        raise InputError(f"no image in {origin} can be read ({name}: {why})")
    return found, skipped, pixels
