"""The values that tensors have been asked for, which later requests start from."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opweave.graph.node_type import OUTPUT
from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable

MAX_BYTES = 512 * 2**20  # of values that could be computed again
_SMALL = 1024  # bytes; about what the tensor itself takes


@dataclass(frozen=True)
class Reads:
    """What a value comes from, other than constants."""

    variables: Mapping[Variable, int] = field(default_factory=dict)  # with their counts of changes
    varies: bool = False  # it may be another at the next call of a compiled function

    def __or__(self, other: Reads) -> Reads:
        if not (self.varies and other.varies):
            return self if self.varies else other
        return Reads({**self.variables, **other.variables}, True)


FIXED, VARYING = Reads(), Reads(varies=True)


@dataclass(frozen=True, slots=True)
class Known:
    """What `Tensor.known` holds: an array for each of the node's results."""

    arrays: Sequence[np.ndarray]
    reads: Reads


COMPUTED = Known((), FIXED)  # the node has been computed, on the way to another one's value

_large: OrderedDict[int, tuple[weakref.ref[Tensor], int]] = OrderedDict()  # by serial, oldest first
_large_bytes = 0


def recall(tensor: Tensor) -> tuple[np.ndarray, Reads] | None:
    """Return the value that was computed for `tensor`, if it still holds."""
    node, index = (tensor.inputs[0], tensor.attrs["index"]) if tensor.op is OUTPUT else (tensor, 0)
    known = tensor.known
    if known is not None and known.arrays:
        index = 0
    elif (known := node.known) is None or not known.arrays:
        return None
    if any(variable.changed_since(count) for variable, count in known.reads.variables.items()):
        return None
    return known.arrays[index], known.reads


def remember(node: Tensor, arrays: Sequence[np.ndarray], reads: Reads, *, for_good: bool = False) -> None:
    """Keep a node's arrays with it. Unless `for_good`, large ones may have to make room for later ones."""
    global _large_bytes  # noqa: PLW0603
    for array in arrays:
        array.flags.writeable = False
    node.known, serial = Known(arrays, reads), node.serial
    if not for_good and (size := sum([array.nbytes for array in arrays])) > _SMALL:
        _release(serial)
        _large[serial] = weakref.ref(node, lambda _: _release(serial)), size
        _large_bytes += size


def make_room(needed: int) -> None:
    """Forget the oldest values until there is room for that many bytes more."""
    while _large_bytes + needed > MAX_BYTES and (oldest := next(iter(_large), None)) is not None:
        if (node := _release(oldest)) is not None:
            node.known = COMPUTED


def _release(serial: int) -> Tensor | None:
    global _large_bytes  # noqa: PLW0603
    if (entry := _large.pop(serial, None)) is None:
        return None
    _large_bytes -= entry[1]
    return entry[0]()
