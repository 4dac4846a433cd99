"""The random regions. Each takes a value and gives its results.

The first result of those in `_KEEPING` has that value's shape and dtype, as a loop's next carry must.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fuzzer import steps
from fuzzer.bounded import Value, kind
from fuzzer.builder import require
from fuzzer.graphs import Body, Ref
from fuzzer.regions.builder import Counter, RegionBuilder

Region = Callable[[RegionBuilder, Ref], list[Ref]]

_DEEPEST = 3
_LENGTHS = (0, 1, 2, 2, 3, 3, 4, 5, 5, 7, 9, 17, 100)
_EXAMPLES = (0, 1, 2, 3, 3, 4, 5, 5, 9, 9, 17, 35, 131)  # some just past a group of lanes


# Parts of a body


def ordinary(b: RegionBuilder, x: Ref) -> Ref:
    def step() -> Ref:
        return b.one_of([steps.arithmetic, steps.smooth] if b.chance(0.25) else b.steps)(b, x)

    return b.attempt(step) or x


def _is_model(b: RegionBuilder) -> bool:
    return b.steps is not steps.STEPS


def _nests(b: RegionBuilder) -> bool:
    return len(b.frames) < _DEEPEST and b.chance((0.15 if _is_model(b) else 0.5) / len(b.frames))


def _chain(b: RegionBuilder, x: Ref) -> Ref:
    for _ in range(b.one_of([1, 1, 2, 3])):
        x = ordinary(b, x)
    return _joined(b, b.one_of(REGIONS)(b, x)) if _nests(b) else x


def _joined(b: RegionBuilder, ys: Sequence[Ref]) -> Ref:
    """A value like the first, which depends on some of the others."""
    y = ys[0]
    for other in ys[1:]:
        if b[other].size and b.chance(0.6):
            y = b.call("add", y, _fitted(b, other, b[y].shape, b[y].dtype))
    return y


def _fitted(b: RegionBuilder, x: Ref, shape: tuple[int, ...], dtype: np.dtype) -> Ref:
    """Elements of `x`, or their sums, in this shape and dtype."""
    size = math.prod(shape)
    if b[x].shape != shape:
        require(b[x].size)
        if size and b[x].size > size and b[x].size % size == 0 and b.chance(0.7):
            x = b.call("sum", b.call("reshape", x, (-1, size)), axis=0, keepdims=False)
        elif b[x].size != size:
            x = b.call("reshape", x, (-1,))
            x = b.call("tile", x, (math.ceil(size / b[x].size),)) if b[x].size < size else x
            x = b.call("getitem", x, slice(size))
        x = b.call("reshape", x, shape)
    if kind(b[x].dtype) == "c" and kind(dtype) != "c":
        x = b.call("real", x)
    if b[x].inexact and kind(dtype) in "iu":  # only values in range have a defined result
        x = b.call("multiply", b.call("add", b.call("tanh", x), 1.5), 40)
    return x if b[x].dtype == dtype else b.call("astype", x, dtype.name)


def _updated(b: RegionBuilder, x: Ref) -> Ref:
    """A value with the shape and dtype of `x`."""
    shape, dtype = b[x].shape, b[x].dtype

    def draw() -> Ref:
        if _nests(b):
            ys = b.one_of(_KEEPING)(b, x)
            return ys[0] if b.chance(0.5) else _joined(b, ys)
        match b.below(60 if _is_model(b) else 12):
            case 0:  # itself, another carry, or a value from outside
                return b.one_of([y for y in b.visible() if (b[y].shape, b[y].dtype) == (shape, dtype)])
            case 1:
                return steps.scattering(b, x)
            case 2 | 3 | 4:
                y = _written(b, x)
                return _written(b, y) if b.chance(0.3) else y
        y = _fitted(b, _chain(b, x if _is_model(b) or b.chance(0.8) else b.one_of(b.visible())), shape, dtype)
        if kind(dtype) == "f" and b.chance(0.5):  # which keeps a long loop from overflowing
            y = b.call("tanh", y)
        return b.call("add", x, y) if b.chance(0.4) else y

    return b.attempt(draw) or x


def _index(b: RegionBuilder, size: int) -> Ref:
    """A place on an axis of `size`: mostly the step of a loop around, or the one before it."""
    require(size)
    counters = [frame.counter for frame in b.frames if frame.counter]
    if not counters or b.chance(0.15):
        return b.indices((), size)
    i, stop = b.one_of(counters)
    i = i if stop <= size else b.call("remainder", i, size)
    return b.call("subtract", i, 1) if b.chance(0.3) else i


def _written(b: RegionBuilder, x: Ref) -> Ref:
    """`x` with one slice changed, as in `x[i] = f(x[i - 1])`."""
    require(b[x].ndim)
    axis = b.below(b[x].ndim) if b.chance(0.3) else 0
    read, at = (_index(b, b[x].shape[axis]) for _ in range(2))
    old = b.call("take", x, read, axis=axis) if axis else b.call("getitem", x, read)
    new = _fitted(b, ordinary(b, old if b.chance(0.7) else b.one_of(b.visible())), b[old].shape, b[x].dtype)
    how = b.one_of(["set", "set", "add"])
    return b.call(f"scatter_{how}", x, at, new, axis=axis) if axis else b.call(f"index_{how}", x, at, new)


def _with_others(b: RegionBuilder, x: Ref) -> list[Ref]:
    """`x` and a few more carries or operands."""

    def other() -> Ref:
        match 1 if _is_model(b) and b.chance(0.8) else b.below(5):
            case 0:
                return b.one_of(b.visible())
            case 1:
                return b.random(b[x].shape, b[x].dtype)
            case 2:
                return b.leaf(np.zeros(b.shape(b.one_of([1, 2])), b[x].dtype), "constant")
        return b.random(b.shape(b.below(3)), b[x].dtype if b.chance(0.6) else b.one_of(steps.DTYPES))

    return [x, *(other() for _ in range(b.one_of([0, 0, 1, 1, 2])))]


def _runs(b: RegionBuilder, x: Ref, choices: Sequence[int] = _LENGTHS) -> int:
    return b.one_of([count for count in choices if b.affords(count, x)])


def _integer(b: RegionBuilder, value: int) -> Ref:
    return b.leaf(np.asarray(value, b.one_of(["int32", "int64"])), b.one_of(["input"] * 4 + [None]))


def _predicate(b: RegionBuilder, x: Ref) -> Ref:
    """A fed bool, or one that depends on the step or on `x`."""
    match b.below(3):
        case 0 if b[x].size and kind(b[x].dtype) in "iuf":
            return b.call("greater", b.call("getitem", x, tuple(map(b.below, b[x].shape))), 0)
        case 1:
            return b.call("greater", _index(b, 3), 0)
    return b.leaf(b.chance(0.5))


# Loops


def scan(b: RegionBuilder, x: Ref) -> list[Ref]:
    return _scan(b, _with_others(b, x), None, _runs(b, x))


def scan_along(b: RegionBuilder, x: Ref) -> list[Ref]:
    """The stacked results come first."""
    require(b[x].ndim and b.affords(b[x].shape[0], x))
    carries = [b.random(b[x].shape[1:], b[x].dtype) for _ in range(b.one_of([0, 1, 1, 2]))]
    return _scan(b, carries, x, b[x].shape[0])[::-1]


def _scan(b: RegionBuilder, init: list[Ref], xs: Ref | None, count: int) -> list[Ref]:
    # No shape depends on the length of a scan without slices, so that may differ between examples.
    fed = _integer(b, count) if xs is None and b.chance(0.1) else None
    numbers = None if fed or b.chance(0.5) else b.leaf(np.arange(count))
    with b.opened(count, None if fed else "scan") as frame:
        carries = [b.parameter(frame, x) for x in init]
        if numbers:
            frame.counter = Counter(b.parameter(frame, numbers, 0), count)
        inputs = [b.parameter(frame, xs, 0)] if xs else []
        following = [_updated(b, _joined(b, [x, *inputs])) for x in carries]
        wanted = 0 if fed else b.one_of([0, 1, 1, 2] if init else [1, 2])
        stacked = [b.one_of([*carries, *following, *inputs]) for _ in range(wanted)]
        body = b.closed(frame, [*following, *(_chain(b, y) if b.chance(0.5) else y for y in stacked)])
    scanned = frame.operands[len(init) :]
    length = fed or (None if scanned and b.chance(0.7) else count)
    checkpoints = None if fed else b.one_of([None, None, None, 1, 2, 3])
    return b.region(
        "scan", body, init, scanned, length=length, reverse=b.chance(0.3), checkpoints=checkpoints
    )


def fori_loop(b: RegionBuilder, x: Ref) -> list[Ref]:
    init, stop, start = _with_others(b, x), _runs(b, x), b.one_of([0, 0, 0, 1, 2])
    lower, upper = (_integer(b, n) if b.chance(fed) else n for n, fed in ((start, 0.2), (stop, 0.6)))
    dtypes = [b[bound].dtype for bound in (lower, upper) if isinstance(bound, Ref)] or [np.dtype("int64")]
    with b.opened(stop) as frame:
        frame.counter = Counter(b.parameter(frame, Value(0, np.result_type(*dtypes))), stop)
        carries = [b.parameter(frame, x) for x in init]
        body = b.closed(frame, [_updated(b, x) for x in carries])
    return b.region("fori_loop", lower, upper, body, init)


def while_loop(b: RegionBuilder, x: Ref) -> list[Ref]:
    """Its last carry counts the steps up to a limit. The other carries may stop it before."""
    stop = _runs(b, x)
    limit = _integer(b, stop)
    init = [*_with_others(b, x), b.leaf(np.zeros((), b[limit].dtype))]
    with b.opened(stop) as frame:
        *carries, count = (b.parameter(frame, x) for x in init)
        goes_on = b.call("greater", limit, count)
        if b.chance(0.3):
            goes_on = b.call("bitwise_and", goes_on, _predicate(b, b.one_of(carries)))
        condition = b.closed(frame, [goes_on])
    with b.opened(stop) as frame:
        *carries, count = (b.parameter(frame, x) for x in init)
        frame.counter = Counter(count, stop)
        body = b.closed(frame, [*(_updated(b, x) for x in carries), b.call("add", count, 1)])
    return b.region("while_loop", condition, body, init)


# Branches


def _branch(b: RegionBuilder, values: list[Ref], operands: list[Ref]) -> Body:
    """It updates `values`, and captures those that are not among its operands."""
    with b.opened() as frame:
        given = [b.parameter(frame, x) for x in operands]
        return b.closed(frame, [_updated(b, x) for x in [*given, *values[len(given) :]]])


def branches(b: RegionBuilder, x: Ref) -> list[Ref]:
    values = _with_others(b, x)
    operands = values[: b.below(len(values) + 1)]
    if b.chance(0.6):
        name, count, chooser = "cond", 2, _predicate(b, x)
    else:
        name, count = "switch", b.one_of([1, 2, 3, 3, 4])
        chooser = _index(b, count + 1)
    return b.region(name, chooser, *[_branch(b, values, operands) for _ in range(count)], operands=operands)


def checkpoint(b: RegionBuilder, x: Ref) -> list[Ref]:
    values = _with_others(b, x)
    operands = values[: b.below(len(values) + 1)]
    return b.region("checkpoint", _branch(b, values, operands), operands)


# Transforms


def vmap_along(b: RegionBuilder, x: Ref) -> list[Ref]:
    axis = b.one_of([axis for axis, size in enumerate(b[x].shape) if b.affords(size, x)])
    with b.opened(b[x].shape[axis], "vmap") as frame:
        body = b.closed(frame, [_example(b, b.parameter(frame, x, axis))])
    in_axes = tuple(parameter.axis for parameter in frame.parameters)
    return b.region("vmap", body, frame.operands, in_axes=in_axes, out_axes=(axis,), axis_size=None)


def vmap(b: RegionBuilder, x: Ref) -> list[Ref]:
    """The examples share `x`, and differ by the leaves that the body draws."""
    count = _runs(b, x, _EXAMPLES)
    with b.opened(count, "vmap") as frame:
        x = b.parameter(frame, x) if b.chance(0.5) else x
        if b.chance(0.6):
            x = b.call("add", x, b.random(b[x].shape, b[x].dtype))
        ys = [_example(b, x), *(_chain(b, x) for _ in range(b.one_of([0, 0, 1])))]
        out_axes = tuple(b.one_of([0, 0, -1, b.below(b[y].ndim + 1)]) for y in ys)
        body = b.closed(frame, ys)
    in_axes = tuple(parameter.axis for parameter in frame.parameters)
    size = None if set(in_axes) - {None} else count
    return b.region("vmap", body, frame.operands, in_axes=in_axes, out_axes=out_axes, axis_size=size)


def _example(b: RegionBuilder, x: Ref) -> Ref:
    """What a transform makes of `x`: often a loop or a branch."""
    if len(b.frames) < _DEEPEST and b.chance(0.5):
        return _joined(b, b.one_of(_KEEPING)(b, x))
    return _updated(b, x)


def derivative(b: RegionBuilder, x: Ref) -> list[Ref]:
    """In either mode."""
    require(b[x].inexact)
    primals = [x for x in _with_others(b, x) if b[x].inexact]
    with b.opened() as frame:
        first, *others = (b.parameter(frame, x) for x in primals)
        body = b.closed(frame, [_example(b, _joined(b, [first, *others])), *(_updated(b, x) for x in others)])
    directions = [b.random(b[x].shape, b[x].dtype) for x in primals]
    return b.region(b.one_of(["jvp", "jvp", "vjp"]), body, primals, directions)


_KEEPING: list[Region] = [
    *[scan, fori_loop, while_loop] * 2,
    *[branches] * 3,
    checkpoint,
    vmap_along,
    derivative,
]
REGIONS: list[Region] = [*_KEEPING, scan, scan_along, scan_along, vmap_along, derivative, *[vmap] * 5]
