"""From one dtype to another, and the parts of a complex number."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.dtypes import COMPLEX
from opweave_math.samples import ANY, PLANE, sample_like


@ow.elementwise(name="astype", types=lambda _, dtype: (dtype, dtype), casts=True)
def _astype(x: Any, *, dtype: str) -> Any:
    """`x` in another dtype, converted as NumPy does."""
    return x


@_astype.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, dtype: str) -> Tensor:
    return dy  # the core casts every gradient to its tensor's dtype


def astype(x: Any, dtype: Any, *, copy: bool = True, device: str | None = None) -> Tensor:
    """`x` in another dtype, converted as NumPy does. No tensor changes, so `copy` makes no difference."""
    if device is not None:
        return astype(x, dtype).to_device(device)
    wanted = ow.as_dtype(dtype)
    if not isinstance(x, Tensor):
        return ow.constant(x, wanted)
    # `as_tensor` ends the weakness of a number that has the dtype already.
    return ow.as_tensor(x, wanted) if x.dtype == wanted else _astype(x, wanted.name)


@ow.elementwise(types=lambda _x, **_: (np.int64, np.int64))
def within_limits(x: Any, *, low: int = 0, high: int = 0) -> Any:
    """An integer, or an OverflowError if it is not from `low` to `high`."""
    if x < low or x > high:
        raise OverflowError(
            "a fed integer, or a Python one in a loop or a branch, does not fit its new dtype"
        )
    return x


def narrowed(x: Tensor, dtype: str) -> Tensor:
    """An int64 that stands for a Python integer in another integer dtype, which it must fit."""
    limits = np.iinfo(dtype)
    return astype(within_limits(x, limits.min, min(limits.max, 2**63 - 1)), dtype)


@ow.elementwise(types=lambda dtype: (dtype, ow.dtypes.real_part(dtype)))
def real(x: Any) -> Any:
    """The real part."""
    return x


@ow.scalar_body(real.function, dtypes=COMPLEX)
def _(x: Any) -> Any:
    return x.real


@real.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return dy


@ow.elementwise(types=lambda dtype: (dtype, ow.dtypes.real_part(dtype)))
def imag(x: Any) -> Any:
    """The imaginary part, which is 0 for a real number."""
    return 0


@ow.scalar_body(imag.function, dtypes=COMPLEX)
def _(x: Any) -> Any:
    return x.imag


@imag.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Any:
    return dy * -1j if ow.dtypes.is_complex(x.dtype) else None


@ow.elementwise(types=np.conjugate)
def conj(x: Any) -> Any:
    """The complex conjugate."""
    return x.conjugate()


@conj.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return conj(dy)


def _complex_types(*dtypes: np.dtype) -> list[np.dtype]:
    part = np.result_type(*dtypes, np.float32)
    if ow.dtypes.is_complex(part):
        raise TypeError(f"the parts must be real, not {part}")
    return [part, part, np.result_type(part, np.complex64)]


@ow.elementwise(types=_complex_types)
def complex_from_parts(real: Any, imaginary: Any) -> Any:
    """`real + 1j * imaginary`, without the NaN that an infinite part would give that product."""
    return complex(real, imaginary)


@complex_from_parts.gradient
def _(dy: Tensor, _y: Tensor, _real: Tensor, _imaginary: Tensor) -> Any:
    return real(dy), -imag(dy)


sample_like(_astype, lambda x, dtype: x.astype(dtype), ANY, dtype="int32")
within_limits.samples(lambda _: [ow.Sample(np.arange(3), low=0, high=2, expect=np.arange(3))])
sample_like(real, np.real, PLANE)
sample_like(imag, np.imag, PLANE)
sample_like(conj, np.conj, PLANE)
sample_like(complex_from_parts, lambda a, b: a + 1j * b, ANY, ANY)
