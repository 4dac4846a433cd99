"""The room that boxes and labels need, in pixels. `web/draw.js` fills it by the same measures."""

import unicodedata

from opweave_inspector.schema import Box, Edge, Frame
from opweave_inspector.view.wording import short_dtype

HEADER_HEIGHT, ROW_HEIGHT, LABEL_HEIGHT = 24, 15, 12
_PADDING, _TIME_WIDTH, _TOGGLE_WIDTH, _WIDEST_LABEL = 9, 56, 14, 600
_TITLE_FONT, _SMALL_FONT = 12.6, 10.5  # the title is 12 and bold


def text_width(text: str, font_size: float) -> float:
    """Return a slight overestimate of the text's width in Helvetica."""
    return font_size * sum(map(_ems, text))


def _ems(character: str) -> float:
    if character in "iljtfr.,:;'|!()[]/\\ ":
        return 0.34
    if character in "mwMW@%…" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.75 if character.isupper() else 0.58


def box_size(box: Box) -> tuple[float, float]:
    title = text_width(box.title, _TITLE_FONT) + 2 * _PADDING
    title += {"op": _TIME_WIDTH, "group": _TIME_WIDTH + _TOGGLE_WIDTH}.get(box.role, _PADDING)
    rows = (text_width(f"{row.label}    {row.detail}", _SMALL_FONT) + 2 * _PADDING for row in box.rows)
    return max([title, *rows]), HEADER_HEIGHT + (len(box.rows) * ROW_HEIGHT + 6 if box.rows else 0)


def frame_title_width(frame: Frame) -> float:
    return text_width(frame.title, _TITLE_FONT) + _TOGGLE_WIDTH + _TIME_WIDTH


def edge_label_width(edge: Edge) -> float:
    value = edge.value
    words = [value.shape]
    if not value.fixed:
        words.append(value.shape)  # stands in for the shape as last run
    words.append(short_dtype(value.dtype))
    if edge.count > 1:
        words.append(f"+{edge.count - 1}")
    return min(text_width("  ".join(words), _SMALL_FONT) + _PADDING, _WIDEST_LABEL)
