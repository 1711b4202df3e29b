"""Measures and wraps figure text without rendering it, and finds fonts for user-provided names."""

import re
from collections.abc import Iterable
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font, LoadFlags
from noto_cjk_sans_jp_regular import FONT_PATH as CJK_FONT_PATH

FONT_FAMILY = "DejaVu Sans"  # bundled with matplotlib, so text has the same width on every machine
SMALL_FONT, MEDIUM_FONT = 7, 8  # points
_LINE_HEIGHT = 1.2 / 72  # inches per point of font size

# A line can break after a hyphen, an underscore or a space, but not between a number and its noun.
_UNBREAKABLE_CHUNK = re.compile(r".*?(?:[-_]|(?<!\d) )|.+")
_PLACEHOLDER_FONT = "LastResort"  # maps every character to a box glyph

# Clusters rarely have a Chinese, Japanese or Korean font, so the package depends on one.
fontManager.addfont(str(CJK_FONT_PATH))


def _get_default_font() -> FT2Font:
    return get_font(findfont(FontProperties(family=[FONT_FAMILY])))


@cache
def _measure_character(character: str) -> float:
    """Return the advance width in ems. A character missing from the default font counts as 1, like a CJK glyph."""
    font = _get_default_font()
    if not font.get_char_index(ord(character)):
        return 1
    font.set_size(1000, 72)
    return font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 65536 / 1000


def measure_width(texts: Iterable[str], font_size: float = SMALL_FONT) -> float:
    """Return the width in inches of the longest line in `texts`."""
    return max(sum(map(_measure_character, line)) for text in texts for line in text.split("\n")) * font_size / 72


def measure_height(texts: Iterable[str], font_size: float = SMALL_FONT) -> float:
    """Return the height in inches of the tallest of `texts`."""
    return max((len(text.splitlines()) for text in texts), default=0) * font_size * _LINE_HEIGHT


def wrap_text(text: str, max_width: float, font_size: float = SMALL_FONT) -> str:
    """Wrap `text` to `max_width` inches, breaking after a space, hyphen or underscore where possible."""
    lines = []
    for paragraph in text.split("\n"):
        lines.append("")
        for chunk in _UNBREAKABLE_CHUNK.findall(paragraph):
            # A chunk wider than a whole line is broken between characters.
            for part in chunk if measure_width([chunk.rstrip()], font_size) > max_width else [chunk]:
                if measure_width([(lines[-1] + part).rstrip()], font_size) > max_width:
                    lines.append("")
                lines[-1] += part
    return "\n".join(line.strip() for line in lines)


@cache
def _find_font_family(character: str) -> str | None:
    """Return the default family if it has a glyph for `character`, else another installed family that has one."""
    if _get_default_font().get_char_index(ord(character)):
        return FONT_FAMILY
    regular_fonts = (font for font in reversed(fontManager.ttflist) if (font.style, font.weight) == ("normal", 400))
    paths = {font.name: font.fname for font in regular_fonts if _PLACEHOLDER_FONT not in font.name.replace(" ", "")}
    return next((family for family, path in paths.items() if get_font(path).get_char_index(ord(character))), None)


def find_font_families(text: str) -> list[str]:
    """Return font families that together cover `text`, or an empty list if a character has no installed font."""
    families = dict.fromkeys([FONT_FAMILY, *map(_find_font_family, text)])
    return [] if None in families else [family for family in families if family]
