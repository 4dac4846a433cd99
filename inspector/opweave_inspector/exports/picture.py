"""Functions as one still SVG, in the light look of the page. It has no style sheet, so any viewer agrees."""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from opweave import cli
from opweave_inspector.layout.sizes import HEADER_HEIGHT, ROW_HEIGHT, text_width
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.schema import Box, Edge, Layout, Live, Pane, Rect, Route
from opweave_inspector.subject import Subject, Wants
from opweave_inspector.view.graph import UPDATES
from opweave_inspector.view.scene import Look
from opweave_inspector.view.wording import clipped, printable, short_dtype

COLOURS = {
    "contraction": "#33568f",
    "elementwise": "#25756e",
    "reduction": "#5f4b9b",
    "movement": "#5b6575",
    "other": "#80406e",
    "terminal": "#e2e6ec",
    "bad": "#d23b2c",
}
_TEXT, _MUTED, _EDGE, _ACCENT, _SAVED = "#1d222b", "#626b7a", "#7b8494", "#1f66d6", "#0e9467"
_HEAT = ("#f7efdc", "#fde29a", "#fdbb57", "#f98a42", "#f2604d")
_MARGIN, _GAP, _PADDING, _TIME_WIDTH = 20, 40, 9, 50


def as_svg(subjects: Sequence[Subject], worker: LayoutWorker) -> str:
    root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg"})
    _set(root, font_family="Helvetica, Arial, sans-serif", font_size=10.5, fill=_TEXT)
    background = _add(root, "rect", fill="#f9fafb")
    width, y = 0.0, float(_MARGIN)
    for subject in subjects:
        across, y = _draw_function(root, subject, worker, y)
        width = max(width, across)
    size = {"width": round(width), "height": round(y)}
    _set(background, **size)
    _set(root, viewBox=f"0 0 {size['width']} {size['height']}", **size)
    return tostring(root, "unicode")


def _draw_function(root: Element, subject: Subject, worker: LayoutWorker, y: float) -> tuple[float, float]:
    """Draw a function below `y`, and return the right and bottom edges of the drawing."""
    view = subject.view(Look(), worker)
    live = subject.live(Look(reduced=view.reduced), Wants(None))
    headings = [(subject.name, _TEXT, 15), (subject.summary().problem, COLOURS["bad"], 11)]
    width = 0.0
    for text, colour, size in headings:
        if text:
            y += size + 6
            heading = _add(root, "text", clipped(text, 160), x=_MARGIN, y=y, fill=colour, font_size=size)
            _add(heading, "title", text)
            width = max(width, text_width(clipped(text, 160), size) + 2 * _MARGIN)
    passes = [pane for pane in view.panes if pane.id != UPDATES]
    panes = passes if any(pane.ops for pane in passes) else view.panes
    most = max([live.heat.get(box.id) or 0 for pane in panes for box in pane.boxes], default=0)
    x, height = float(_MARGIN), 0.0
    for pane in panes:
        layout = view.layouts[pane.id]
        _add(root, "text", pane.title, x=x, y=y + 26, font_size=12, font_weight=700)
        _draw_pane(_add(root, "g", transform=f"translate({x:g} {y + 42:g})"), pane, layout, live, most)
        x, height = x + max(layout.width, 110) + _GAP, max(height, layout.height)
    return max(width, x - _GAP + _MARGIN), y + 42 + height + _MARGIN


def _draw_pane(parent: Element, pane: Pane, layout: Layout, live: Live, most: float) -> None:
    for frame in pane.frames:
        rect = layout.rects[frame.id]
        group = _add(parent, "g")
        _add(group, "title", frame.name)
        _add(group, "rect", **vars(rect), rx=9, fill="#f0f2f6", stroke="#d6dae2")
        _add(group, "text", frame.title, x=rect.x + _PADDING, y=rect.y + 15, fill=_MUTED, font_weight=700)
    for edge in pane.edges:
        if edge.id in layout.routes:
            _draw_edge(parent, edge, layout.routes[edge.id], live)
    for box in pane.boxes:
        _draw_box(parent, box, layout.rects[box.id], live, most)


