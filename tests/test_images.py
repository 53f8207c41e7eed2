import numpy as np
import pytest
import torch
from PIL import Image

from abas.data import images, packs
from abas.data.augment import DRAWS, Views
from abas.data.domains import read_target

GRADIENT = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1))
COLOURS = np.stack([GRADIENT, GRADIENT.T, 255 - GRADIENT], 2)


def decoded(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return images.decode(tmp_path / name, 32).astype(int)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        *(("RGB", f"a.{extension}", {}) for extension in ("png", "bmp", "tiff")),
        ("RGB", "a.webp", {"lossless": True}),
        ("RGB", "png.jpg", {"format": "PNG"}),
        ("L", "a.png", {}),
        ("P", "a.png", {}),
        ("1", "a.png", {}),
        ("CMYK", "a.tiff", {}),
        ("CMYK", "a.jpg", {"quality": 100}),
    ],
)
def test_every_mode_and_format_has_the_colours_of_its_rgb_twin(tmp_path, mode, name, options):
    image = Image.fromarray(COLOURS).convert(mode)
    assert np.abs(decoded(tmp_path, image, name, **options) - image.convert("RGB")).max() <= 3


def test_exif_rotation_is_undone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(COLOURS).rotate(90)
    assert np.abs(decoded(tmp_path, sideways, "a.jpg", exif=exif, quality=100) - COLOURS).mean() < 3


def test_transparent_pixels_show_white(tmp_path):
    with_alpha = Image.fromarray(np.dstack([COLOURS, 255 * (GRADIENT > 100).astype(np.uint8)]))
    assert (
        decoded(tmp_path, with_alpha, "a.png") == np.where(GRADIENT[..., None] > 100, COLOURS, 255)
    ).all()
    assert (
        decoded(tmp_path, Image.new("RGB", (8, 8), "red").quantize(), "b.png", transparency=0)
        == 255
    ).all()


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_sixteen_bits_keep_their_gradient(tmp_path, name):
    deep = Image.fromarray(GRADIENT.astype(np.uint16) * 257)
    assert (decoded(tmp_path, deep, name) == GRADIENT[..., None]).all()


def test_unreadable_files_are_skipped_and_named(tmp_path):
    Image.fromarray(COLOURS).resize((300, 300)).save(tmp_path / "good.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:-1500])
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>404</html>")
    (tmp_path / "link.jpg").symlink_to("nowhere")
    Image.new("1", (13100, 13100)).save(tmp_path / "huge.png")
    with (tmp_path / "heavy.tif").open("wb") as file:
        file.truncate(images.MAX_FILE_BYTES + 1)
    domain = read_target(tmp_path, 16, lambda *_: None)
    assert domain.names == ["good.jpg"]
    assert domain.skipped.keys() == {
        "cut.jpg",
        "empty.png",
        "page.jpg",
        "link.jpg",
        "huge.png",
        "heavy.tif",
    }
    assert "limit" in domain.skipped["huge.png"] and "limit" in domain.skipped["heavy.tif"]


def test_only_new_or_changed_images_are_decoded_again(tmp_path, own_cache, monkeypatch):
    (folder := tmp_path / "images").mkdir()
    for shade in (10, 20, 30):
        Image.new("L", (8, 8), shade).save(folder / f"{shade}.png")
    read_target(folder, 8, lambda *_: None)
    Image.new("L", (8, 8), 99).save(folder / "20.png")
    calls, decode = [], images.decode
    monkeypatch.setattr(
        images, "decode", lambda path, side: calls.append(path.name) or decode(path, side)
    )
    domain = read_target(folder, 8, lambda *_: None)
    assert calls == ["20.png"]
    for room in (0, 2**20):  # mapped from disk, and held in memory
        monkeypatch.setattr(packs, "RESIDENT_BYTES", room)
        pixels = packs.Column(domain.pixels.table(domain.ids), "pixels", torch.device("cpu"))
        shades = dict(zip(domain.names, pixels[np.arange(3)][:, 0, 0, 0].tolist(), strict=True))
        assert shades == {"10.png": 10, "20.png": 99, "30.png": 30}


@pytest.mark.parametrize(("style", "mirrors"), [("gentle", False), ("paper", True)])
def test_only_the_papers_augmentation_mirrors(style, mirrors):
    views = Views(28, style)
    pixels = torch.from_numpy(GRADIENT[: views.side, : views.side, None]).expand(200, -1, -1, 3)
    shown = views.augmented(pixels, torch.rand(200, DRAWS))
    assert shown.shape == (200, 3, 28, 28) and shown.min() >= 0 and shown.max() <= 1
    assert bool((shown[..., 0].mean((1, 2)) > shown[..., -1].mean((1, 2))).any()) == mirrors
