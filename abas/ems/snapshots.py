"""The record that a trial keeps of its snapshots: the signals and predictions of each."""

import json
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load, save

from abas.records import Signals

LIKELIEST = 3


@dataclass(frozen=True)
class Snapshot:
    step: int
    signals: Signals
    classes: np.ndarray
    """The likeliest classes of each probe image, in order, [N, 3]."""
    probabilities: np.ndarray


def dumps(snapshots: list[Snapshot]) -> bytes:
    text = json.dumps([[snapshot.step, snapshot.signals] for snapshot in snapshots])
    return save(
        {
            "signals": np.frombuffer(text.encode(), np.uint8),
            "classes": np.array([snapshot.classes for snapshot in snapshots], np.int16),
            "probabilities": np.array(
                [snapshot.probabilities for snapshot in snapshots], np.float16
            ),
        }
    )


def loads(data: bytes) -> list[Snapshot]:
    arrays = load(data)
    rows = json.loads(arrays["signals"].tobytes()), arrays["classes"], arrays["probabilities"]
    return [Snapshot(step, signals, c, p) for (step, signals), c, p in zip(*rows, strict=True)]


def at(data: bytes, step: int) -> Snapshot:
    return next(snapshot for snapshot in loads(data) if snapshot.step == step)


class Vote:
    """EnsV (Hu et al., 2023): agreement with the mean softmax of all candidates."""

    def __init__(self, images: int, classes: int) -> None:
        self._total = np.zeros((images, classes))

    def add(self, snapshot: Snapshot) -> None:
        self._total[np.arange(len(self._total))[:, None], snapshot.classes] += (
            snapshot.probabilities
        )

    def agreements(self, snapshots: list[Snapshot]) -> list[float]:
        elected = self._total.argmax(1)
        return [float((snapshot.classes[:, 0] == elected).mean()) for snapshot in snapshots]
