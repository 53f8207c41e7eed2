"""Classifying files. An image that has left at an exit costs nothing further."""

import copy
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, fields
from functools import partial
from itertools import batched, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from abas import hardware
from abas.data import images
from abas.data.domains import read_all
from abas.data.listing import Entry
from abas.deploy.classifier import Classifier
from abas.errors import InputError
from abas.files import replacing
from abas.models.backbone import Hidden
from abas.models.thresholds import NEVER, log_odds
from abas.progress import Progress

BATCHES_PER_CHUNK = 8
"""Images that remain after an exit are put into full batches again, within a chunk."""


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float
    exit: int
    compute: float


class Predictor:
    """A classifier made ready for speed on this machine."""

    def __init__(
        self, model: Classifier, precision: str = "auto", progress: Progress | None = None
    ) -> None:
        self._device, self._progress = hardware.device(), progress or Progress()
        self.model = copy.deepcopy(model).to(self._device).eval()
        self.model.backbone.freeze(self._device, hardware.dtype(precision))
        self._batch = hardware.batch_size(model.views.size)

    def predict(self, entries: Sequence[Entry], thresholds: list[float]) -> list[Prediction]:
        model = self.model
        return [
            Prediction(entry.name, model.classes[label], p, k + 1, round(model.costs[k], 4))
            for entry, (label, p, k) in self.each(entries, lambda x: self._leave(x, thresholds))
        ]

    def every_exit(self, hidden: Hidden) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each image, the class and the log-odds at each exit."""
        logits = []
        for index in range(len(self.model.costs)):
            hidden, exit_logits = self._stage(index, hidden)
            logits.append(exit_logits)
        stacked = torch.stack(logits, 1).cpu()
        return list(zip(stacked.argmax(2).numpy(), log_odds(stacked).numpy(), strict=True))

    def each[T](
        self, entries: Sequence[Entry], work: Callable[[Hidden], list[T]]
    ) -> Iterator[tuple[Entry, T]]:
        """`work`'s answer for each readable image.

        On a CPU, each core decodes and runs its own chunks. On a GPU, one chunk runs while the
        next is decoded on many cores.
        """
        threads, read = torch.get_num_threads(), 0
        chunks = list(batched(entries, min(self._batch * BATCHES_PER_CHUNK, 256)))
        runners, each = (2, threads) if hardware.on_gpu() else (min(threads, 16), 1)
        pool = ThreadPoolExecutor(runners, initializer=torch.set_num_threads, initargs=(each,))
        with hardware.threads(threads):  # the pool's setting would outlast it
            try:
                answers = pool.map(lambda chunk: self._chunk(chunk, work), chunks)
                for done, pairs in enumerate(answers, 1):
                    self._progress.update("Predicting", done, len(chunks))
                    read += len(pairs)
                    yield from pairs
            finally:
                pool.shutdown(cancel_futures=True)
        if not read:
            raise InputError("none of the images can be read")

    @torch.inference_mode()
    def _chunk[T](
        self, entries: Sequence[Entry], work: Callable[[Hidden], list[T]]
    ) -> list[tuple[Entry, T]]:
        readable, pixels = [], []
        decode = partial(images.decode, side=self.model.views.side)
        for entry, image in zip(entries, read_all(decode, (e.path for e in entries)), strict=True):
            if isinstance(image, Exception):
                self._progress.say(f"Skipped {entry.name}: {image}")
            else:
                pixels.append(image)
                readable.append(entry)
        if not readable:
            return []
        batch = torch.from_numpy(np.stack(pixels)).to(self._device)
        return list(zip(readable, work([self.model.views.plain(batch)]), strict=True))

    def _leave(self, hidden: Hidden, thresholds: list[float]) -> list[tuple[int, float, int]]:
        """The class, the confidence and the exit of each image."""
        answers, rows = {}, torch.arange(len(hidden[0]), device=self._device)
        used = [index for index, threshold in enumerate(thresholds) if threshold < NEVER]
        for before, index in pairwise([-1, *used]):
            hidden, logits = self._stage(index, hidden, index - before - 1)
            stays = log_odds(logits) <= thresholds[index]
            # Adapted models are so sure that fp32 would tie their right and wrong answers at 1.
            confidence, label = logits[~stays].double().softmax(1).max(1)
            for row, *answer in zip(
                rows[~stays].tolist(), label.tolist(), confidence.tolist(), strict=True
            ):
                answers[row] = (answer[0], answer[1], index)
            if not stays.any():
                break
            if not stays.all():
                rows, hidden = rows[stays], [maps[stays] for maps in hidden]
        return [answers[row] for row in range(len(answers))]

    def _stage(self, index: int, hidden: Hidden, skipped: int = 0) -> tuple[Hidden, Tensor]:
        parts = zip(*(maps.split(self._batch) for maps in hidden), strict=True)
        results = (self.model.stage(index, list(part), skipped) for part in parts)
        outputs, logits = zip(*results, strict=True)
        return [torch.cat(maps) for maps in zip(*outputs, strict=True)], torch.cat(logits)


def write_csv(path: Path, predictions: list[Prediction]) -> None:
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(spec.name for spec in fields(Prediction))
        writer.writerows(map(_as_text, astuple(prediction)) for prediction in predictions)


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name such as =1+1 as a formula."""
    formula = isinstance(cell, str) and re.match(r"\s*[=@]|\s*[+-](?!\d+$).|[\t\r]", cell)
    return f"'{cell}" if formula else cell
