"""The embedded task: digits rendered from fonts, to be adapted to handwritten ones.

The target is the UCI handwritten digits (Alpaydin and Kaynak, 1998), as scikit-learn ships them.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 16
FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono"),
    *("DejaVuSansMono-Bold", "DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic"),
)


def write(folder: Path, per_class: int = 200) -> tuple[Path, Path]:
    """Write both domains as class folders. A search never sees the target's."""
    source, target = folder / "rendered", folder / "handwritten"
    for root, images in ((source, _rendered(per_class)), (target, _handwritten(per_class))):
        for number, (digit, image) in enumerate(images):
            (root / str(digit)).mkdir(parents=True, exist_ok=True)
            image.save(root / str(digit) / f"{number}.png")
    return source, target


def _rendered(per_class: int) -> list[tuple[int, Image.Image]]:
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", 40) for name in FONTS]
    rng, images = np.random.default_rng(0), []
    for digit in list(range(10)) * per_class:
        canvas = Image.new("L", (64, 64))
        font, stroke = fonts[rng.integers(len(fonts))], int(rng.integers(2))
        ImageDraw.Draw(canvas).text((32, 32), str(digit), 255, font, "mm", stroke_width=stroke)
        canvas = canvas.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
        glyph = canvas.crop(canvas.getbbox())
        width = min(round(SIDE * glyph.width / glyph.height), SIDE)
        image = Image.new("L", (SIDE, SIDE))
        image.paste(
            glyph.resize((width, SIDE), Image.Resampling.BILINEAR), ((SIDE - width) // 2, 0)
        )
        images.append((digit, image))
    return images


def _handwritten(per_class: int) -> list[tuple[int, Image.Image]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = (digits.images * 255 / 16).astype(np.uint8)
    pairs = zip(digits.target.tolist(), map(Image.fromarray, pixels), strict=True)
    return list(pairs)[: 10 * per_class]
