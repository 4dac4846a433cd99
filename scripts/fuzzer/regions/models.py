"""Short lists of steps, from which come the bodies of simulations and recurrent networks.

The compiler has methods of its own for those, which one step of another sort is enough to rule out.
"""

from __future__ import annotations

from fuzzer import steps
from fuzzer.bounded import kind
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref


def stencil(b: Builder, x: Ref) -> Ref:
    """Each element meets its neighbours, around the edges or only in the interior."""
    require(kind(b[x].dtype) != "b")
    axis = b.one_of([axis for axis, size in enumerate(b[x].shape) if size > 2])
    if b.chance(0.3):
        return b.call("subtract", b.call("roll", x, 1, axis), b.call("roll", x, -b.below(3), axis))

    def key(start: int | None, stop: int | None) -> tuple[slice, ...]:
        return (*[slice(None)] * axis, slice(start, stop))

    def part(start: int | None, stop: int | None) -> Ref:
        return b.call("getitem", x, key(start, stop))

    interior = steps.arithmetic(b, b.call("subtract", part(2, None), part(None, -2)))
    match b.below(4):
        case 0:
            return b.call("concatenate", [part(None, 1), interior, part(-1, None)], axis)
        case 1:
            widths = tuple((1, 1) if other == axis else (0, 0) for other in range(b[x].ndim))
            return b.call("pad", interior, widths, mode=b.one_of(["constant", "edge"]))
    return b.call(b.one_of(["index_set", "index_add"]), x, key(1, -1), interior)


def dense_layer(b: Builder, x: Ref) -> Ref:
    require(kind(b[x].dtype) == "f" and b[x].ndim and b[x].size)
    width = b[x].shape[-1]
    product = b.call("matmul", x, steps.laid_out(b, (width, width), b[x].dtype))
    return b.call("tanh", b.call("multiply", product, 1 / width))


_ELEMENTWISE = [*[steps.arithmetic] * 3, *[steps.smooth] * 2, steps.kinked, steps.integer_arithmetic]
MODELS: list[list[steps.Step]] = [
    _ELEMENTWISE,
    [*_ELEMENTWISE, *[stencil] * 7],
    [*_ELEMENTWISE, *[dense_layer] * 7, steps.normalising, steps.gates],
]
