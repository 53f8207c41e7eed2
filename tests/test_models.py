import copy

import numpy as np
import pytest
import timm
import torch

from abas import InputError, hardware
from abas.config import Config
from abas.models import catalogue, fused
from abas.models.exits import Exits
from abas.models.thresholds import HeldOut, exits_taken, log_odds


@pytest.mark.parametrize(
    ("name", "published"),
    [("msdnet4", [340, 685, 1008, 1254, 1361]), ("msdnet7", [616, 1436, 2283, 2967, 3254])],
)
def test_msdnet_has_the_published_multiply_adds(name, published):
    layout = catalogue.create(name, 224, None).measure(224)
    each = np.add(layout.block_macs, layout.tap_macs) + 1000 * np.array(layout.widths)
    assert np.cumsum(each) / 1e6 == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize("vit", [False, True])
def test_a_cut_and_frozen_backbone_computes_what_timm_does(toy, vit):
    settings = toy.vit if vit else toy.settings
    name, file = settings["backbone"], settings["weights"]
    whole = timm.create_model(name, checkpoint_path=file, **{"img_size": 32} if vit else {}).eval()
    backbone = catalogue.create(name, 32, file).freeze(torch.device("cpu"), torch.float32)
    images = torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(whole.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = whole.forward_head(whole.forward_features((images - mean) / std), pre_logits=True)
    (features,) = backbone([images], [len(backbone.blocks) - 1])
    torch.testing.assert_close(features[:, : expected.shape[1]], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(hardware.dtype("auto") != torch.bfloat16, reason="no native bf16")
@pytest.mark.parametrize(("name", "units"), [("resnet18", 8), ("resnet26d", 8), ("seresnet18", 0)])
def test_fused_units_compute_what_plain_ones_do(name, units):
    plain = catalogue.create(name, 64, "none").eval()
    for norm in plain.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.data.uniform_(0.5, 1.5)  # timm starts each unit's last one at 0
            norm.bias.data.normal_(0, 0.1)
    fast = copy.deepcopy(plain).freeze(torch.device("cpu"), torch.bfloat16)
    assert sum(isinstance(module, fused.Unit) for module in fast.modules()) == units
    for size in (4, 1):
        images = torch.rand(size, 3, 64, 64)
        with torch.inference_mode():
            for ours, right in zip(fast([images], [0, 7]), plain([images], [0, 7]), strict=True):
                assert (ours - right).norm() < 0.03 * right.norm()


@pytest.mark.skipif(hardware.dtype("auto") != torch.bfloat16, reason="no native bf16")
@pytest.mark.parametrize(
    ("name", "layers"),
    [("test_vit", 24), ("vit_small_patch14_dinov2", 48), ("vit_xsmall_patch16_clip_224", 40)],
)
def test_fused_transformers_compute_what_plain_ones_do(name, layers):
    plain = catalogue.create(name, 32, "none").eval()
    for key, weights in plain.named_parameters():
        if key.endswith(("gamma", "bias")):  # timm starts these near 0
            weights.data.normal_(0, 0.3)
    fast = copy.deepcopy(plain).freeze(torch.device("cpu"), torch.bfloat16)
    assert sum(isinstance(module, fused.Linear) for module in fast.modules()) == layers
    images = torch.rand(3, 3, 32, 32)
    with torch.inference_mode():
        for ours, right in zip(fast([images], [0, 5]), plain([images], [0, 5]), strict=True):
            assert (ours - right).norm() < 0.03 * right.norm()


def test_mixed_pooling_ignores_strength_and_keeps_a_small_object():
    maps = torch.zeros(1, 64, 7, 7)
    maps[0, :, 3, 3] = torch.arange(64)
    pool = catalogue.create("test_resnet", 32, "none", "mixed").taps[-1]
    filled = maps[..., 3:4, 3:4].expand_as(maps)
    torch.testing.assert_close(pool([maps]), pool([9 * filled]), atol=0.01, rtol=0)
    assert pool([maps]).std() > 1 and pool([0 * maps]).isfinite().all()


def test_msdnet_loads_local_weights_and_refuses_others(toy, tmp_path):
    saved = catalogue.create("msdnet_small", 32, None)
    next(saved.parameters()).data.fill_(7)
    file = tmp_path / "msdnet.safetensors"
    file.write_bytes(catalogue.serialise(saved))
    assert (next(catalogue.create("msdnet_small", 32, str(file)).parameters()) == 7).all()
    with pytest.raises(InputError, match="does not hold"):
        catalogue.create("msdnet_small", 32, toy.settings["weights"])
    with pytest.raises(InputError, match="pickled"):
        catalogue.create("msdnet_small", 32, str(file.rename(tmp_path / "msdnet.pth")))


def test_exits_sit_on_distinct_blocks_at_rising_cost():
    layout = catalogue.create("resnet18", 64, "none").measure(64)
    exits = Exits(layout, Config(first_exit=0.3, last_exit=0.3), 5, 10)
    assert exits.places == sorted(set(exits.places)) and len(exits.places) == 5
    assert exits.costs == sorted(exits.costs) and exits.costs[-1] == 1


def test_log_odds_are_the_confidences_and_do_not_saturate():
    logits = torch.tensor([[1.0, 0.5, -2], [50, 0, 0], [60, 0, 0]])
    assert log_odds(logits)[0].sigmoid() == pytest.approx(float(logits[0].softmax(0).max()))
    assert log_odds(logits)[1] < log_odds(logits)[2] < torch.inf


@pytest.mark.parametrize("budget", [0.2, 0.3, 0.5, 0.8, 1.0])
def test_thresholds_spend_the_budget_on_new_images(budget):
    rng, costs = np.random.default_rng(0), np.array([0.2, 0.4, 0.6, 0.8, 1])
    seen, new = (rng.normal(size=n) + rng.normal(size=(5, n)) for n in (1000, 20000))
    thresholds = HeldOut(costs, seen, seen > 0).thresholds(budget)
    assert costs[exits_taken(new, thresholds)].mean() == pytest.approx(budget, rel=0.05)
