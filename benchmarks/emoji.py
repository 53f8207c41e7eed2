"""A third data set, on which nothing is fitted: emoji in colour and in outline.

It is drawn from Debian's packages fonts-noto-color-emoji, fonts-symbola and unicode-data.
"""

import re
from collections import defaultdict
from pathlib import Path

from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont

GROUPS = Path("/usr/share/unicode/emoji/emoji-test.txt")
FONTS = {
    "colour": Path("/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf"),
    "outline": Path("/usr/share/fonts/truetype/ancient-scripts/Symbola_hint.ttf"),
}
POINTS = 109
"""The one size at which the colour font has bitmaps."""
SMALLEST_CLASS = 20


def classes() -> dict[str, list[str]]:
    """The characters that both fonts have. Subgroups with the same first word form one class."""
    drawn = set.intersection(*(set(TTFont(file).getBestCmap()) for file in FONTS.values()))
    found = defaultdict(list)
    for section in GROUPS.read_text().split("# subgroup: ")[1:]:
        codes = re.findall(r"^(\w+)(?: FE0F)? +; fully-qualified", section, re.MULTILINE)
        name = re.split(r"\W", section)[0]
        found[name] += [chr(int(code, 16)) for code in codes if int(code, 16) in drawn]
    return {name: own for name, own in found.items() if len(own) >= SMALLEST_CLASS}


def write(folder: Path) -> None:
    named = classes()
    for domain, file in FONTS.items():
        font = ImageFont.truetype(file, POINTS)
        for name, characters in named.items():
            (folder / domain / name).mkdir(parents=True)
            for character in characters:
                image = Image.new("RGB", (144, 144), "white")
                ImageDraw.Draw(image).text(
                    (72, 72), character, "black", font, "mm", embedded_color=True
                )
                image.save(folder / domain / name / f"{ord(character):x}.png")
