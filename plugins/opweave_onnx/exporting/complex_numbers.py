"""ONNX has no complex arithmetic, so a complex tensor between real ones is exported as its two parts.

Parts are found one op at a time, from `ow.real` and `ow.imag` of that op's inputs.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.rules import Native, native

Parts: TypeAlias = tuple[Tensor, Tensor]
_LINEAR = (
    "Add Concat CumSum Expand Gather Neg Pad ReduceSum Reshape ScatterElements Slice Sub Transpose Where"
)
_BILINEAR = "Conv Einsum MatMul Mul"
_LARGEST_POWER = 64


def is_complex(x: Tensor) -> bool:
    return x.specs is None and ow.dtypes.is_complex(x.dtype)


def _parts(z: Tensor) -> Parts:
    return (ow.real(z), ow.imag(z)) if is_complex(z) else (z, ow.zeros_like(z))


def _in_parts_dtype(y: Tensor, parts: Parts) -> Parts:
    dtype = ow.dtypes.real_part(y.dtype)
    return ow.astype(parts[0], dtype), ow.astype(parts[1], dtype)


def _quotient(x: Tensor, y: Tensor) -> Parts:
    """The divisor is scaled first, so that its square stays in range."""
    (a, b), (c, d) = _parts(x), _parts(y)
    scale = ow.maximum(abs(c), abs(d))
    c, d = c / scale, d / scale
    size = c * c + d * d
    return (a * c + b * d) / size / scale, (b * c - a * d) / size / scale


def _sign(z: Tensor) -> Parts:
    (a, b), size = _parts(z), ow.where(z == 0, 1, abs(z))
    return a / size, b / size


def _exp(z: Tensor) -> Parts:
    a, b = _parts(z)
    return ow.exp(a) * ow.cos(b), ow.where(b == 0, b, ow.exp(a) * ow.sin(b))


def _power(z: Tensor, exponent: Tensor) -> Parts | None:
    n = exponent.fixed_value()
    if n is None or n.shape or complex(n) not in range(_LARGEST_POWER):
        return None
    result = z if n else ow.ones_like(z)
    for _ in range(int(n.real) - 1):
        result = result * z
    return _parts(result)


def _dft(
    x: Tensor, *, n: Any, axis: int, real: str | None, inverse: bool, power: float, mirrored: bool
) -> Parts:
    """The inverse transform is ONNX's forward one with the parts swapped, before and after."""
    axis, dtype = ow.normalize_axis(axis, x.ndim), ow.dtypes.real_part(x.dtype)
    (a, b), k = _parts(x), ow.positions(n // 2 + 1)

    def weighted(a: Tensor, b: Tensor) -> Parts:
        own_mirror, weight = 2 * k % n == 0, 2 if mirrored else 1
        return ow.where(own_mirror, a, weight * a), ow.where(own_mirror, 0, weight * b)

    if real == "output":
        a, b = (ow.pad(part, [*[(0, 0)] * axis, (0, n - k.size)]) for part in weighted(a, b))
    signal = a[None, ..., None] if real == "input" else ow.stack([b, a] if inverse else [a, b], -1)[None]
    shape = [n // 2 + 1 if real == "input" and at == axis else size for at, size in enumerate(a.shape)]
    found = native(
        "DFT", ow.Spec((1, *shape, 2), dtype), signal, axis=axis + 1, onesided=int(real == "input")
    )
    if power:
        found = found * ow.astype(ow.constant(n, np.float64) ** -power, dtype)
    a, b = found[0, ..., 0], found[0, ..., 1]
    if real == "input":
        return weighted(a, -b if inverse else b)
    return (b, a) if inverse else (a, b)


def _magnitude(z: Tensor) -> Tensor:
    return ow.hypot(*_parts(z))


def _classified(name: str, z: Tensor) -> Tensor:
    a, b = map(getattr(ow, name), _parts(z))
    return a & b if name == "isfinite" else a | b


def _conjugate(z: Tensor) -> Any:
    return ow.real(z), -ow.imag(z)


def _equal(x: Tensor, y: Tensor) -> Tensor:
    return (ow.real(x) == ow.real(y)) & (ow.imag(x) == ow.imag(y))


def _as_real(z: Tensor, dtype: Any) -> Tensor:
    return z != 0 if dtype == "bool" else ow.astype(ow.real(z), dtype)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "astype": lambda x, **_: _parts(x),
    "conj": _conjugate,
    "dft": _dft,
    "divide": _quotient,
    "exp": _exp,
    "positive": _parts,
    "pow": _power,
    "sign": _sign,
    "square": lambda z: _parts(z * z),
}
_TO_REAL: dict[str, Callable[..., Tensor]] = {
    "abs": _magnitude,
    "dft": lambda z, **attrs: _dft(z, **attrs)[0],
    "equal": _equal,
    "not_equal": lambda x, y: ~(x == y),
    **{name: functools.partial(_classified, name) for name in ("isnan", "isinf", "isfinite")},
    "astype": _as_real,
}


def _plain_attrs(y: Tensor) -> dict[str, Any]:
    return {name: value for name, value in y.attrs.items() if not name.startswith("#")}


def has_simpler_form(z: Tensor) -> bool:
    """Say whether the other rules hold for a complex tensor. Their formulas are for real numbers."""
    if z.op.kind == "elementwise":
        return z.op.name in ("add", "subtract", "multiply", "negative", "where")
    return z.op.kind not in ("onnx", "input", "variable", "parameter")


def parts_by_rule(y: Tensor) -> Parts | None:
    """Return the parts of the complex result of a built-in op or of ONNX's, or None if it has no rule."""
    if y.op.kind == "constant":
        return ow.constant(y.attrs["value"].real), ow.constant(y.attrs["value"].imag)
    if isinstance(y.op, Native):
        return _native_parts(y)
    found = _BY_NAME[y.op.name](*y.inputs, **_plain_attrs(y)) if y.op.name in _BY_NAME else None
    return found and _in_parts_dtype(y, found)


def _native_parts(y: Tensor) -> Parts | None:
    like = ow.Spec(y.shape, ow.dtypes.real_part(y.dtype))

    def on(*inputs: Tensor) -> Tensor:
        return native(y.op.name, like, *inputs, **y.attrs)

    if y.op.name in _LINEAR.split() and y.attrs.get("reduction", "add") in ("add", "none"):
        real, imaginary = zip(*(_parts(x) if is_complex(x) else (x, x) for x in y.inputs), strict=True)
        return on(*real), on(*imaginary)
    if y.op.name in _BILINEAR.split() and len(y.inputs) == 2:
        (a, b), (c, d) = map(_parts, y.inputs)
        return on(a, c) - on(b, d), on(a, d) + on(b, c)
    return None


def from_parts(y: Tensor) -> Tensor | None:
    """Return the real result of a built-in op on complex tensors, or None if it is not one or has no rule."""
    if y.op.name not in _TO_REAL or is_complex(y) or not any(map(is_complex, y.inputs)):
        return None
    return _TO_REAL[y.op.name](*y.inputs, **_plain_attrs(y))
