"""Rules for elementwise ops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.arithmetic import SAME_MEANING
from opweave_onnx.dtypes import code_of
from opweave_onnx.exporting.rules import native, rule

_NAMES = {op.name: name for name, op in SAME_MEANING.items() if name not in ("Expm1", "Log1p")}
_NAMES |= {"divide": "Div", "maximum": "Max", "minimum": "Min", "pow": "Pow", "isinf": "IsInf"}
_NAMES |= {"relu": "Relu", "leaky_relu": "LeakyRelu", "elu": "Elu", "sigmoid": "Sigmoid"}
_NAMES |= {"log": "Log", "tanh": "Tanh", "softplus": "Softplus", "softsign": "Softsign"}
_ON_BOOLS = {"add": "Or", "maximum": "Or", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
_ON_BOOLS |= {"multiply": "And", "minimum": "And", "bitwise_and": "And"}
_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715  # of GELU's tanh form


@rule(*_NAMES)
def _(y: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    name, kind = y.op.name, inputs[-1].dtype.kind
    if name.startswith("logical_"):
        inputs = tuple(ow.astype(x, bool) for x in inputs)
    elif name == "where" and kind == "b":
        return (inputs[0] & inputs[1]) | (~inputs[0] & inputs[2])
    elif kind == "b" and name in _ON_BOOLS:
        return native(_ON_BOOLS[name], y, *inputs)
    elif kind != "f" and name in ("floor", "ceil"):
        return inputs[0]
    elif kind != "f" and name in ("isnan", "isinf"):
        return ow.zeros(y.shape, bool)
    return native(_NAMES[name], y, *inputs, **{key: float(value) for key, value in attrs.items()})


@rule("astype")
def _(y: Tensor, x: Tensor, **_attrs: Any) -> Tensor:
    return native("Cast", y, x, to=code_of(y.dtype))


@rule("remainder")
def _(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if y.dtype.kind != "f":
        return native("Mod", y, a, b)
    rest = native("Mod", y, a, b, fmod=1)
    return ow.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@rule("floor_divide")
def _(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    quotient = native("Div", y, a - a % b, b)
    return ow.rint(quotient) if y.dtype.kind == "f" else quotient


@rule("truncated_divide")
def _(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return native("Div", y, a, b)


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    u = 1 + x
    return ow.where(u == 1, x, ow.where(u == math.inf, u, ow.log(u) * (x / (u - 1))))


def _expm1(x: Tensor) -> Tensor:
    return ow.where(abs(x) < 1, ow.tanh(x / 2) * (ow.exp(x) + 1), ow.exp(x) - 1)


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return ow.where(x == y, x + math.log(2), ow.maximum(x, y) + ow.nn.softplus(-abs(x - y)))


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.dtype.kind == "f" else x < 0


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = ow.atan(ow.where(y == 0, 0, abs(y / x)))
    return ow.copysign(ow.where(_signbit(x), math.pi - angle, angle), y)


def _sigmoid_slope(x: Tensor) -> Tensor:
    small = ow.exp(-abs(x))
    return small / ow.square(1 + small)


def _normal_below(x: Tensor) -> Tensor:
    return 0.5 * (1 + ow.erf(x * math.sqrt(0.5)))


def _gelu_tanh_slope(x: Tensor) -> Tensor:
    inner = x * (_LINEAR + _CUBIC * x * x)
    return ow.nn.sigmoid(inner) + _sigmoid_slope(inner) * x * (_LINEAR + 3 * _CUBIC * x * x)


def _weighted(weight: Tensor, value: Tensor) -> Tensor:
    return ow.where((weight == 0) & (value == value), 0, weight * value)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "atan2": _atan2,
    "copysign": lambda x, y: abs(x) * ow.astype(ow.where(_signbit(y), -1.0, 1.0), x.dtype),
    "elu_slope": lambda x, alpha: ow.where(x > 0, 1, alpha * ow.exp(x)),
    "erfc": lambda x: 1 - ow.erf(x),
    "exp2": lambda x: 2**x,
    "expm1": _expm1,
    "gelu_exact": lambda x: x * _normal_below(x),
    "gelu_exact_slope": lambda x: _normal_below(x) + x * ow.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda x: x * ow.nn.sigmoid(x * (_LINEAR + _CUBIC * x * x)),
    "gelu_tanh_slope": _gelu_tanh_slope,
    "hypot": lambda x, y: ow.astype(
        ow.sqrt(sum(ow.square(ow.astype(v, np.float64)) for v in (x, y))), x.dtype
    ),
    "isfinite": lambda x: ~(ow.isnan(x) | ow.isinf(x)),
    "leaky_relu_gradient": lambda dy, x, alpha: ow.where(x > 0, dy, alpha * dy),
    "log10": lambda x: ow.log(x) / math.log(10),
    "log1p": _log1p,
    "log2": lambda x: ow.log(x) / math.log(2),
    "logaddexp": _logaddexp,
    "logistic_error": lambda logit, label: ow.nn.sigmoid(logit) - label,
    "logistic_loss": lambda logit, label: (
        _weighted(ow.where(logit > 0, 1 - label, label), abs(logit)) + ow.nn.softplus(-abs(logit))
    ),
    "not_equal": lambda x, y: ~(x == y),
    "positive": lambda x: x,
    "relu6": lambda x: ow.clip(x, 0, 6),
    "relu_gradient": lambda dy, x: ow.where(x > 0, dy, 0),
    "rsqrt": lambda x: ow.reciprocal(ow.sqrt(x)),
    "sigmoid_slope": _sigmoid_slope,
    "signbit": _signbit,
    "silu": lambda x: x * ow.nn.sigmoid(x),
    "silu_slope": lambda x: ow.nn.sigmoid(x) + x * _sigmoid_slope(x),
    "square": lambda x: x * x,
    "trunc": lambda x: ow.where(x < 0, ow.ceil(x), ow.floor(x)),
    "weighted": _weighted,
    **dict.fromkeys(("real", "conj"), lambda x: x),
}


@rule(*_FORMULAS)
def _(y: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor | None:
    return None if inputs[0].dtype.kind == "c" else _FORMULAS[y.op.name](*inputs, **attrs)