def _draw_edge(parent: Element, edge: Edge, route: Route, live: Live) -> None:
    start, *rest = (f"{x:g},{y:g}" for x, y in route.curve)
    _add(parent, "path", d=f"M{start}C{' '.join(rest)}", fill="none", stroke=_EDGE)
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    dx, dy = (tip_y - y) * 0.45, (x - tip_x) * 0.45
    _add(parent, "path", d=f"M{tip_x:g},{tip_y:g}L{x + dx:g},{y + dy:g} {x - dx:g},{y - dy:g}z", fill=_EDGE)
    if route.label:
        x, y = route.label
        label = _add(parent, "text", edge.value.shape, x=x + 5, y=y + 3.5, fill=_MUTED, font_size=10)
        if last := live.shapes.get(edge.value.id):
            _add(label, "tspan", last, dx=5, fill=_ACCENT)
        more = f" +{edge.count - 1}" if edge.count > 1 else ""
        _add(label, "tspan", short_dtype(edge.value.dtype) + more, dx=5, fill=_EDGE)


def _draw_box(parent: Element, box: Box, rect: Rect, live: Live, most: float) -> None:
    group, width = _add(parent, "g", transform=f"translate({rect.x:g} {rect.y:g})"), rect.width
    _add(group, "title", box.name)
    is_end = box.role in ("input", "output", "update")
    colour = COLOURS["terminal" if is_end else "bad" if box.role == "conflict" else box.family]
    card = {"width": width, "height": rect.height, "rx": 12 if is_end and not box.rows else 5}
    for offset in (6, 3, 0) if box.stacked else (0,):
        _add(group, "rect", x=offset, y=offset, **card, fill="#fff", stroke="#c3c9d4")
    _add(group, "rect", **card | {"height": HEADER_HEIGHT}, fill=colour, stroke=colour)
    if box.rows:
        half = HEADER_HEIGHT / 2  # the header's lower corners are square above rows
        _add(group, "rect", y=half, width=width, height=half, fill=colour, stroke=colour)
    place = {"x": width / 2, "text_anchor": "middle"} if is_end else {"x": _PADDING, "fill": "#fff"}
    _add(group, "text", box.title, y=16, font_size=12, font_weight=700, **place)
    if seconds := live.heat.get(box.id):
        heat = _HEAT[min(int((seconds / most) ** 0.5 * len(_HEAT)), len(_HEAT) - 1)]
        left = width - _TIME_WIDTH - 4
        _add(group, "rect", x=left, y=4, width=_TIME_WIDTH, height=16, rx=3, fill=heat)
        time = cli.duration(seconds, decimals=1, micro="µs")
        _add(group, "text", time, x=left + _TIME_WIDTH / 2, y=15.5, text_anchor="middle")
    for index, row in enumerate(box.rows):
        y = HEADER_HEIGHT + 14 + index * ROW_HEIGHT
        named = {"variable": _TEXT, "gradient": _TEXT, "starved": COLOURS["bad"]}.get(row.kind)
        _add(
            group, "text", row.label, x=_PADDING, y=y, fill=named or _MUTED, font_weight=700 if named else 400
        )
        colour = _SAVED if row.kind == "saved" else _MUTED
        _add(group, "text", row.detail, x=width - _PADDING, y=y, fill=colour, text_anchor="end")
    if badge := live.badges.get(box.id, box.badge):
        _add(group, "text", badge, x=width, y=-3, fill=COLOURS["bad"], font_weight=700, text_anchor="end")


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: Any) -> Element:
    element = SubElement(parent, tag)
    element.text = text and printable(text)
    _set(element, **attributes)
    return element


def _set(element: Element, **attributes: Any) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), f"{value:g}" if isinstance(value, float) else str(value))
