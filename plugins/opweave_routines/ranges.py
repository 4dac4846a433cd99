"""Ranges, grids and windows. Like `linspace` they are float32 by default, but exact beside float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_routines.arranging import atleast_1d
from opweave_routines.assembling import column_stack
from opweave_routines.elementary import i0
from opweave_routines.indexing import indices
from opweave_routines.operands import lying_along, size_of_count


def _rounded(wide: Tensor, dtype: Any, *given: Any) -> Tensor:
    """What was computed in double precision, in `dtype` or else in that of the tensors that it came from."""
    if dtype is not None:
        return ow.astype(wide, dtype)
    typed = [ow.as_tensor(x).dtype for x in given if hasattr(x, "dtype")]
    usual = np.result_type(
        *ow.floating(*typed or [np.dtype(np.float32)]), *[0j] * ow.dtypes.is_complex(wide.dtype)
    )
    return ow.default_floats(lambda dtype: ow.astype(wide, usual if dtype is None else dtype), *given)


def _double(*values: Any) -> list[Tensor]:
    dtype = np.result_type(np.float64, *(ow.as_tensor(value).dtype for value in values))
    return list(ow.broadcast_arrays(*(ow.as_tensor(value, dtype) for value in values)))


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the power of `num` evenly spaced values from `start` to `stop`."""
    low, high, radix = _double(start, stop, base)
    return _rounded(
        ow.moveaxis(radix ** ow.linspace(low, high, num, endpoint), 0, axis), dtype, start, stop, base
    )


def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`num` values from `start` to `stop` with a constant ratio. The ends are exact."""
    first, last = _double(start, stop)
    turn = ow.sign(ow.required(first, (first != 0) & (last != 0), "geomspace: an end is 0"))
    found = turn * 10 ** ow.linspace(ow.log10(first / turn), ow.log10(last / turn), num, endpoint)
    at = lying_along(ow.positions(num), 0, found.ndim)
    found = ow.where(at == 0, first, ow.where(at == num - 1, last, found) if endpoint else found)
    return _rounded(ow.moveaxis(found, 0, axis), dtype, start, stop)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:  # noqa: N803 (NumPy's names)
    """An `N` by `M` matrix with ones up to diagonal `k`, and zeros above."""
    return ow.tril(ow.ones((N, N if M is None else M), dtype), k)


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = None, **kwargs: Any) -> Any:
    """`function(i, j, ...)` for tensors of `shape` that hold each element's indices, as floats by default."""
    grids = indices(shape, np.int64)
    return function(*(_rounded(grids[axis], dtype) for axis in range(grids.ndim - 1)), **kwargs)


def _window(size: Any, formula: Callable[[Tensor], Tensor], *given: Any) -> Tensor:
    """`formula` at `size` even points from -1 to 1, or at 0 for one point."""
    size = ow.size_from(max, size_of_count(size), 0)
    steps = ow.astype(2 * ow.positions(size) + (1 - size), np.float64)
    return _rounded(formula(steps / ow.size_from(max, size - 1, 1)), None, *given)


def bartlett(M: Any) -> Tensor:  # noqa: N803 (NumPy's name)
    """The triangular window of `M` points."""
    return _window(M, lambda t: 1 - abs(t))


def hanning(M: Any) -> Tensor:  # noqa: N803
    """The Hann window of `M` points: a raised cosine."""
    return _window(M, lambda t: 0.5 + 0.5 * ow.cos(math.pi * t))


def hamming(M: Any) -> Tensor:  # noqa: N803
    """The Hamming window of `M` points: a raised cosine that ends at 0.08."""
    return _window(M, lambda t: 0.54 + 0.46 * ow.cos(math.pi * t))


def blackman(M: Any) -> Tensor:  # noqa: N803
    """The Blackman window of `M` points: a sum of three cosines."""
    return _window(M, lambda t: 0.42 + 0.5 * ow.cos(math.pi * t) + 0.08 * ow.cos(2 * math.pi * t))


def kaiser(M: Any, beta: Any) -> Tensor:  # noqa: N803
    """The Kaiser window of `M` points, which narrows as `beta` grows."""
    wide = ow.as_tensor(beta, np.float64)
    return _window(M, lambda t: i0(wide * ow.sqrt(1 - t * t)) / i0(wide), beta)


def _line(item: slice) -> Tensor:
    """The range that a slice stands for. An imaginary step is a number of points that includes the stop."""
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return ow.linspace(start, item.stop, int(abs(item.step)))
    return ow.arange(start, item.stop, item.step)


def _alike(tensors: list[Tensor], given: list[Any]) -> list[Tensor]:
    """Integer ranges as floats, if any of the others is."""
    if not any(ow.dtypes.is_inexact(x.dtype) for x in tensors):
        return tensors
    return [x * 1.0 if isinstance(item, slice) else x for x, item in zip(tensors, given, strict=True)]


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _line(key)
        grids = ow.meshgrid(*_alike([*map(_line, key)], [*key]), sparse=self.sparse, indexing="ij")
        return grids if self.sparse else ow.stack(grids)


class _Joiner:
    def __init__(self, join: Callable[[list[Tensor]], Tensor]) -> None:
        self.join = join

    def __getitem__(self, key: Any) -> Tensor:
        items = [*key] if isinstance(key, tuple) else [key]
        if any(isinstance(item, str) for item in items):
            raise TypeError("r_ and c_ take no string of options: use concatenate")
        return self.join(_alike([_line(x) if isinstance(x, slice) else atleast_1d(x) for x in items], items))


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
r_, c_ = _Joiner(lambda pieces: ow.concatenate(pieces)), _Joiner(column_stack)
