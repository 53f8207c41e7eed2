"""Backbones by name."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from abas import cache
from abas.errors import InputError
from abas.models import msdnet
from abas.models.backbone import Backbone, Layout


def default_size(name: str) -> int:
    return msdnet.FORMS[name].size if name in msdnet.FORMS else 224


def is_pretrained(name: str, weights: str | None) -> bool:
    return weights != "none" if weights else name not in msdnet.FORMS


def create(name: str, size: int, weights: str | None, pooling: str = "mean") -> Backbone:
    """`weights` is a safetensors file, "none" for random ones, or None for the published ones."""
    file = Path(weights) if weights and weights != "none" else None
    if file and not (file.is_file() and file.suffix == ".safetensors"):
        raise InputError(f"{file} is no .safetensors file; abas loads no pickled weights")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if name not in msdnet.FORMS:
            from abas.models import pretrained  # timm takes seconds to import

            return pretrained.create(name, size, is_pretrained(name, weights), file, pooling)
        backbone = msdnet.create(msdnet.FORMS[name])
    if file:
        try:
            backbone.load_state_dict(load_file(file))
        except (SafetensorError, RuntimeError):
            raise InputError(f"{file} does not hold the weights of {name}") from None
    return backbone


def cached(name: str, size: int, weights: str | None) -> tuple[str, Layout]:
    """Put the backbone's weights in the cache. Returns their hash, and the backbone's layout."""
    backbone = create(name, size, weights)
    try:
        layout = backbone.measure(size)
    except (RuntimeError, AssertionError):
        raise InputError(f"{name} cannot take images of {size} pixels") from None
    return Path(cache.put("weights", serialise(backbone))).stem, layout


def cache_name(digest: str) -> str:
    return f"weights/{digest}{cache.SUFFIX}"


def restore(name: str, size: int, file: Path, pooling: str) -> Backbone:
    """A backbone that `serialise` stored. This needs no network."""
    backbone = create(name, size, "none", pooling)
    backbone.load_state_dict(load_file(file))
    return backbone


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the module's state, in the form that safetensors stores."""
    return {
        key: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in module.state_dict().items()
    }


def under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The part of `state` that belongs to one submodule."""
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def serialise(module: nn.Module) -> bytes:
    return save(weights_of(module))
