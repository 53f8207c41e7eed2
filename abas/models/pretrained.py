"""timm's ResNets and vision transformers as backbones."""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models import ResNet, VisionTransformer
from torch import Tensor, nn

from abas.errors import InputError, first_line, unknown
from abas.models.backbone import Backbone, Hidden, Normalise, spatial_mean

EPSILON = 1e-6


def create(name: str, size: int, pretrained: bool, file: Path | None, pooling: str) -> Backbone:
    if not timm.is_model(name):
        raise unknown("backbone", name, timm.list_models("resnet*") + timm.list_models("vit_*"))
    options: dict[str, Any] = {"num_classes": 0}
    if timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
        options["img_size"] = size
    if file:
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    try:
        model = timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub, safetensors and timm each raise their own
        raise InputError(
            f"cannot load the weights of {name} from {file or 'the model hub'} "
            f"({first_line(error)}). With no network, pass a .safetensors file as --weights"
        ) from None
    config: Any = model.pretrained_cfg
    normalise = Normalise(config["mean"], config["std"])
    if isinstance(model, ResNet):
        return _resnet(model, normalise, MapMixed() if pooling == "mixed" else MapMean())
    if type(model) is VisionTransformer:
        return _transformer(model, normalise)
    raise InputError(f"{name} cannot be cut into exits: use a ResNet, a plain ViT or an MSDNet")


def _resnet(model: Any, normalise: Normalise, top: nn.Module) -> Backbone:
    stem = [normalise, model.conv1, model.bn1, model.act1, model.maxpool]
    units = [*model.layer1, *model.layer2, *model.layer3, *model.layer4]
    blocks = [Chain(*stem, units[0]), *map(Chain, units[1:])]
    taps = [MapMoments() for _ in units[1:]] + [top]
    return Backbone(blocks, taps, last_stage=len(units) - len(model.layer4))


def _transformer(model: Any, normalise: Normalise) -> Backbone:
    units, prefix = list(model.blocks), model.num_prefix_tokens
    top = TokenMean(model.norm, prefix)
    model.blocks, model.norm = nn.Identity(), nn.Identity()
    blocks = [Chain(normalise, Embed(model), units[0]), *map(Chain, units[1:])]
    taps = [TokenMoments(prefix) for _ in units[1:]] + [top]
    return Backbone(blocks, taps, last_stage=len(units) - max(len(units) // 6, 1))


class Chain(nn.Sequential):
    def forward(self, hidden: Hidden) -> Hidden:
        return [super().forward(hidden[0])]


class Embed(nn.Module):
    """Images to tokens: a transformer whose blocks have been taken out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.model.forward_features(images)
        return tokens


class MapMean(nn.Module):
    def forward(self, hidden: Hidden) -> Tensor:
        return spatial_mean(hidden[0])


class MapMixed(nn.Module):
    """The standardised roots of each channel's mean and peak, added. A blank background dilutes
    the mean but not the peak, and faint drawings come out as strong as photos."""

    def forward(self, hidden: Hidden) -> Tensor:
        (maps,) = hidden
        peak = F.max_pool2d(maps, maps.shape[2:]).flatten(1).float()
        roots = (torch.stack([spatial_mean(maps), peak]).relu() + EPSILON).sqrt()
        return F.layer_norm(roots, roots.shape[2:]).sum(0)


class MapMoments(nn.Module):
    """Mean and root mean square per channel. Early on, the mean alone says too little."""

    def forward(self, hidden: Hidden) -> Tensor:
        (maps,) = hidden
        return torch.cat([spatial_mean(maps), (spatial_mean(maps * maps) + EPSILON).sqrt()], 1)


class TokenMean(nn.Module):
    """The class token and the mean patch token, after the final normalisation."""

    def __init__(self, norm: nn.Module, prefix: int) -> None:
        super().__init__()
        self.norm, self.prefix = norm, prefix

    def forward(self, hidden: Hidden) -> Tensor:
        tokens = self.norm(hidden[0]).float()
        return torch.cat([tokens[:, 0], tokens[:, self.prefix :].mean(1)], 1)


class TokenMoments(nn.Module):
    """The class token, and the mean and root mean square of the patch tokens."""

    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix

    def forward(self, hidden: Hidden) -> Tensor:
        tokens = hidden[0].float()
        patches = tokens[:, self.prefix :]
        spread = ((patches * patches).mean(1) + EPSILON).sqrt()
        return torch.cat([tokens[:, 0], patches.mean(1), spread], 1)
