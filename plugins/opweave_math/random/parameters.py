"""The dtypes and ranges of distributions' parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.reductions import all


def refuse_shape(name: str, first: Any, size: Any) -> None:
    """Other libraries take the shape first, which here would pass for a parameter."""
    sizes = isinstance(first, Tensor) and first.dtype.kind == "i" and first.shape != ()
    if size is None and (isinstance(first, tuple) or (sizes and name in ("uniform", "normal"))):
        raise TypeError(f"random.{name}: as in NumPy, the parameters come first; give the shape as size=")


def float_dtype(name: str, dtype: Any, *parameters: Any) -> np.dtype:
    """The dtype of a draw: the one asked for, or else that of the parameters, or else float32."""
    given = [tensor.dtype for tensor in ow.as_tensors(parameters) if ow.dtypes.is_inexact(tensor.dtype)]
    if dtype is None:
        dtype = np.result_type(*given) if given else np.float32
    if not ow.dtypes.is_float(ow.as_dtype(dtype)):
        raise TypeError(f"random.{name}: dtype must be a float, not {np.dtype(dtype)}")
    if any(map(ow.dtypes.is_complex, given)):
        raise TypeError(f"random.{name}: the parameters must be real")
    return ow.as_dtype(dtype)


def as_floats(name: str, size: Any, dtype: Any, *parameters: Any) -> list[Tensor]:
    """The parameters in the dtype of the draw."""
    refuse_shape(name, parameters[0], size)
    dtype = float_dtype(name, dtype, *parameters)
    return [ow.as_tensor(value, dtype) for value in parameters]


def require(name: str, rule: str, holds: Callable[..., Any], *values: Any) -> None:
    """Raise at once if numbers or arrays break a rule. Tensors have no values yet."""
    if any(isinstance(leaf, Tensor | ow.Size) for leaf in ow.tree_flatten(values)[0]):
        return
    if not np.all(holds(*map(ow.as_array, values))):
        raise ValueError(f"random.{name}: {rule}, but got {' and '.join(map(str, values))}")


def require_not_negative(name: str, role: str, value: Any) -> None:
    require(name, f"{role} must not be negative", lambda x: ~(x < 0), value)


@ow.elementwise(name="random_guard", types=lambda stream, _, **_attrs: (stream, bool, stream))
def _guard(stream: Any, valid: Any, *, rule: str) -> Any:
    """`stream`, or a ValueError unless the parameters of a sampler of integers are `valid`."""
    if valid:
        return stream
    if rule == "probability":
        raise ValueError("a probability must be from 0 to 1")
    if rule == "trials":
        raise ValueError("random.binomial needs n >= 0 and p from 0 to 1")
    if rule == "rate":
        raise ValueError("random.poisson needs lam from 0 to 9.2e18")
    if rule == "chance":
        raise ValueError("random.geometric needs p above 0 and up to 1")
    if rule == "shares":
        raise ValueError("random.multinomial needs n >= 0 and pvals from 0 to 1 whose sum is not above 1")
    if rule == "weights":
        raise ValueError("random.choice needs a p that is not negative and sums to 1")
    raise ValueError("random.choice without replacement needs as many nonzero p as it draws")


def guarded(stream: Tensor, valid: Tensor, rule: str) -> Tensor:
    """Integers have no NaN, so invalid parameters raise. One check of them all keeps the draw vectorised."""
    return _guard(stream, all(valid), rule)


_guard.samples(lambda _: [ow.Sample(np.arange(2), np.array(True), rule="rate", expect=np.arange(2))])
