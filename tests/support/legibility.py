"""Detects text in a matplotlib figure that overlaps, is clipped, or is too small to read."""

from itertools import combinations
from unittest.mock import patch

from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from social_balance.report.figures.style import apply_layout

A4_TEXT_WIDTH_INCHES, MIN_FONT_POINTS = 6.3, 6


def _get_outline(text):
    """Return the rotated bounding box of `text` as a path, shrunk by one pixel so that boxes may touch."""
    angle = text.get_rotation()
    if text.get_rotation_mode() != "anchor" or not angle:
        box, rotation = text.get_window_extent(), Affine2D()
    else:
        text.set_rotation(0)
        box = text.get_window_extent()
        text.set_rotation(angle)
        rotation = Affine2D().rotate_deg_around(*text.get_transform().transform(text.get_position()), angle)
    return Path(box.padded(-1).corners()[[0, 1, 3, 2, 0]], closed=True).transformed(rotation)


def find_legibility_problems(figure):
    """Describe each text that overlaps another, extends outside `figure`, or is too small when printed on A4."""
    apply_layout(figure)
    with patch.object(Text, "draw", autospec=True) as draw:
        figure.draw_without_rendering()
    texts = [text for text, _ in (call.args for call in draw.mock_calls) if text.get_visible() and text.get_text()]
    assert texts
    outlines = [(text.get_text(), path := _get_outline(text), path.get_extents()) for text in dict.fromkeys(texts)]
    scale = min(1, A4_TEXT_WIDTH_INCHES / figure.get_figwidth())
    return [
        *(f"too small: {text.get_text()!r}" for text in texts if text.get_fontsize() * scale < MIN_FONT_POINTS),
        *(f"outside: {string!r}" for string, _, box in outlines if figure.bbox.count_contains(box.corners()) < 4),
        *(
            f"overlap: {string!r} and {other_string!r}"
            for (string, path, box), (other_string, other_path, other_box) in combinations(outlines, 2)
            if box.overlaps(other_box) and path.intersects_path(other_path)
        ),
    ]
