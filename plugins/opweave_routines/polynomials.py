"""Polynomials as vectors of coefficients, from the highest power down."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.convolution import convolve
from opweave_routines.operands import (
    as_floats,
    at_least,
    cast,
    inexact,
    operand,
    promoted,
    require_rank,
    require_real,
    widened,
)

_UNROLLED = 64  # more coefficients than these make a loop


def _coefficients(p: Any, name: str) -> Tensor:
    p = operand(p)
    p = p if p.ndim else p[None]
    require_rank(p, 1, f"{name}: a polynomial")
    return p


@ow.composite
def polyval(p: Tensor, x: Tensor) -> Tensor:
    """The polynomial at `x`, by Horner's rule. Further axes of `p` broadcast against `x`."""
    if not p.ndim:
        raise ValueError("p must be a vector of coefficients")
    p, x = promoted(p, x)
    shape = ow.broadcast_shapes(p.shape[1:], x.shape)
    if not len(p):
        return ow.zeros(shape, x.dtype)
    y = ow.broadcast_to(p[0], shape)
    if len(p) > _UNROLLED:
        return ow.scan(lambda y, coefficient: (y * x + coefficient, None), y, p[1:])[0]
    for coefficient in list(p)[1:]:
        y = y * x + coefficient
    return y


@polyval.shape
def _(p: Tensor, x: Tensor) -> ow.Spec:
    shape = None if p.shape is None or x.shape is None else ow.broadcast_shapes(p.shape[1:], x.shape)
    return ow.Spec(shape, np.result_type(p.dtype, x.dtype))


@polyval.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    p, x = rng.normal(size=3), rng.normal(size=5)
    yield Sample(p, x, expect=np.polyval(p, x))


def _order(m: Any, name: str) -> int:
    if operator.index(m) < 0:
        raise ValueError(f"{name}: m must not be negative, unlike {m}")
    return m


def _descending(p: Tensor) -> Tensor:
    """`len(p)` down to 1, to multiply `p` by without widening a float."""
    counts = p.size - ow.positions(p.size)
    return cast(counts, p.dtype) if ow.dtypes.is_inexact(p.dtype) else counts


def polyder(p: Any, m: int = 1) -> Tensor:
    """The coefficients of the `m`th derivative."""
    p = _coefficients(p, "polyder")
    for _ in range(_order(m, "polyder")):
        p = p[:-1] * _descending(p[:-1])
    return p


def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    """The coefficients of the `m`th antiderivative. `k` has one constant of integration, or one for each."""
    p, constants = _coefficients(p, "polyint"), ow.ravel(0.0 if k is None else k)
    if constants.size != 1:
        at_least(constants.size, m, "polyint: the number of constants")
    for step in range(_order(m, "polyint")):
        p = ow.concatenate([p / _descending(p), constants if constants.size == 1 else constants[step, None]])
    return p


def _aligned(a1: Any, a2: Any, name: str) -> list[Tensor]:
    a1, a2 = _coefficients(a1, name), _coefficients(a2, name)
    size = ow.size_from(max, a1.size, a2.size)
    return [ow.reshape(ow.pad(p, (size - p.size, 0)), (size,)) for p in (a1, a2)]


def polyadd(a1: Any, a2: Any) -> Tensor:
    """The sum of two polynomials."""
    return ow.add(*_aligned(a1, a2, "polyadd"))


def polysub(a1: Any, a2: Any) -> Tensor:
    """The difference of two polynomials."""
    return ow.subtract(*_aligned(a1, a2, "polysub"))


def polymul(a1: Any, a2: Any) -> Tensor:
    """The product of two polynomials. Leading zeros stay, so that its size does not depend on the data."""
    return convolve(a1, a2)


def polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder. Leading zeros stay, so that their sizes do not depend on the data."""
    u, v = (_coefficients(p, "polydiv") for p in as_floats(u, v))
    if len(u) < at_least(len(v), 1, "polydiv: the size of v"):
        return ow.zeros(1, u.dtype), u

    def step(rest: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        rest = ow.concatenate([rest, following[None]])
        return (rest - rest[0] / v[0] * v)[1:], rest[0] / v[0]

    rest, quotient = ow.scan(step, u[: len(v) - 1], u[len(v) - 1 :])
    return quotient, rest if len(rest) else ow.zeros(1, u.dtype)


def poly(seq_of_zeros: Any) -> Tensor:
    """The polynomial with these roots, or the characteristic one of a matrix.

    It is complex whenever the roots are, even if they come in conjugate pairs.
    """
    zeros = inexact(operand(seq_of_zeros))
    if zeros.ndim == 2:
        found = poly(ow.linalg.eigvals(zeros))
        return found if ow.dtypes.is_complex(zeros.dtype) else ow.real(found)
    zeros = _coefficients(zeros, "poly")
    start = cast(ow.positions(zeros.size + 1) == 0, zeros.dtype)
    return ow.scan(
        lambda p, zero: (p - zero * ow.reshape(ow.pad(p[:-1], (1, 0)), p.shape), None), start, zeros
    )[0]


def roots(p: Any) -> Tensor:
    """The roots of a polynomial, always as complex numbers: the eigenvalues of its companion matrix.

    Leading zeros are dropped from constant coefficients. In others they are an error.
    """
    values, p = operand(p).fixed_value(), inexact(_coefficients(p, "roots"))
    if values is not None:
        p = p[values.size - np.trim_zeros(values.ravel(), "f").size :]
    if p.size in (0, 1):
        return ow.zeros(0, np.promote_types(p.dtype, np.complex64))
    top = -p[1:] / ow.required(p[0], p[0] != 0, "roots: the leading coefficient is 0")
    below = ow.eye(top.size, k=-1, dtype=p.dtype)
    return ow.linalg.eigvals(ow.where(ow.positions((top.size, 1)) == 0, top, below))


def vander(x: Any, N: Any = None, increasing: bool = False) -> Tensor:  # noqa: N803 (NumPy's name)
    """The matrix whose `N` columns are the powers of the vector `x`, down to 0 or `increasing` from it."""
    x = operand(x)
    require_rank(x, 1, "vander: x")
    x = x if ow.dtypes.is_inexact(x.dtype) else cast(x, np.promote_types(x.dtype, np.int64))
    powers = ow.cumprod(ow.where(ow.positions(x.size if N is None else N) == 0, 1, x[:, None]), 1)
    return powers if increasing else ow.flip(powers, 1)


def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    """The polynomial of degree `deg` that is closest to the points in least squares, for each column of `y`.

    `w` multiplies the residuals. `full` adds the results of `linalg.lstsq` and `rcond`. `cov` adds the
    coefficients' covariance, which is scaled by the residuals unless it is "unscaled".
    """
    x, y = map(widened, as_floats(x, y))
    require_rank(x, 1, "polyfit: x")
    if y.ndim not in (1, 2):
        raise ow.ShapeError(f"polyfit: y must be a vector or a matrix, but has the shape {y.shape}")
    count = ow.same_size(x.size, y.shape[0], "polyfit: x has {} points but y has {}")
    at_least(count, 1, "polyfit: the number of points")
    design, trailing = vander(x, at_least(int(deg), 0, "polyfit: deg") + 1), (1,) * (y.ndim - 1)
    if w is not None:
        w = ow.as_tensor(w, x.dtype)
        require_rank(w, 1, "polyfit: w")
        ow.same_size(w.size, count, "polyfit: there are {} weights for {} points")
        design, y = design * w[:, None], y * ow.reshape(w, (count, *trailing))
    rcond = count * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    scale = ow.vector_norm(design, axis=0)  # columns of one length are far better conditioned
    scale = ow.where(scale == 0, 1, scale)
    scaled, *details = ow.linalg.lstsq(design / scale, y, rcond)
    found = scaled / ow.reshape(scale, (scale.size, *trailing))
    if full or not cov:
        return (found, *details, rcond) if full else found
    require_real(x, "polyfit: for cov, the points")
    inverse = ow.linalg.pinv(design / scale, 0) / scale[:, None]
    unscaled = ow.reshape(inverse @ inverse.T, (scale.size, scale.size, *trailing))
    if cov == "unscaled":
        return found, unscaled
    freedom = at_least(count - scale.size, 1, "polyfit: for cov, the number of points beyond deg + 1")
    return found, unscaled * (ow.sum((design @ found - y) ** 2, 0) / freedom)
