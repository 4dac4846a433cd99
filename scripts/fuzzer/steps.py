"""The random steps that graphs are made of. Each takes a value and adds a few nodes that read it.

To put an op into the fuzzer, add a step here and its NumPy form in `reference`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from fuzzer.bounded import Value, kind
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref

Step = Callable[[Builder, Ref], Ref]
STEPS: list[Step] = []  # each as many times as its weight
DTYPES = (
    *["float32"] * 12,
    *["float64"] * 5,
    *"float16 float16 bfloat16 bfloat16 complex64 complex64 complex128 bool".split(),
    *"int8 int16 int32 int64 uint8 uint16 uint32 uint64".split(),
)


def step(weight: int) -> Callable[[Step], Step]:
    def add(function: Step) -> Step:
        STEPS.extend([function] * weight)
        return function

    return add


def _axis(b: Builder, x: Ref) -> int:
    return b.one_of(_axes(b, x))


def _axes(b: Builder, x: Ref) -> tuple[int, ...]:
    """Some axes of `x`. Those of size 1 are favoured, because the compiler drops their loops."""
    if 1 in b[x].shape and b.chance(0.25):
        return (b[x].shape.index(1),)
    return tuple(sorted(b.shuffled(range(b[x].ndim))[: b.one_of([1, 1, 1, 2, 2, 3, 5])]))


def _of_kind(b: Builder, x: Ref, kinds: str) -> None:
    require(kind(b[x].dtype) in kinds)


def _partner(b: Builder, x: Ref) -> Ref:
    """An earlier value or a new leaf that has the dtype of `x` and broadcasts to it."""
    shape = b[x].shape

    def fits(value: object) -> bool:
        if not isinstance(value, Value) or value.dtype != b[x].dtype or value.ndim > len(shape):
            return False
        return all(a in (1, c) for a, c in zip(value.shape[::-1], shape[::-1], strict=False))

    if b.chance(0.5):
        return b.one_of([Ref(number) for number, value in enumerate(b.values) if fits(value)])
    smaller = [1 if b.chance(0.3) else size for size in shape]
    return b.random(smaller[b.one_of([0, 0, b.below(len(shape) + 1)]) :], b[x].dtype)


def _reshaped(b: Builder, x: Ref, rank: int) -> Ref:
    """`x` with its elements divided among `rank` axes at random."""
    size, shape = b[x].size, []
    require(size)
    for _ in range(rank - 1):
        shape.append(b.one_of([n for n in range(1, min(size, 300) + 1) if size % n == 0]))
        size //= shape[-1]
    return b.call("reshape", x, tuple(b.shuffled([*shape, size])))


def _with_rank(b: Builder, x: Ref, rank: int) -> Ref:
    return x if b[x].ndim == rank else _reshaped(b, x, rank)


# Elementwise


@step(10)
def arithmetic(b: Builder, x: Ref) -> Ref:
    _of_kind(b, x, "iufc")
    other = _partner(b, x) if b.chance(0.8) else b.one_of([0.1, -0.5, 1.0] if b[x].inexact else [1, 3])
    return b.call(b.one_of(["add", "subtract", "multiply"]), *b.shuffled([x, other]))


@step(5)
def smooth(b: Builder, x: Ref) -> Ref:
    _of_kind(b, x, "f")
    name = b.one_of("tanh tanh sin exp expm1 log sqrt divide pow negative atan asinh nn.sigmoid".split())
    if name in ("log", "sqrt", "divide") or (name == "pow" and b.chance(0.3)):
        positive = b.call("add", b.call("multiply", x, x), 1)
        if name == "pow":
            return b.call(name, positive, b.one_of([0.5, -1.0, 1.3]))
        return b.call(name, _partner(b, x), positive) if name == "divide" else b.call(name, positive)
    if name == "pow":
        return b.call(name, x, b.one_of([1, 2, 3]))
    return b.call(name, b.call("tanh", x) if name.startswith("exp") else x)


@step(4)
def kinked(b: Builder, x: Ref) -> Ref:
    _of_kind(b, x, "iuf")
    if b[x].inexact and b.chance(0.4):
        name = b.one_of(["abs", "floor", "nn.relu", "nn.leaky_relu"])
        return b.call(name, x, alpha=0.25) if name == "nn.leaky_relu" else b.call(name, x)
    name = b.one_of(["maximum", "minimum", "where", "greater"])
    if name == "where":
        return b.call(name, b.call("greater", _partner(b, x), 0), x, b.one_of([_partner(b, x), 1]))
    return b.call(name, x, _partner(b, x))


@step(4)
def integer_arithmetic(b: Builder, x: Ref) -> Ref:
    _of_kind(b, x, "biu")
    divisions = [] if b[x].dtype == bool else ["floor_divide", "remainder"]
    name = b.one_of(["bitwise_and", "bitwise_or", "bitwise_xor", "not_equal", *divisions])
    return b.call(name, x, _partner(b, x))


@step(2)
def complex_parts(b: Builder, x: Ref) -> Ref:
    _of_kind(b, x, "c")
    return b.call(b.one_of(["conj", "real", "negative"]), x)


@step(3)
def conversion(b: Builder, x: Ref) -> Ref:
    dtype = np.dtype(b.one_of(DTYPES))
    require(kind(b[x].dtype) != "c" or kind(dtype) in "bc")
    if b[x].inexact and kind(dtype) in "iu":  # only values in range have a defined result
        x = b.call("multiply", b.call("add", b.call("tanh", x), 1.5), 40)
    return b.call("astype", x, dtype.name)


@step(1)
def long_formula(b: Builder, x: Ref) -> Ref:
    """More steps than one loop takes."""
    require(kind(b[x].dtype) == "f" and b.chance(0.3) and b[x].size < 20_000)
    other = _partner(b, x)
    for _ in range(b.one_of([8, 25, 40])):
        x = b.call("add", b.call("multiply", x, 0.5), other)
    return x


@step(3)
def third_party(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in (np.float32, np.float64))
    match b.below(8):
        case 2:
            return b.call("custom.piecewise", x, mode=b.one_of(["sine", "plain"]), mirrored=b.chance(0.5))
        case 3:
            both = b.call("custom.paired", _with_rank(b, x, 1), scales=(2.0, -0.5))
            return b.call("reshape", Ref(both.number, b.below(2)), b[x].shape)
        case 0:
            return b.call("custom.repeated_halving", x, times=b.below(3))
        case 1:
            order = b.one_of(["forwards", "backwards"])
            return b.call("custom.scaled_rows", _with_rank(b, x, 2), factor=-1.5, order=order)
    name = b.one_of(["checked_square", "fractional_part", "doubled_on_host", "noted"])
    require(name != "noted" or not b.in_body)  # a gradient may not repeat an effect
    return b.call(f"custom.{name}", x)


# Views


@step(10)
def transposition(b: Builder, x: Ref) -> Ref:
    require(b[x].ndim > 1)
    return b.call("transpose", x, tuple(b.shuffled(range(b[x].ndim))))


@step(4)
def in_another_layout(b: Builder, x: Ref) -> Ref:
    """A few steps between a transpose and its inverse, which the compiler may cancel."""
    require(b[x].ndim > 1)
    order = b.shuffled(range(b[x].ndim))
    y = b.call("transpose", x, tuple(order))
    for _ in range(1 + b.below(3)):
        y = b.one_of([arithmetic, smooth, kinked, joining, slicing, padding, reducing, scanning])(b, y)
    return (
        b.call("transpose", y, tuple(map(order.index, range(len(order))))) if b[y].ndim == len(order) else y
    )


@step(4)
def reshaping(b: Builder, x: Ref) -> Ref:
    return _reshaped(b, x, b.one_of([1, 2, 3, 3, 4]))


@step(8)
def slicing(b: Builder, x: Ref) -> Ref:
    def cut(size: int) -> object:
        if b.chance(0.5):
            return slice(None, None, b.one_of([None, None, -1]))
        if size and b.chance(0.15):
            return b.below(size)
        ends = [None, None, None, 1, -1, size // 2] if size > 2 or b.chance(0.1) else [None]
        return slice(b.one_of(ends), b.one_of(ends[:3] + ends[4:]), b.one_of([None, None, 2, 3, 16, -2]))

    require(b[x].ndim)
    y = b.call("getitem", x, tuple(map(cut, b[x].shape)))
    require(b[y].size or b.chance(0.1))
    return y


@step(2)
def broadcasting(b: Builder, x: Ref) -> Ref:
    shape, at = b[x].shape, b.below(b[x].ndim + 1)
    column = b.call("reshape", x, (*shape[:at], 1, *shape[at:]))
    return b.call("broadcast_to", column, (*shape[:at], b.size(b[x].size), *shape[at:]))


@step(4)
def padding(b: Builder, x: Ref) -> Ref:
    require(b[x].ndim and b[x].size)
    widths = tuple((b.below(3), b.below(4)) if b.chance(0.6) else (0, 0) for _ in b[x].shape)
    return b.call("pad", x, widths, mode=b.one_of(["constant"] * 4 + ["reflect", "edge", "wrap"]))


@step(4)
def rearranging(b: Builder, x: Ref) -> Ref:
    axis = _axis(b, x)
    match b.below(6):
        case 0:
            return b.call("flip", x, _axes(b, x))
        case 1:
            return b.call("roll", x, b.below(40) - 20, axis)
        case 2:
            return b.call("tile", x, tuple(b.one_of([1, 1, 2, 3]) for _ in b[x].shape))
        case 3:
            return b.call("repeat", x, b.one_of([2, 3]), axis)
    require(b[x].ndim > 1)
    return b.call(b.one_of(["tril", "diagonal"]), x, b.below(3) - 1)


@step(4)
def joining(b: Builder, x: Ref) -> Ref:
    count = b.one_of([1, 1, 2, 4, 18])
    require(count * b[x].size <= 3 * b.budget and (count < 18 or b.chance(0.2)))
    if b.chance(0.3):
        others = [b.call("broadcast_to", _partner(b, x), b[x].shape) for _ in range(count)]
        return b.call("stack", b.shuffled([x, *others]), b.below(b[x].ndim + 1))
    axis, shape = _axis(b, x), b[x].shape
    others = [
        b.random((*shape[:axis], b.one_of([1, 3, shape[axis]]), *shape[axis + 1 :]), b[x].dtype)
        for _ in range(count)
    ]
    return b.call("concatenate", b.shuffled([x, *others]), axis)


@step(2)
def gates(b: Builder, x: Ref) -> Ref:
    """Equal slices of one axis, combined, as in a recurrent cell."""
    _of_kind(b, x, "iufc")
    axis, count = _axis(b, x), b.one_of([2, 3, 4])
    width = b[x].shape[axis] // count
    require(width)
    starts = (
        [n * width for n in range(count)] if b.chance(0.7) else [b.below(3) % width for _ in range(count)]
    )
    parts = [b.call("getitem", x, (*[slice(None)] * axis, slice(n, n + width))) for n in starts]
    return functools.reduce(lambda p, q: b.call(b.one_of(["add", "multiply"]), p, q), parts)


# Index tensors


def _index_shape(b: Builder, x: Ref, axis: int) -> tuple[int, ...]:
    count = b.size(b[x].size // max(b[x].shape[axis], 1))
    return b.one_of([(count,), (count,), (count,), (), (count, 3)])


@step(6)
def picking(b: Builder, x: Ref) -> Ref:
    axis, shape = _axis(b, x), b[x].shape
    if b.chance(0.25):
        indices = b.indices((*shape[:axis], b.one_of([1, 3, 17]), *shape[axis + 1 :]), shape[axis])
        return b.call("take_along_axis", x, indices, axis=axis)
    if b.chance(0.3):  # from a table of which few rows are read
        x = b.one_of([joining, rearranging, slicing, transposition])(b, x)
        axis, shape = _axis(b, x), b[x].shape
    picks = [
        b.call("take", x, b.indices(size, shape[axis]), axis=axis, mode=b.one_of(["raise"] * 4 + ["wrap"]))
        for size in [_index_shape(b, x, axis)] * (b.one_of([1, 1, 3]) if b[x].inexact else 1)
    ]
    return functools.reduce(functools.partial(b.call, "subtract"), picks)


@step(5)
def scattering(b: Builder, x: Ref) -> Ref:
    """The result is like `x`, so this is also how variables are updated in place."""
    axis, shape, dtype = _axis(b, x), b[x].shape, b[x].dtype
    match b.below(6):
        case 0:
            places = (*shape[:axis], b.one_of([1, 3]), *shape[axis + 1 :])
            return b.call(
                "put_along_axis", x, b.indices(places, shape[axis]), b.random(places, dtype), axis=axis
            )
        case 1:
            sizes, starts = _box(b, shape)
            return b.call("dynamic_update_slice", x, b.random(sizes, dtype), starts)
    places = _index_shape(b, x, axis)
    updates = b.random((*shape[:axis], *places, *shape[axis + 1 :]) if b.chance(0.9) else (), dtype)
    name = b.one_of(["scatter_add", "scatter_add", "scatter_set"])
    return b.call(name, x, b.indices(places, shape[axis]), updates, axis=axis)


def _box(b: Builder, shape: tuple[int, ...]) -> tuple[tuple[int, ...], Ref]:
    require(shape and all(shape))
    sizes = tuple(b.one_of([size, 1 + b.below(size)]) for size in shape)
    return sizes, b.leaf([b.below(size - part + 1) for size, part in zip(shape, sizes, strict=True)])


@step(1)
def window_at_fed_place(b: Builder, x: Ref) -> Ref:
    sizes, starts = _box(b, b[x].shape)
    return b.call("dynamic_slice", x, starts, sizes)


@step(2)
def segments(b: Builder, x: Ref) -> Ref:
    require(b[x].ndim and b[x].size)
    count = b.size(b[x].size // b[x].shape[0])
    return b.call("segment_sum", x, b.indices(b[x].shape[:1], count, lowest=-1), num_segments=count)


@step(1)
def sorting(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype.name in ("float32", "float64", "int32"))
    return b.call("sort", x, axis=_axis(b, x))


@step(1)
def data_dependent_shape(b: Builder, x: Ref) -> Ref:
    """Planning stops for a value here."""
    require(b[x].ndim and b[x].size and not b.in_body)
    if b.chance(0.5):
        return b.call("getitem", x, b.random(b[x].shape[: b.one_of([1, 2])], bool))
    return b.call("reshape", x, b.leaf(b.shuffled(b[x].shape)))


# Reductions and scans


def _near_one(b: Builder, x: Ref, count: int) -> Ref:
    """Factors of which `count` have a product of moderate size."""
    return b.call("add", b.call("multiply", b.call("tanh", x), min(0.5, 4 / max(count, 1))), 1)


@step(15)
def reducing(b: Builder, x: Ref) -> Ref:
    by_kind = {
        "f": "sum sum sum sum mean max min argmax argmin prod logsumexp var",
        "c": "sum sum mean",
        "b": "sum any all max argmax",
    }
    name = b.one_of(by_kind.get(kind(b[x].dtype), "sum sum max min argmax argmin prod any").split())
    axes = _axes(b, x)
    require(axes and (b[x].size or name in ("sum", "any", "all")))
    if name == "prod" and b[x].inexact:
        x = _near_one(b, x, math.prod(b[x].shape[axis] for axis in axes))
    return b.call(name, x, axis=b.one_of(axes) if name.startswith("arg") else axes, keepdims=b.chance(0.4))


@step(4)
def normalising(b: Builder, x: Ref) -> Ref:
    """Reductions whose results meet the elements again."""
    require(kind(b[x].dtype) == "f" and b[x].size)
    if b.chance(0.4):
        return b.call("nn.softmax", x, axis=_axis(b, x))
    axes = _axes(b, x)
    for name in b.shuffled(["mean", "max", "var"])[: b.one_of([1, 2])]:
        x = b.call("subtract", x, b.call(name, x, axis=axes, keepdims=True))
    return x


@step(5)
def scanning(b: Builder, x: Ref) -> Ref:
    axis, reverse = _axis(b, x), b.chance(0.4)
    if kind(b[x].dtype) == "f" and b.chance(0.25):
        return b.call("cumprod", _near_one(b, x, b[x].shape[axis]), axis=axis, reverse=reverse)
    return b.call("cumsum", x, axis=axis, reverse=reverse)


@step(14)
def reducing_a_view(b: Builder, x: Ref) -> Ref:
    """The pair that has the most ways to arrange its loops."""
    view = b.one_of([transposition, transposition, slicing])(b, x)
    return b.one_of([reducing, reducing, scanning])(b, view)


# Contractions and windows


def laid_out(b: Builder, shape: tuple[int, ...], dtype: np.dtype) -> Ref:
    """A new operand, which may lie in memory transposed or backwards."""
    if len(shape) > 1 and b.chance(0.3):
        order = b.shuffled(range(len(shape)))
        stored = b.random([shape[order.index(axis)] for axis in range(len(shape))], dtype)
        return b.call("transpose", stored, tuple(order))
    operand = b.random(shape, dtype)
    return b.call("flip", operand, _axes(b, operand)) if shape and b.chance(0.2) else operand


@step(9)
def matrix_product(b: Builder, x: Ref) -> Ref:
    shape, dtype = b[x].shape, b[x].dtype
    require(shape and kind(dtype) != "b")
    if len(shape) > 1 and b.chance(0.15):
        require(b[x].size * shape[-1] <= 64 * b.budget)
        swapped = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
        return b.call("matmul", b.call("transpose", x, swapped), x)
    batch = shape[:-2] if b.chance(0.4) else ()
    on_the_left = len(shape) > 1 and b.chance(0.3)
    depth = shape[-2] if on_the_left else shape[-1]
    size = b.size(max(b[x].size // max(depth, 1), math.prod(batch) * depth) // 3)
    shape = (*batch, size, depth) if on_the_left else (depth,) if b.chance(0.1) else (*batch, depth, size)
    half = b.one_of(["bfloat16", "bfloat16", "float16"]) if dtype == np.float32 and b.chance(0.15) else None
    other = laid_out(b, shape, np.dtype(half or dtype))
    if half:  # a weight that is stored in 16 bits, and maybe both operands as `precision` rounds them
        other = b.call("astype", other, "float32")
        x = b.call("astype", b.call("astype", x, half), "float32") if b.chance(0.6) else x
    return b.call("matmul", other, x) if on_the_left else b.call("matmul", x, other)


@step(4)
def einstein_sum(b: Builder, x: Ref) -> Ref:
    require(b[x].ndim and kind(b[x].dtype) != "b")
    sizes = dict(zip("abcde", b[x].shape, strict=False))
    left = list(sizes)
    shared = b.shuffled(left)[: 1 + b.below(len(left))]
    summed = shared[: b.one_of([1, 1, 2, 3])]
    sizes["x"], sizes["y"] = b.size(math.prod(sizes[k] for k in shared)), b.one_of([2, 3])
    right = b.shuffled([*shared, *"xy"[: b.one_of([0, 1, 1, 1, 2])]])
    result = [k for k in dict.fromkeys(left + right) if k not in summed]
    result = b.shuffled(result) if b.chance(0.5) else result
    require(math.prod(sizes[k] for k in result) <= 4 * b.budget)
    other = laid_out(b, tuple(sizes[k] for k in right), b[x].dtype)
    return b.call("einsum", f"{''.join(left)},{''.join(right)}->{''.join(result)}", x, other)


@step(1)
def recurrence(b: Builder, x: Ref) -> Ref:
    """One weight in every step of an unrolled loop."""
    require(kind(b[x].dtype) == "f" and b[x].ndim)
    x = b.call("reshape", x, (-1, b[x].shape[-1])) if b[x].size else x
    x = b.call("getitem", x, slice(b.one_of([1, 3, 8])))
    require(b[x].ndim == 2)
    weight = b.random(b[x].shape[1:] * 2, b[x].dtype)
    for _ in range(5):
        x = b.call("tanh", b.call("multiply", b.call("matmul", x, weight), 1 / max(b[x].shape[1], 1)))
    return x


def _window(b: Builder, images: Ref, spans: list[int], padding: tuple[int, int] = (0, 0)) -> None:
    sides = b[images].shape[1:3]
    require(all(n + extra >= span for n, extra, span in zip(sides, padding, spans, strict=True)))


@step(8)
def convolution(b: Builder, x: Ref) -> Ref:
    require(b[x].inexact and 0 < b[x].size <= b.budget)
    x = _with_rank(b, x, 4)
    channels = b[x].shape[3]
    size = [b.one_of([1, 2, 3, 3, 3, 5]) for _ in range(2)]
    strides, dilations = (tuple(b.one_of([1, 1, 1, 2, most]) for _ in range(2)) for most in (3, 1))
    padding = tuple((n // 2, n // 2) if b.chance(0.6) else (b.below(2), b.below(3)) for n in size)
    spans = [(n - 1) * d + 1 for n, d in zip(size, dilations, strict=True)]
    _window(b, x, spans, (sum(padding[0]), sum(padding[1])))
    groups = b.one_of([1] * 8 + [n for n in (2, 3, channels) if channels % n == 0])
    outputs = groups * b.size(groups * max(b[x].size // channels, math.prod(size) * channels // groups) // 3)
    if b.chance(0.2):
        groups = outputs = channels  # depthwise
    require(b[x].size * math.prod(size) <= 12 * b.budget)
    filter = laid_out(b, (*size, channels // groups, outputs), b[x].dtype)
    return b.call(
        "nn.conv2d", x, filter, strides=strides, padding=padding, dilations=dilations, groups=groups
    )


@step(3)
def pooling(b: Builder, x: Ref) -> Ref:
    require(kind(b[x].dtype) == "f" and 0 < b[x].size <= b.budget)
    x = _with_rank(b, x, 4)
    size = [b.one_of([1, 2, 2, 3]) for _ in range(2)]
    _window(b, x, size)
    strides = tuple(b.one_of([n, n, 1, 2]) for n in size)
    return b.call(b.one_of(["nn.max_pool2d", "nn.avg_pool2d"]), x, tuple(size), strides, "VALID")
