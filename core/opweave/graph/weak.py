"""Python numbers in a graph. They are weak: 64 bits wide until they meet a tensor, and then of its dtype."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from opweave.dtypes import is_integer
from opweave.graph.dynamic import Dynamic
from opweave.graph.sizes import Symbolic
from opweave.graph.tensor import Tensor
from opweave.registry import core_ops

WIDE: dict[type, np.dtype] = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}
SINGLE = {WIDE[float]: np.dtype("float32"), WIDE[complex]: np.dtype("complex64")}


class RangeCheck(NamedTuple):
    """`result` has wrapped around unless `value` is within the range of `dtype`."""

    result: Tensor
    value: Tensor
    dtype: np.dtype


# Set by a caller that makes these checks before each run, as `ow.jit` does.
range_checks: ContextVar[list[RangeCheck] | None] = ContextVar("range checks", default=None)

# Set while the body of a loop or a branch is traced, whose integers no caller can check beforehand.
in_region: ContextVar[bool] = ContextVar("in a region", default=False)

# The operators that can take integers beyond int64, on floats. To a negative power, Python's give a float.
_ESTIMATES: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "floor_divide": lambda a, b: core_ops.where(b == -1, a, 0.0),
    "multiply": lambda a, b: a * b,
    "pow": lambda a, b: core_ops.where(b < 0, np.inf, a**b),
    "bitwise_left_shift": lambda a, b: a * 2.0**b,
}


_MARGIN = 1 + 2.0**-48  # -2**63 - 1 rounds to a float that is within int64


def _as_in_python(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """An operator and its reflection. Among numbers, True counts as 1 and integers do not wrap."""

    def apply(a: Any, b: Any) -> Tensor:
        op = getattr(core_ops, name)
        if not (is_number(a) and is_number(b)):
            return op(a, b)
        result = op(_counted(a), _counted(b))
        return _watched(result, lambda: _ESTIMATES[name](a * 1.0, b)) if name in _ESTIMATES else result

    return apply, lambda a, b: apply(b, a)


def _watched(result: Any, estimate: Callable[[], Any]) -> Tensor:
    checks = range_checks.get()
    if checks is not None and result.dtype.kind == "i" and is_number(result):
        checks.append(RangeCheck(result.wide, (estimate() * _MARGIN).wide, result.dtype))
    return result


def _counted(number: Any) -> Any:
    if isinstance(number, Weak) and number.dtype == bool:
        return Weak(core_ops.astype(number.wide, np.int64))
    return number


class Weak(Tensor):
    """A tensor whose floats all come from Python numbers. `wide` computes it in 64 bits.

    It is `pure` if it comes from numbers alone, and then takes the dtype of the tensors that it meets.
    Otherwise integer tensors or conditions have a part in it, as in `where(x > 0, 0.1, 0.2)`. Then it is
    its `body`, in float32, and `wide` takes its place only beside float64.

    Ops read `wide` or `body`, never this tensor, so a graph in a file or a plan knows nothing of weakness.
    """

    __slots__ = ("pure", "wide")
    body: Tensor

    def __init__(self, wide: Tensor, body: Tensor | None = None, *, pure: bool = True) -> None:
        body = wide if body is None else body
        super().__init__(core_ops.identity, (body,), {}, body.spec, body=body)
        self.wide, self.pure = wide, pure

    def to(self, dtype: np.dtype) -> Tensor:
        """An ordinary tensor of `dtype`, rounded once."""
        source = self._source_for(dtype)
        if in_region.get() and source.dtype.kind == "i" and is_integer(dtype) and dtype != source.dtype:
            return core_ops.narrowed(source, dtype.name)
        result = core_ops.astype(source, dtype)
        checks = range_checks.get()
        if checks is not None and source.dtype.kind == "i" and is_integer(dtype) and result is not source:
            checks.append(RangeCheck(result, source, dtype))
        return result

    def named(self, name: str) -> Tensor:
        body = None if self.pure else self.body.named(name)
        named = Weak(self.wide.named(name), body, pure=self.pure)
        named.label = name
        return named

    def astype(self, dtype: Any, **options: Any) -> Tensor:
        return core_ops.astype(self._source_for(np.dtype(dtype)), dtype, **options)

    def _source_for(self, dtype: np.dtype) -> Tensor:
        return self.wide if self.pure or dtype in SINGLE else self.body

    __add__, __radd__ = _as_in_python("add")
    __sub__, __rsub__ = _as_in_python("subtract")
    __mul__, __rmul__ = _as_in_python("multiply")
    __floordiv__, __rfloordiv__ = _as_in_python("floor_divide")
    __mod__, __rmod__ = _as_in_python("remainder")
    __pow__, __rpow__ = _as_in_python("pow")
    __lshift__, __rlshift__ = _as_in_python("bitwise_left_shift")

    def __neg__(self) -> Tensor:
        return _watched(core_ops.negative(_counted(self)), lambda: self * 1.0)

    def __abs__(self) -> Tensor:
        return _watched(core_ops.abs(self), lambda: self * 1.0)


Weak.__name__ = "Tensor"  # in messages, Python's own among them


class WeakArray(np.ndarray):
    """An array that a transformed function computed from Python numbers alone. Passed back, it is weak."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)  # it may have met another array


class WideArray(np.ndarray):
    """The value of a weak tensor that is not pure, in 64 bits, on its way into a jitted function."""


def is_number(value: Any) -> bool:
    """Whether `value` is a Python number, or is computed from such alone."""
    if isinstance(value, Weak):
        return value.pure
    if type(value) is WeakArray:
        return value.dtype in WIDE.values()
    return type(value) in WIDE or isinstance(value, Symbolic | Dynamic)


def weakened(wide: Tensor) -> Tensor:
    """`wide` as a number, if it has the dtype of one."""
    return Weak(wide) if wide.dtype in WIDE.values() else wide


def strong(tensor: Tensor) -> Tensor:
    """An ordinary tensor of the same dtype."""
    return tensor.body if isinstance(tensor, Weak) else tensor
