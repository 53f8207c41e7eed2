"""The frozen pass: the backbone's features of a few views of each image, computed once."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from abas import cache, hardware
from abas.data.augment import DRAWS, Views
from abas.data.packs import Column, Table, pack
from abas.models import catalogue
from abas.models.backbone import Backbone

PLAIN = 0
AUGMENTED = (1, 2)
FLOAT16_MAX = 65504


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the features of an image."""

    backbone: str
    weights: str
    """Their name in the cache."""
    pooling: str
    views: Views
    view: int
    keep: int
    """If not 0, also store the input of this block, from which `--finetune last` goes on."""
    precision: str

    def shelf(self, on_gpu: bool) -> str:
        arithmetic = "cuda" if on_gpu else str(hardware.dtype(self.precision))
        return cache.shelf("features", **asdict(self), arithmetic=arithmetic)


@torch.inference_mode()
def compute(recipe: Recipe, ids: list[str], table: Table) -> bytes:
    """A pack with the features of the images `ids`, whose pixels are in `table`."""
    device = hardware.device()
    backbone = _frozen(replace(recipe, view=PLAIN))
    pixels = Column(table, "pixels", device)
    size = hardware.batch_size(recipe.views.size)
    parts = []
    # Short batches are padded: kernels, and so roundings, must not depend on an image's company.
    for start in range(0, len(ids), size):
        index = np.arange(start, start + size).clip(max=len(ids) - 1)
        if recipe.view == PLAIN:
            images = recipe.views.plain(pixels[index])
        else:
            seeds = [(int(ids[i], 16), recipe.view) for i in index]
            draws = np.stack([np.random.default_rng(s).random(DRAWS, np.float32) for s in seeds])
            images = recipe.views.augmented(pixels[index], torch.from_numpy(draws))
        parts.append(_features(backbone, images, recipe.keep))
    return pack(ids, {key: torch.cat([p[key] for p in parts])[: len(ids)] for key in parts[0]})


def _features(backbone: Backbone, images: Tensor, keep: int) -> dict[str, Tensor]:
    hidden = [images]
    columns: dict[str, Tensor] = {}
    for index, (block, tap) in enumerate(zip(backbone.blocks, backbone.taps, strict=True)):
        if keep and index == keep:
            columns |= {f"hidden{scale}": maps for scale, maps in enumerate(hidden)}
        hidden = block(hidden)
        columns[f"tap{index}"] = tap(hidden)
    return {k: v.float().clamp(-FLOAT16_MAX, FLOAT16_MAX).half().cpu() for k, v in columns.items()}


@lru_cache(maxsize=1)
def _frozen(recipe: Recipe) -> Backbone:
    file = cache.path(recipe.weights)
    backbone = catalogue.restore(recipe.backbone, recipe.views.size, file, recipe.pooling)
    return backbone.freeze(hardware.device(), hardware.dtype(recipe.precision))
