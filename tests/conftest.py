import os
import signal
from types import SimpleNamespace

import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file

from tests.helpers import draw_domain, search

settings.register_profile("abas", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("abas")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    os.environ |= {"ABAS_CACHE": str(tmp_path_factory.mktemp("cache")), "HF_HUB_OFFLINE": "1"}
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ABAS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Three shapes in two styles, and tiny backbones whose random weights pass for pretrained."""
    root = tmp_path_factory.mktemp("toy")
    torch.manual_seed(0)
    backbones = {}
    for name, options in (("test_resnet", {}), ("test_vit", {"img_size": 32})):
        file = root / f"{name}.safetensors"
        save_file(
            timm.create_model(name, zero_init_last=False).state_dict()
            if not options
            else timm.create_model(name, **options).state_dict(),
            file,
        )
        backbones[name] = {"backbone": name, "weights": str(file), "image_size": 32}
    quick = {"trials": 4, "exit_trials": 2, "steps": 30, "exit_steps": 30, "batch": 16, "exits": 3}
    return SimpleNamespace(
        source=draw_domain(root / "source", 20, seed=0),
        target=draw_domain(root / "target", 20, seed=1, shifted=True),
        settings=backbones["test_resnet"] | quick | {"workers": 0},
        vit=backbones["test_vit"],
    )


@pytest.fixture(scope="session")
def finished(toy, tmp_path_factory):
    """A whole search, which tests may read but not change."""
    return search(toy, tmp_path_factory.mktemp("finished") / "run")
