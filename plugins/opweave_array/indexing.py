"""NumPy's `x[...]`, and picking by index tensors."""

import operator
from typing import Any

import opweave as ow
from opweave import Operand, Tensor

NEW_AXIS, REST = "new axis", "..."


def _slice_length(size: int, *bounds: Any) -> int:
    return len(range(size)[slice(*bounds)])


@ow.index_map(name="slice")
def basic_slice(x: Operand, *, key: tuple[Any, ...]) -> Any:
    """`key` holds integers, (start, stop, step) triples, NEW_AXIS and at most one REST."""
    missing = x.ndim - sum(item not in (NEW_AXIS, REST) for item in key)
    if missing < 0 or key.count(REST) > 1:
        raise IndexError("too many indices" if missing < 0 else "an index can have only one ...")
    at = key.index(REST) if REST in key else len(key)
    key = (*key[:at], *[(None, None, None)] * missing, *key[at + 1 :])
    sizes = iter(x.shape)
    items = [(item, 1 if item == NEW_AXIS else next(sizes)) for item in key]
    shape = []
    for item, size in items:
        if item in (NEW_AXIS, (None, None, None), (None, None, -1)):
            shape.append(size)
        elif isinstance(item, tuple):
            shape.append(ow.size_from(_slice_length, size, *item))
        elif isinstance(item, int) and isinstance(size, int) and not -size <= item < size:
            raise IndexError(f"index {item} is out of range for size {size}")

    def element(*index: Any) -> Any:
        outputs, source = iter(index), []
        for item, size in items:
            if item == NEW_AXIS:
                next(outputs)
            elif isinstance(item, tuple):
                start, _, step = slice(*item).indices(size)
                source.append(start + step * next(outputs))
            else:
                source.append(item % size)
        return x[source]

    return shape, element


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`."""

    def plain(item: Any) -> Any:
        if isinstance(item, slice):
            return item.start, item.stop, item.step
        if item is None or item is Ellipsis:
            return NEW_AXIS if item is None else REST
        return item if isinstance(item, ow.Size) else operator.index(item)

    return basic_slice(x, tuple(map(plain, key if isinstance(key, tuple) else (key,))))


@ow.index_map
def take_along_axis(x: Operand, indices: Operand, *, axis: int = -1) -> Any:
    """For each place in `indices`, the element of `x` with that index along `axis`."""
    axis = ow.normalize_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError("indices must have as many axes as x")
    shape = ow.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)

    def element(*index: Any) -> Any:
        source, picked = (
            [0 if n == 1 else i for n, i in zip(t.shape, index, strict=True)] for t in (x, indices)
        )
        source[axis] = indices[picked].from_end(x.shape[axis])
        return x[source]

    return shape, element
