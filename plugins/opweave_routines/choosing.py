"""Elements chosen by conditions."""

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_routines.indexing import in_range
from opweave_routines.operands import operand, require_integers, require_rank


def _alike(choices: Sequence[Any]) -> list[Any]:
    """The choices, with Python integers in the dtype of the tensors among them, so that none widens it."""
    typed = [choice for choice in choices if hasattr(choice, "dtype")]
    return [
        ow.as_tensors([choice, *typed], weak_integers=True)[0] if typed and type(choice) is int else choice
        for choice in choices
    ]


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """For each element, the choice of the first condition that holds. The others add no NaN to a gradient."""
    if not len(condlist) or len(condlist) != len(choicelist):
        raise ValueError(f"select: there are {len(condlist)} conditions for {len(choicelist)} choices")
    *choicelist, found = _alike([*choicelist, default])
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        if not ow.dtypes.is_bool(dtype := ow.as_tensor(condition).dtype):
            raise TypeError(f"select: the conditions must be booleans, not {dtype}")
        found = ow.where(condition, choice, found)
    return found


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """For each element, the function or number of the last condition that holds; one more is the default.

    Each function is called on all of `x`, not on its own elements alone, so it must work element by element.
    """
    x = operand(x)
    alone = not isinstance(condlist, list | tuple) and ow.as_tensor(condlist).ndim <= x.ndim
    alone |= x.ndim > 0 and not alone and len(condlist) > 0 and not ow.as_tensor(condlist[0]).ndim
    conditions = [condlist] if alone else list(condlist)
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"piecewise: there are {len(conditions)} conditions for {len(funclist)} functions")
    pieces = [ow.as_tensor(f(x, *args, **kw) if callable(f) else f, x.dtype) for f in funclist]
    found = ow.broadcast_to(pieces.pop(), x.shape) if len(pieces) > len(conditions) else ow.zeros_like(x)
    for condition, piece in zip(conditions, pieces, strict=True):
        found = ow.where(condition, piece, found)
    return found


def choose(a: Any, choices: Sequence[Any], *, mode: str = "raise") -> Tensor:
    """For each element, that of `choices[a]`. `mode` "wrap" or "clip" brings `a` into range."""
    a = ow.as_tensor(a)
    require_integers(a, "choose: a")
    table = choices if hasattr(choices, "dtype") else ow.stack(ow.broadcast_arrays(*_alike(choices)))
    table = ow.moveaxis(table, 0, -1)
    shape = ow.broadcast_shapes(a.shape, table.shape[:-1])
    places = ow.broadcast_to(in_range(a, table.shape[-1], mode, "choose"), shape)
    return ow.take_along_axis(ow.broadcast_to(table, (*shape, table.shape[-1])), places[..., None])[..., 0]


def compress(
    condition: Any, a: Any, axis: int | None = None, *, size: Any = None, fill_value: Any = 0
) -> Tensor:
    """The slices along an axis, or the elements, for which the vector `condition` holds.

    Their number depends on the data. `size` fixes it, as a loop needs, and `fill_value` makes up the rest.
    """
    a, condition = ow.ravel(a) if axis is None else operand(a), operand(condition)
    require_rank(condition, 1, "compress: condition")
    axis = ow.normalize_axis(axis or 0, a.ndim)
    if size is None:
        return ow.take(a, ow.flatnonzero(condition), axis)
    places = ow.flatnonzero(condition, size=size, fill_value=-1)
    places = ow.required(places, places < a.shape[axis], "compress: condition is longer than the axis")
    border = [(0, int(k == axis)) for k in range(a.ndim)]
    return ow.take(ow.pad(a, border, constant_values=fill_value), places, axis)


def extract(condition: Any, arr: Any, *, size: Any = None, fill_value: Any = 0) -> Tensor:
    """The elements of `arr` where `condition` holds. `size` and `fill_value` are as for `compress`."""
    return compress(ow.ravel(condition), arr, size=size, fill_value=fill_value)


def argwhere(a: Any, *, size: Any = None, fill_value: Any = 0) -> Tensor:
    """A row of indices for each element that is not zero. `size` and `fill_value` are as for `compress`."""
    a = operand(a)
    found = ow.nonzero(a if a.ndim else a[None], size=size, fill_value=None if size is None else fill_value)
    return ow.stack(found, 1) if a.ndim else found[0][:, None][:, :0]


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Tensor:
    """`filt` without slices of zeros at its front ("f") and back ("b"). Its size depends on the data."""
    filt, trim = operand(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', not {trim!r}")
    for along in ow.normalize_axes(axis, filt.ndim):
        filled = ow.any(filt, [k for k in range(filt.ndim) if k != along])
        seen = [ow.cumsum(filled, reverse=side == "b") > 0 for side in trim]
        filt = compress(seen[0] & seen[-1], filt, along)
    return filt
