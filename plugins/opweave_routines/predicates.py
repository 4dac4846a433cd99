"""Questions about values and about whole tensors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.operands import operand, require_real


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = operand(a), operand(b)
    if not ow.dtypes.is_inexact(b.dtype):
        b = b * 1.0 if ow.dtypes.is_inexact(a.dtype) and b.ndim == 0 else ow.astype(b, np.float64)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & ow.isfinite(b)) | (a == b)
    return close | (ow.isnan(a) & ow.isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere, as a scalar tensor."""
    return ow.all(isclose(a, b, rtol, atol, equal_nan))


@ow.composite
def array_equal(a1: Tensor, a2: Tensor, *, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all elements are equal, as a scalar tensor."""
    if a1.ndim != a2.ndim or any(m - n for m, n in zip(a1.shape, a2.shape, strict=True)):
        return ow.constant(False)
    return ow.all((a1 == a2) | (ow.isnan(a1) & ow.isnan(a2)) if equal_nan else a1 == a2)


@array_equal.shape
def _(_a1: Tensor, _a2: Tensor, *, equal_nan: bool) -> ow.Spec:
    return ow.Spec((), bool)


@array_equal.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.arange(3), np.arange(3), expect=np.array(True))


def array_equiv(a1: Any, a2: Any) -> Tensor:
    """Whether the shapes broadcast and all elements are then equal, as a scalar tensor."""
    try:
        return ow.all(ow.equal(a1, a2))
    except ow.ShapeError:
        return ow.constant(False)


def isposinf(x: Any) -> Tensor:
    """Whether `x` is +inf."""
    require_real(ow.as_tensor(x), "isposinf: x")
    return ow.equal(x, math.inf)


def isneginf(x: Any) -> Tensor:
    """Whether `x` is -inf."""
    require_real(ow.as_tensor(x), "isneginf: x")
    return ow.equal(x, -math.inf)


def isreal(x: Any) -> Tensor:
    """Whether the imaginary part is 0."""
    return ow.imag(x) == 0


def iscomplex(x: Any) -> Tensor:
    """Whether the imaginary part is not 0."""
    return ow.imag(x) != 0


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, as a Python bool."""
    return ow.dtypes.is_complex(x.dtype) if isinstance(x, Tensor) else bool(np.iscomplexobj(x))


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex, as a Python bool."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Whether it is a number, a size or a tensor without axes, as a Python bool."""
    return (
        element.shape == ()
        if isinstance(element, Tensor)
        else isinstance(element, ow.Size) or np.isscalar(element)
    )
