"""NumPy's `x[...]`, and the keys that `x.at[...]` shares with it.

A key is parsed into a tuple that holds integers, (start, stop, step) triples, NEW_AXIS, at most one REST,
and for each index tensor either INDICES or (MASK, the mask's shape). A mask's tensor holds the row-major
positions at which it is true.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.measures import sizes_of
from opweave_array.searching import flatnonzero
from opweave_array.shapes import at_least_zero, broadcast_index

NEW_AXIS, REST, INDICES, MASK = "new axis", "...", "indices", "mask"
ALL: Any = (None, None, None)


def key_along(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[ALL] * axis, item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, tuple) and item[0] == MASK


def _is_slice(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 3


@ow.size_function
def _slice_length(size: int, start: int | None, stop: int | None, step: int | None) -> int:
    """Without `range`, so that it also takes the symbolic integers of a bridge's peer."""
    if (step := 1 if step is None else step) == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(index: int | None, default: int) -> int:
        return default if index is None else max(index + size, low) if index < 0 else min(index, high)

    if step > 0:
        return (max(clamped(stop, high) - clamped(start, low), 0) + step - 1) // step
    return (max(clamped(start, high) - clamped(stop, low), 0) - step - 1) // -step


def _slice_start(size: int, *bounds: Any) -> int:
    return slice(*bounds).indices(size)[0]


def _length(size: Any, start: Any, stop: Any, step: Any) -> Any:
    if (start, stop, step) == (None, None, -1):
        return size
    plain = step in (None, 1) and isinstance(start, int | None) and isinstance(stop, int | None)
    if plain and (start or 0) >= 0 and (stop is None or stop < 0):  # so that x[1:] and x[:-1] have one shape
        cut = (start or 0) - (stop or 0)
        return at_least_zero(size - cut) if cut else size
    return ow.size_from(_slice_length, size, start, stop, step)


def _with_sizes(key: tuple[Any, ...], shape: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """Each item of the completed key, with the size that it indexes. A mask's axes count as one."""
    missing = len(shape) - sum(len(i[1]) if _is_mask(i) else i not in (NEW_AXIS, REST) for i in key)
    if missing < 0 or key.count(REST) > 1:
        raise IndexError("too many indices" if missing < 0 else "an index can have only one ...")
    at = key.index(REST) if REST in key else len(key)
    sizes = iter(shape)
    items: list[tuple[Any, Any]] = []
    for item in (*key[:at], *[ALL] * missing, *key[at + 1 :]):
        if _is_mask(item):
            covered = tuple(next(sizes) for _ in item[1])
            if any(isinstance(a - b, int) and a != b for a, b in zip(covered, item[1], strict=True)):
                raise IndexError(f"a mask of shape {item[1]} does not fit axes of shape {covered}")
            items.append((INDICES, math.prod(covered)))
            continue
        items.append((item, size := 1 if item == NEW_AXIS else next(sizes)))
        if isinstance(item, int) and isinstance(size, int) and not -size <= item < size:
            raise IndexError(f"index {item} is out of range for size {size}")
    return items


def _place_of_indices(key: tuple[Any, ...], items: list[tuple[Any, Any]]) -> int:
    """Where the index tensors' axes go: in their place if they and the integers are adjacent, else first."""

    def picks(item: Any) -> bool:
        return not (_is_slice(item) or item in (NEW_AXIS, REST))

    found = [k for k, item in enumerate(key) if picks(item)]
    if not found or found[-1] - found[0] >= len(found):
        return 0
    return next(k for k, (item, _) in enumerate(items) if picks(item))


def whole_trailing_axes(key: tuple[Any, ...], shape: tuple[Any, ...]) -> int:
    """How many of the last axes a key takes as they are."""
    items = [item for item, _ in _with_sizes(key, shape)]
    return next((k for k, item in enumerate(reversed(items)) if item != ALL), len(items))


def _indexed(x: Operand, tensors: Sequence[Operand], key: tuple[Any, ...], *, clip: bool = False) -> Any:
    items = _with_sizes(key, x.shape)
    sliced = [
        _length(n, *item) if _is_slice(item) else 1
        for item, n in items
        if item == NEW_AXIS or _is_slice(item)
    ]
    try:
        picked = ow.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ow.ShapeError as error:
        raise IndexError(f"the index tensors do not fit each other: {error}") from None
    at = _place_of_indices(key, items)

    def element(*index: Any) -> Any:
        end = at + len(picked)
        plain, tables, source = iter(index[:at] + index[end:]), iter(tensors), []
        for item, size in items:
            if item == INDICES:
                table = next(tables)
                i = table[broadcast_index(table.shape, index[at:end])].from_end(size)
                source.append(i.clip(0, size - 1) if clip else i)
            elif item == NEW_AXIS or _is_slice(item):
                bounds = ALL if item == NEW_AXIS else item
                start = 0 if bounds == ALL else ow.size_from(_slice_start, size, *bounds)
                source.append(start + (bounds[2] or 1) * next(plain))
            else:
                source.append(item % size)
        return x.viewed([size for _, size in items])[source]

    return (*sliced[:at], *picked, *sliced[at:]), element


@ow.index_map(name="slice")
def basic_slice(x: Operand, *, key: tuple[Any, ...]) -> Any:
    """`x[...]` with integers, slices, `None` and `...`, which is a view."""
    return _indexed(x, (), key)


@basic_slice.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 7))
    yield Sample(x, key=(-1, REST, NEW_AXIS, (5, None, -2)), expect=x[-1, ..., None, 5::-2])


