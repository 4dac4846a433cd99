"""Mends the edges that Graphviz draws crooked."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from opweave_inspector.layout.sizes import edge_label_width
from opweave_inspector.schema import Layout, Pane, Point, Rect, Route

_SLIGHT_BEND, _ARROW, _INSET = 16, 6, 12


def tidied(pane: Pane, layout: Layout) -> Layout:
    rects, frames, routes = layout.rects, {box.id: box.frame for box in pane.boxes}, {}
    for edge in (edge for edge in pane.edges if edge.id in layout.routes):
        route, source, target = layout.routes[edge.id], rects[edge.source], rects[edge.target]
        frame = frames[edge.source] if frames[edge.source] == frames[edge.target] else None
        if frame and pane.flow != "right" and _strays(route, rects[frame]):
            route = _direct(source, target, (rects[box] for box in frames)) or route
        routes[edge.id] = _straightened(route, source, target)

    lefts = [rect.x for rect in rects.values()] + [x for route in routes.values() for x, _ in _points(route)]
    rights = [rect.x + rect.width for rect in rects.values()] + lefts
    for edge in pane.edges:
        if edge.id in routes and (label := routes[edge.id].label):
            x, _ = label
            rights.append(x + edge_label_width(edge))
    left = max(min(lefts), 0)
    return Layout(
        round(max(rights) - left, 2),
        layout.height,
        {name: replace(rect, x=round(rect.x - left, 2)) for name, rect in rects.items()},
        {name: _moved(route, -left) for name, route in routes.items()},
    )


def _points(route: Route) -> list[Point]:
    return [*route.curve, route.tip, *([route.label] if route.label else [])]


def _strays(route: Route, frame: Rect) -> bool:
    """Return whether Graphviz sent an edge out of its frame and back, as beside a skip connection."""
    if route.label is None:
        return False
    x, _ = route.label
    return not frame.x <= x <= frame.x + frame.width


def _direct(source: Rect, target: Rect, boxes: Iterable[Rect]) -> Route | None:
    """Return a vertical route, if one box is above the other with nothing between."""
    left, right = max(source.x, target.x), min(source.x + source.width, target.x + target.width)
    upper, lower = sorted((source, target), key=lambda rect: rect.y)
    x, top, bottom = min(left + 3 * _INSET, (left + right) / 2), upper.y + upper.height, lower.y
    if right - left < _INSET or any(b.x < x < b.x + b.width and top < b.y + 1 < bottom for b in boxes):
        return None
    start, end = (top, bottom) if source is upper else (bottom, top)
    before_tip = end - _ARROW if source is upper else end + _ARROW
    return Route(
        [(x, start), (x, start), (x, before_tip), (x, before_tip)], (x, end), (x, (top + bottom) / 2)
    )


def _straightened(route: Route, source: Rect, target: Rect) -> Route:
    """Remove the slight bend that Graphviz gives an edge around its own label."""
    x = target.x + target.width / 2
    if (
        any(abs(at - x) > _SLIGHT_BEND for at, _ in _points(route))
        or not source.x < x < source.x + source.width
    ):
        return route

    def centred(point: Point) -> Point:
        _, y = point
        return x, y

    return _mapped(route, centred)


def _moved(route: Route, dx: float) -> Route:
    def move(point: Point) -> Point:
        x, y = point
        return round(x + dx, 2), round(y, 2)

    return _mapped(route, move)


def _mapped(route: Route, move: Callable[[Point], Point]) -> Route:
    return Route(list(map(move, route.curve)), move(route.tip), route.label and move(route.label))
