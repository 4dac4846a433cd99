"""The discrete Fourier transform along one axis, on which all functions of this plugin are built."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_fft import kernel
from opweave_fft.algorithms import Transform
from opweave_fft.planning import Plan, Problem, plan_for

_LONGEST = 2**31  # the planner squares indices in 64 bits
_OTHER_SIDE = {None: None, "input": "output", "output": "input"}


def length_of(n: Any) -> Any:
    """`n` as the length of a transform. A symbolic one is checked by the op, once it is known."""
    if isinstance(n, ow.Size):
        return n
    if (n := ow.as_size(n)) < 1:
        raise ValueError(f"a transform needs at least 1 point, not {n}")
    if n > _LONGEST:
        raise ValueError(f"a transform takes at most {_LONGEST:,} points, not {n:,}")
    return n


@ow.op(name="dft", along="axis", flat=True)
def _dft(
    x: Tensor, *, n: Any, axis: int, real: str | None, inverse: bool, power: float, mirrored: bool
) -> ow.Spec:
    """The sums of `x[j] * exp(-2j * pi * j * k / n) / n**power` along `axis`, with a plus sign if `inverse`.

    `real` may name the "input" or the "output", and then the axis must be the last. The other side has
    only the frequencies up to `n // 2`, and with `mirrored` each that has a mirror image counts twice. A real
    output is the real part of the sum.
    """
    axis = ow.normalize_axis(axis, x.ndim)
    if real not in _OTHER_SIDE or (real and axis != x.ndim - 1):
        raise ValueError(f"real must be None or, along the last axis, 'input' or 'output', not {real!r}")
    if x.dtype not in ((np.float32, np.float64) if real == "input" else (np.complex64, np.complex128)):
        raise TypeError(f"x must be {'float32 or float64' if real == 'input' else 'complex'}")
    ow.same_size(x.shape[axis], length_of(n) // 2 + 1 if real == "output" else length_of(n))
    dtype = ow.dtypes.real_part(x.dtype) if real == "output" else np.result_type(x.dtype, np.complex64)
    return ow.Spec((*x.shape[:axis], n // 2 + 1 if real == "input" else n, *x.shape[axis + 1 :]), dtype)


def _plan(
    x: Tensor, *, n: int, axis: int, real: str | None, inverse: bool, power: float, mirrored: bool
) -> Plan:
    axis, dtype = ow.normalize_axis(axis, x.ndim), np.result_type(x.dtype, np.complex64)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    transform, varies = Transform(n, bool(inverse), 1 / n**power), ow.is_dynamic(outer)
    return plan_for(Problem(ow.size_hint(outer), inner, transform, dtype, real, bool(mirrored), varies))


_dft.cpu(kernel.run)


@_dft.tables
def _(x: Tensor, **attrs: Any) -> list[np.ndarray]:
    plan = _plan(x, **attrs)
    return [plan.period, plan.items, plan.steps, plan.table]


@_dft.scratch
def _(x: Tensor, **attrs: Any) -> ow.Spec:
    plan = _plan(x, **attrs)
    return ow.Spec(plan.scratch, plan.table.dtype)


@_dft.cost
def _(x: Tensor, **attrs: Any) -> tuple[float, int]:
    plan = _plan(x, **attrs)
    return plan.cycles, plan.scratch[0]


@_dft.batch
def _(x: Tensor, *, axis: int, **attrs: Any) -> Tensor:
    return _dft(x, axis=ow.normalize_axis(axis, x.ndim - 1) + 1, **attrs)


@_dft.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, real: str | None, **attrs: Any) -> Tensor:
    return _dft(dy, real=_OTHER_SIDE[real], **attrs)  # the matrix is symmetric


@_dft.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    z, x = rng.normal(size=(14, 3)) + 1j * rng.normal(size=(14, 3)), rng.normal(size=(2, 30))
    attrs = {"inverse": False, "power": 0, "mirrored": False}
    yield Sample(z, n=14, axis=0, real=None, **attrs, expect=np.fft.fft(z, axis=0))
    yield Sample(x, n=30, axis=1, real="input", **attrs, expect=np.fft.rfft(x))


def dft(
    x: Tensor,
    n: Any,
    axis: int,
    real: str | None = None,
    *,
    inverse: bool = False,
    power: float = 0,
    mirrored: bool = False,
) -> Tensor:
    """The op, for any axis from 0, on `x` cut or padded to the length that it takes."""
    x, attrs = resized(x, n // 2 + 1 if real == "output" else n, axis), (inverse, power, mirrored)
    if real is None or axis == x.ndim - 1:
        return _dft(x, n, axis, real, *attrs)
    return ow.moveaxis(_dft(ow.moveaxis(x, axis, -1), n, -1, real, *attrs), -1, axis)


def resized(x: Tensor, n: Any, axis: int) -> Tensor:
    """`x` cut, or padded with zeros, to the length `n` along `axis`."""
    return x if x.shape[axis] == n else _resized(x, n=n, axis=axis)


@ow.index_map(name="resized")
def _resized(x: Any, *, n: Any, axis: int) -> Any:
    """`x` cut, or padded with zeros, to the length `n` along `axis`."""
    axis = ow.normalize_axis(axis, len(x.shape))
    return (*x.shape[:axis], n, *x.shape[axis + 1 :]), lambda *index: x[index].padded(0)


@_resized.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 3))
    yield Sample(x, n=5, axis=1, expect=np.pad(x, ((0, 0), (0, 2))))
