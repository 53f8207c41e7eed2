"""The one way in which a file becomes pixels, for training and prediction alike."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 170_000_000
MAX_FILE_BYTES = 2**30
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
# HEIC cannot be decoded, but is listed so that such photos are reported rather than passed over.
EXTENSIONS = (
    *("jpg", "jpeg", "jfif", "png", "webp", "bmp", "tif", "tiff"),
    *("gif", "ppm", "pgm", "avif", "heic", "heif"),
)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableError(Exception):
    """The file is no usable image. The message says why."""


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")


def decode(path: Path, side: int) -> np.ndarray:
    """Upright RGB on a white background, resized to `side` x `side`, as uint8 [H, W, 3]."""
    try:
        check_size(path)
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableError(f"more than the limit of {MAX_PIXELS:,} pixels")
            image.draft(None, (2 * side, 2 * side))  # JPEG skips detail that resizing would drop
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(to_rgb(image).resize((side, side), Image.Resampling.BILINEAR))
    except UnidentifiedImageError:
        raise UnreadableError(f"not an image in one of {', '.join(FORMATS)}") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise UnreadableError(str(error)) from None


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these to 255. Integers are 16-bit, and floats run from 0 to 1.
        scale = 255 if image.mode == "F" else 1 / 257
        image = Image.fromarray((np.asarray(image) * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
