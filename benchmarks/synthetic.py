"""Folders of made-up JPEG files, for timing."""

from pathlib import Path

import numpy as np
from PIL import Image


def synthetic(folder: Path, count: int, side: int, classes: int = 31) -> Path:
    """Each class is a pattern of its own, under noise."""
    patterns = np.random.default_rng(0).integers(0, 128, (classes, 6, 6, 3), np.uint8)
    rng = np.random.default_rng([count, *folder.name.encode()])
    for number in range(count):
        label = number % classes
        pixels = patterns[label].repeat(4, 0).repeat(4, 1)
        image = Image.fromarray(pixels + rng.integers(0, 128, pixels.shape, np.uint8))
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image.resize((side, side)).save(folder / str(label) / f"{number}.jpg")
    return folder
