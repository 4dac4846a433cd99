"""The dtypes that special functions take, and those that they compute in."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

TOLERANCE, _SINGLE_TOLERANCE = 2.0**-54, 2.0**-31  # the size of a sum's last term, relative to the sum


def real(*dtypes: np.dtype, **_attrs: Any) -> Sequence[np.dtype]:
    """The type rule of every op here: NumPy's promotion, with integers as float64, as in SciPy."""
    common = np.result_type(*dtypes)
    if ow.dtypes.is_complex(common):
        raise TypeError(f"takes real numbers, not {common}")
    return [common if ow.dtypes.is_float(common) else np.dtype(np.float64)] * (len(dtypes) + 1)


def as_float(x: Any) -> Any:
    """`x` in the dtype that `real` gives. A Python number stays weak."""
    if type(x) in (int, float):
        return float(x)
    x = x if isinstance(x, Tensor) else ow.as_tensor(x)
    return x if ow.dtypes.is_float(x.dtype) else ow.astype(x, real(x.dtype)[0])


def refuse_exact(name: str, exact: bool) -> None:
    if exact:
        raise ValueError(
            f"{name}: exact=True needs integers of any size, which no tensor holds: use math.{name}"
        )


def by_precision(single: Callable[[Any], Any], double: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A helper for scalar functions that is `single` in float32, and `double` otherwise."""
    ow.scalar_body(double, dtypes=("float32",))(single)
    return double


def polynomial(single: tuple[float, ...], double: tuple[float, ...]) -> Callable[[Any], Any]:
    return by_precision(lambda x: ow.polynomial(x, single), lambda x: ow.polynomial(x, double))


def in_double(function: Callable[..., Any], lowered: Callable[..., Tensor] | None = None) -> Any:
    """Declare an elementwise op that computes in float64, whatever its dtype; by `lowered`, if there is one.

    If it has the attribute `tolerance`, that is relaxed for narrower dtypes.
    """
    op = ow.elementwise(types=real)(function)

    @op.lowering
    def _(*inputs: Tensor, **attrs: Any) -> Tensor | None:
        dtype = inputs[0].dtype
        if dtype == np.float64:
            return lowered(*inputs, **attrs) if lowered else None
        if "tolerance" in attrs:
            attrs["tolerance"] = max(attrs["tolerance"], _SINGLE_TOLERANCE)
        return ow.astype(op(*(ow.astype(x, np.float64) for x in inputs), **attrs), dtype)

    return op


def weight_first(weight: Callable[..., Any], rest: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
    """`in_double` for a function that is `rest(*args, weight(*args))`, where only `rest` loops.

    As an op of its own, the weight vectorises.
    """
    first, second = ow.elementwise(weight), ow.elementwise(rest)
    return lambda function: in_double(
        function, lambda *xs, **attrs: second(*xs, first(*xs), **attrs, **fixed)
    )


def from_scipy(name: str) -> Any:
    """SciPy's C function on doubles. Its last argument is Cython's `skip_dispatch`, for which 0 will do."""
    return ow.cython_function("scipy.special.cython_special", name)