@ow.index_map(name="index")
def advanced_index(x: Operand, indices: Sequence[Operand], *, key: tuple[Any, ...]) -> Any:
    """`x[...]` with index tensors too."""
    return _indexed(x, indices, key)


@advanced_index.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i, j = rng.normal(size=(3, 5, 7)), np.array([[2], [-3]]), np.array([6, 0, 6])
    yield Sample(x, [i, j], key=(INDICES, (1, None, None), INDICES), expect=x[i, 1:, j])


@ow.index_map
def lenient_index(x: Operand, indices: Sequence[Operand], *, key: tuple[Any, ...], fill: Any) -> Any:
    """`x[...]` where an index tensor out of range gives `fill`, or for None is brought into range."""
    shape, element = _indexed(x, indices, key, clip=fill is None)
    return shape, element if fill is None else lambda *index: element(*index).padded(fill)


@lenient_index.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=3), np.array([3, -1, -4])
    yield Sample(x, [i], key=(INDICES,), fill=None, expect=x[[2, 2, 0]])
    yield Sample(x, [i], key=(INDICES,), fill=7, expect=np.array([7, x[2], 7]))


@ow.index_map
def mask_for_axes(mask: Operand, *, sizes: tuple[Any, ...], more: int) -> Any:
    """A mask that must have the shape `sizes`, with `more` axes of size 1 behind them."""
    for found, size in zip(mask.shape, sizes, strict=True):
        if isinstance(found - size, int) and found != size:
            raise IndexError(f"a mask of shape {mask.shape} does not fit axes of shape {sizes}")
    return (*sizes, *[1] * more), lambda *index: mask[index[: mask.ndim]]


@mask_for_axes.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([True, False]), sizes=(2,), more=1, expect=np.array([[True], [False]]))


def _is_integer(item: Any) -> bool:
    return isinstance(item, ow.Size | int | np.integer) and not isinstance(item, bool)


def _is_plain(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice) or _is_integer(item)


def index_tensors(key: Any) -> list[Tensor]:
    """The integer tensors and the masks in a key."""
    return [_index_tensor(i) for i in (key if isinstance(key, tuple) else (key,)) if not _is_plain(i)]


def parsed(key: Any, *, as_tensors: bool = False) -> tuple[list[Any], tuple[Any, ...]]:
    """A key's index tensors, and its items. With `as_tensors`, integers count among the index tensors."""
    items: list[Any] = []
    tensors: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice):
            items.append((item.start, item.stop, item.step))
        elif item is None or item is Ellipsis:
            items.append(NEW_AXIS if item is None else REST)
        elif _is_integer(item) and not as_tensors:
            items.append(ow.as_size(item))
        else:
            tensor = _index_tensor(item)
            items.append((MASK, sizes_of(tensor)) if tensor.dtype == bool else INDICES)
            tensors.append(_true_positions(tensor) if tensor.dtype == bool else tensor)
    return tensors, tuple(items)


def reader(
    tensors: Sequence[Any], key: tuple[Any, ...], mode: str = "raise", fill: Any = 0
) -> tuple[Any, ...]:
    """The op that reads by a parsed key, and its arguments after `x`. A mode may be "clip" or "fill"."""
    if not tensors:
        return basic_slice, key
    if mode == "raise":
        return advanced_index, tensors, key
    return lenient_index, tensors, key, fill if mode == "fill" else None


def _index_tensor(item: Any) -> Tensor:
    tensor = None if isinstance(item, str) else ow.as_tensor(item)
    if (
        tensor is not None
        and tensor.shape is not None
        and tensor.size == 0
        and isinstance(item, list | tuple)
    ):
        return ow.as_tensor(item, np.int64)
    if tensor is None or tensor.dtype.kind not in "iub":
        raise IndexError(f"an index is an integer, a slice, None, ..., or integers or booleans, not {item!r}")
    return tensor


def _true_positions(mask: Tensor) -> Any:
    return np.flatnonzero(mask.attrs["value"]) if mask.op.kind == "constant" else flatnonzero(mask)


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, with all of NumPy's indexing. A mask that is no constant is counted on the host.

    An index tensor is checked where it is read, so not at all if the result is empty.
    """
    op, *args = reader(*parsed(key))
    return op(_selected(ow.as_tensor(x), key) if _starts_with_mask(key) else x, *args)


def _starts_with_mask(key: Any) -> bool:
    first = key[0] if isinstance(key, tuple) and key else key
    return isinstance(first, Tensor | np.ndarray) and first.dtype == bool and bool(first.shape)


def _selected(x: Tensor, key: Any) -> Tensor:
    """`x` through a `where`, whose gradient follows the mask even through products, as in `(a @ w)[mask]`."""
    mask = ow.as_tensor(key[0] if isinstance(key, tuple) else key)
    if not (x.inputs and x.shape and ow.dtypes.is_inexact(x.dtype)) or mask.shape != x.shape[: mask.ndim]:
        return x
    return ow.where(mask_for_axes(mask, mask.shape, x.ndim - mask.ndim), x, 0)
