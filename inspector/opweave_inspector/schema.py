"""All that the API sends. `web/schema.js` has the same types for the page."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["op", "input", "output", "update", "group"]
Family = Literal["contraction", "reduction", "elementwise", "movement", "other"]
Flow = Literal["down", "up", "right"]
Point = tuple[float, float]


@dataclass(frozen=True)
class FunctionSummary:
    id: int
    name: str
    updates: int  # how many variables it changes


@dataclass(frozen=True)
class Value:
    """A tensor. Where its shape is not `fixed`, `Live.shapes` has the last run's under its id."""

    id: str
    name: str
    shape: str
    dtype: str
    fixed: bool


@dataclass(frozen=True)
class Row:
    """A line in a box, for what would clutter the graph as a box and an edge of its own."""

    kind: Literal["variable", "constant", "saved", "gradient", "note"]
    label: str
    detail: str = ""


@dataclass(frozen=True)
class Details:
    """What the panel says of a box."""

    name: str
    facts: list[tuple[str, str]]
    attributes: list[tuple[str, str]]
    inputs: list[Value]
    outputs: list[Value]


@dataclass(frozen=True)
class Box:
    """A node, or a folded group of them."""

    id: str
    role: Role
    family: Family
    title: str
    rows: list[Row]
    frame: str | None
    counterparts: list[str]  # the boxes with its gradient, and those that it is the gradient of
    saved: list[str]  # the boxes that it reads without an edge: in other panes, or across a hub
    details: Details


@dataclass(frozen=True)
class Frame:
    """An open group. Closed, it is the box with the same id."""

    id: str
    title: str
    frame: str | None


@dataclass(frozen=True)
class Edge:
    id: str
    source: str
    target: str
    value: Value  # the first of the `count` tensors that go this way
    count: int


@dataclass(frozen=True)
class Pane:
    """The forward graph, one order of gradient, or the updates. No edge leaves a pane."""

    id: str
    title: str
    flow: Flow
    ops: int
    boxes: list[Box]
    frames: list[Frame]  # each after the one around it
    edges: list[Edge]


@dataclass(frozen=True)
class Rect:
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Route:
    curve: list[Point]  # a start, then three points for each cubic segment
    tip: Point
    label: Point | None  # the middle of its left side


@dataclass(frozen=True)
class Layout:
    """Places by id, in pixels from the top left."""

    width: float
    height: float
    rects: dict[str, Rect]
    routes: dict[str, Route]


@dataclass(frozen=True)
class View:
    panes: list[Pane]
    layouts: dict[str, Layout]
    reduced: bool  # the layout ran too long, so less is open than was asked for


@dataclass(frozen=True)
class KernelTime:
    label: str
    scope: str
    pane: str | None
    seconds: float
    flops: int
    boxes: list[str]  # all that it computes a part of; the first one shows its time


@dataclass(frozen=True)
class Live:
    """All of a view that changes as its function runs."""

    calls: int
    step_seconds: float
    compile_seconds: float
    kernels: list[KernelTime]
    shapes: dict[str, str]


@dataclass(frozen=True)
class Update:
    """One event of the stream."""

    functions: list[FunctionSummary]
    live: Live | None
