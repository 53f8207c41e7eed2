"""torch Datasets, written out as image files so that they are read, and resumed, like any other."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from abas.data.images import to_rgb
from abas.errors import InputError


def write(dataset: Any, folder: Path, labelled: bool) -> Path:
    """Items are images or (image, label) pairs. Returns the file that lists them."""
    folder.mkdir(parents=True, exist_ok=True)
    names = getattr(dataset, "classes", None)
    items = (dataset[i] for i in range(len(dataset))) if hasattr(dataset, "__len__") else dataset
    with (folder / "list.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label"])
        for number, item in enumerate(items):
            image, *rest = item if isinstance(item, tuple | list) else [item]
            if labelled and not rest:
                raise InputError("the source's items must be (image, label) pairs")
            _as_image(image).save(folder / f"{number}.png", compress_level=1)
            label = rest[0] if labelled else ""
            if not isinstance(label, str):
                label = names[int(label)] if names else int(label)
            writer.writerow([f"{number}.png", label])
    return folder / "list.csv"


def _as_image(image: Any) -> Image.Image:
    from torchvision.transforms.functional import to_pil_image

    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image))
    values = np.asarray(image)
    if values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 1:
        raise InputError(
            "a Dataset's images must be uint8, or floats from 0 to 1: do not normalise them"
        )
    converted: Image.Image = to_pil_image(image)
    return converted
