"""Ops that raise when values are not as they should be."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor

_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def within_kind(updates: Tensor, x: Tensor) -> Tensor:
    """`updates`, unless the dtype of `x` would drop their fractions or imaginary parts."""
    if _KINDS[ow.dtypes.kind(updates.dtype)] > _KINDS[ow.dtypes.kind(x.dtype)] and updates.shape != (
        0,
    ):  # [] is float32
        raise TypeError(f"{updates.dtype} updates cannot go into {x.dtype}: convert them first")
    return updates


@ow.elementwise(types=lambda _holds, **_: (bool, bool))
def require(holds: Any, *, message: str, runtime: bool = False) -> Any:
    """True, or a ValueError with `message` if `holds` is false. With `runtime` it is a RuntimeError."""
    if not holds:
        if runtime:
            raise RuntimeError(message)
        raise ValueError(message)
    return holds


@require.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array(True), message="never shown", expect=np.array(True))


def required(x: Tensor, condition: Tensor, message: str, *, runtime: bool = False) -> Tensor:
    """`x`, whose computation raises a ValueError with `message` unless all of `condition` holds.

    With `runtime` the error is a RuntimeError.
    """
    x, holds = ow.as_tensor(x), require(ow.all(condition), message, runtime)
    # A constant in the other branch might equal `x`, and then the compiler would drop the check.
    return ow.where(ow.routing(holds), x, ow.astype(holds, x.dtype))


@ow.op
def require_finite(has_nan: Tensor, has_inf: Tensor, *, message: str) -> ow.Spec:
    """True, or a FloatingPointError with `message` if either scalar is true."""
    return ow.Spec((), bool)


@require_finite.host
def _(has_nan: np.ndarray, has_inf: np.ndarray, *, message: str) -> bool:
    if found := [word for word, has in (("Inf", has_inf), ("NaN", has_nan)) if has]:
        raise FloatingPointError(f"check_numerics: {message}: the tensor has {' and '.join(found)} values")
    return True


@require_finite.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array(False), np.array(False), message="never shown", expect=np.array(True))


@ow.composite(any_rank=True)
def check_numerics(x: Tensor, *, message: str = "not finite") -> Tensor:
    """`x`, or a FloatingPointError with `message` if it holds a NaN or an infinity. Checks gradients too."""
    if not ow.dtypes.is_inexact(x.dtype):
        return x
    # Reduced first, so that all of x is checked even if only a part of the result is read.
    return ow.where(require_finite(ow.any(ow.isnan(x)), ow.any(ow.isinf(x)), message), x, 0)


@check_numerics.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, message: Any) -> Tensor:
    return check_numerics(dy, f"gradient of {message}")


@check_numerics.tangent
def _(tangents: tuple[Tensor], _y: Tensor, _x: Tensor, *, message: Any) -> Tensor:
    return check_numerics(tangents[0], f"tangent of {message}")


@check_numerics.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, message="x", expect=x)
