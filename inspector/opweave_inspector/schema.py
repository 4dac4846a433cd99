"""All that the API sends. `web/schema.js` has the same types for the page.

Times are in seconds. A node is named by its number in its graph, and the box that shows it alone is `n` and
that number.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

Role = Literal["op", "input", "output", "update", "conflict", "group"]
Family = Literal["contraction", "other", "reduction", "elementwise", "movement"]
Flow = Literal["down", "up", "right"]
Table = Literal["kernels", "ops", "scopes", "memory", "variables"]
Training = Literal["trained", "no gradient", "not trained", "state"]
Point = tuple[float, float]


def to_json(value: Any) -> str:
    # Validating our own dataclasses would only take the GIL from the training for longer.
    return json.dumps(value, default=vars, separators=(",", ":"), allow_nan=False)


@dataclass(frozen=True)
class FunctionSummary:
    id: int
    name: str
    updates: int  # how many variables it changes
    problem: str | None  # the message of a value that is not finite, or of a shape conflict


# The picture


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

    kind: Literal["variable", "starved", "constant", "saved", "gradient", "note"]
    label: str
    detail: str = ""


@dataclass(frozen=True)
class Box:
    """A node, or a folded group of them."""

    id: str
    role: Role
    family: Family
    title: str
    name: str  # in full
    span: tuple[int, int]  # its first node, and the one after its last
    rows: list[Row]
    frame: str | None
    counterparts: list[str]  # the boxes with its gradient, and those that it is the gradient of
    saved: list[str]  # the boxes that it reads without an edge: in other panes, or across a hub
    badge: str
    stacked: bool  # it holds repeats


@dataclass(frozen=True)
class Frame:
    """An open group. Closed, it is the box with the same id."""

    id: str
    title: str
    name: str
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
    plan: int | None  # whose kernels it shows; None for the graph as written


# One box


@dataclass(frozen=True)
class Excerpt:
    """The user's source. `lines` is empty where the file is not at hand."""

    place: str
    line: int
    lines: list[tuple[int, str]]
    inner: "Excerpt | None" = None  # in an imported program, of the library that this line has called


@dataclass(frozen=True)
class Step:
    """One op of a gradient, as a line such as `b = multiply(a, tanh)`."""

    text: str
    node: int


@dataclass(frozen=True)
class KernelSummary:
    plan: int
    index: int
    label: str
    device: str
    nodes: list[int]


@dataclass(frozen=True)
class Details:
    """What the panel says of a box."""

    name: str
    facts: list[tuple[str, str]]
    attributes: list[tuple[str, str]]
    inputs: list[Value]
    outputs: list[Value]
    source: Excerpt | None
    gradient: list[Step]  # its own ops if it is a gradient, and else those of its gradient
    kernels: list[KernelSummary]
    twin: int | None  # its node in the other graph: as run, or as written


@dataclass(frozen=True)
class Match:
    node: int
    name: str
    detail: str


# Values


@dataclass(frozen=True)
class Image:
    width: int
    height: int
    channels: int  # 1 or 3
    pixels: str  # base64 of a byte for each: 0 to 254 across the value's range, 255 where it is not finite


@dataclass(frozen=True)
class Statistics:
    """Range, mean and histogram are those of the finite elements, or of their magnitudes if complex."""

    name: str
    shape: str
    dtype: str
    size: int
    zeros: int
    nans: int
    infinities: int
    low: float | None
    high: float | None
    mean: float | None
    deviation: float | None
    histogram: list[int]  # even bins from `low` to `high`
    table: list[list[str]]  # a corner of the last two axes
    images: list[Image]


@dataclass(frozen=True)
class Problem:
    """Where a NaN or an infinity began, or where shapes did not fit."""

    kind: Literal["numerics", "conflict"]
    message: str
    call: int | None
    node: int | None
    forward: int | None  # the forward node responsible
    source: Excerpt | None
    inputs: list[Statistics]
    result: Statistics | None


@dataclass(frozen=True)
class Curve:
    name: str
    points: list[tuple[int, float | None]]  # the call's number and the value; None if it is not finite


@dataclass(frozen=True)
class VariableRow:
    value: Value
    training: Training
    norms: list[tuple[int, float | None]]  # of its gradient, like a curve's points
    nodes: list[int]


@dataclass(frozen=True)
class Progress:
    results: list[Curve]
    variables: list[VariableRow]
    omitted: int
    note: str  # why there are no norms, if so


# Time and memory


@dataclass(frozen=True)
class TimeRow:
    """A kernel, or all those of one forward op or scope."""

    label: str
    place: str
    seconds: float  # the median, or the sum of the kernels' medians
    p95: float
    count: int  # runs of its kernels
    flops: int
    backward: float  # the part of `seconds` in gradients
    nodes: list[int]  # the first one shows its time


@dataclass(frozen=True)
class Times:
    rows: list[TimeRow]  # the slowest
    omitted: int
    seconds: float  # of all kernels


@dataclass(frozen=True)
class Span:
    label: str
    pane: str
    thread: int
    start: float
    seconds: float
    nodes: list[int]


@dataclass(frozen=True)
class Timeline:
    seconds: float
    threads: int
    spans: list[Span]


@dataclass(frozen=True)
class MemoryRow:
    name: str
    shape: str
    dtype: str
    role: str
    bytes: int
    at_peak: bool
    nodes: list[int]


@dataclass(frozen=True)
class MemoryUse:
    totals: list[tuple[str, int]]
    peak: int  # the most bytes of intermediate tensors that are alive at once
    peak_kernel: str
    alive: list[int]  # those bytes, over the course of a call
    rows: list[MemoryRow]  # the largest
    omitted: int


@dataclass(frozen=True)
class Live:
    """All of a view that changes as its function runs. The last four are there if asked for."""

    calls: int
    step_seconds: float
    step_p95: float
    compile_seconds: float
    plan: int | None  # the one that ran last
    heat: dict[str, float | None]  # by pane, frame and box; None if it runs only inside another's kernel
    backward: dict[str, float]  # by forward box: the time of its gradients
    badges: dict[str, str]
    shapes: dict[str, str]
    bytes: dict[str, int]
    times: Times | None
    memory: MemoryUse | None
    progress: Progress | None
    timeline: Timeline | None


@dataclass(frozen=True)
class Update:
    """One event of the stream."""

    functions: list[FunctionSummary]
    live: Live | None


# Other pages


@dataclass(frozen=True)
class Side:
    node: int
    name: str
    type: str  # shape, dtype and attributes
    seconds: float | None


@dataclass(frozen=True)
class Pairing:
    pane: str
    status: Literal["same", "changed", "removed", "added"]
    first: Side | None
    second: Side | None


@dataclass(frozen=True)
class Totals:
    name: str
    ops: int
    kernels: int
    parameters: int
    step_seconds: float
    compile_seconds: float
    arena_bytes: int


@dataclass(frozen=True)
class Comparison:
    first: Totals
    second: Totals
    counts: dict[str, int]  # by status
    rows: list[Pairing]
    omitted: int


@dataclass(frozen=True)
class OpSummary:
    name: str
    kind: str
    version: int
    signature: str
    summary: str


@dataclass(frozen=True)
class Plugin:
    name: str
    distribution: str
    error: str | None
    ops: list[OpSummary]
