"""Float functions in terms of simpler ones, with their digits kept in the tails and at the limits.

They stay in the dtype of their input, since many runtimes have no float64.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.rules import native, rule, rule_name, select, widened

_LINEAR, _CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715  # of GELU's tanh form
# (1 + 2x) exp(x²) erfc(x) in u = (x - 4) / (x + 4), for x until erfc underflows (mpmath.chebyfit)
_ERFC = {
    "float32": (
        0.004651186718, -0.01760389948, 0.03683210895, -0.06582871925, 0.09389889014, -0.1011066627,
        0.06807747551, 0.01538317163, -0.1396205868, 1.232995084,
    ),
    "float64": (
        -8.85115922344989e-09, -9.297814102078907e-09, 1.0181275012136232e-07, 5.845493461944841e-08,
        -8.189831956867985e-07, 3.103102566197293e-07, 5.707145040289054e-06, -1.1232269801279568e-05,
        -2.4398824898573882e-05, 0.00015062572040252812, -0.00019925661348791846, -0.000757774311953688,
        0.0050319699333652435, -0.016197733896081708, 0.03716751554495891, -0.06633036582719405,
        0.09373283499780011, -0.10103906603558883, 0.06809705425470826, 0.015379652102606335,
        -0.1396211168405626, 1.2329951186255526,
    ),
}  # fmt: skip


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Return the logarithm, taking out the nearest power of the base so that it gives a whole number."""
    most = math.floor(-math.log(np.finfo(x.dtype).tiny, base))
    whole = ow.clip(ow.rint(ow.log(x) / math.log(base)), -most, most)
    return whole + ow.log(x / base**whole) / math.log(base)


def _log1p(x: Tensor) -> Tensor:
    """Return log(1 + x), with a quotient that undoes the rounding of 1 + x."""
    u = 1 + x
    return select(abs(u - 1) > 0, select(u == math.inf, u, ow.log(u) * (x / (u - 1))), x)


def _expm1(x: Tensor) -> Tensor:
    """Return exp(x) - 1, with a quotient that undoes the rounding of exp(x)."""
    u = ow.exp(x)
    return select(abs(u - 1) > 0, select(abs(x) < 1, (u - 1) * (x / ow.log(u)), u - 1), x)


def _softplus(x: Tensor) -> Tensor:
    return ow.maximum(x, 0) + ow.log1p(ow.exp(-abs(x)))


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return ow.maximum(x, y) + ow.log1p(ow.exp(-select(x == y, 0, abs(x - y))))


def _erfc_of_size(size: Tensor, gaussian: Tensor) -> Tensor:
    """Return erfc(size), where `gaussian` is exp(-size²)."""
    u = 1 - 8 / (size + 4)
    return ow.polynomial(u, _ERFC[size.dtype.name]) / (1 + 2 * size) * gaussian


def _erfc(x: Tensor) -> Tensor:
    size = ow.minimum(abs(x), 30)
    head = ow.floor(size * 64) / 64  # whose square is exact
    tail = _erfc_of_size(size, ow.exp(-head * head) * ow.exp((head - size) * (head + size)))
    return select(x == 0, 1 - 2 / math.sqrt(math.pi) * x, select(x < 0, 2 - tail, tail))


def _normal_below(x: Tensor) -> Tensor:
    """Return the normal CDF Φ(x) through erfc, since with erf the left tail would cancel."""
    tail = 0.5 * _erfc_of_size(abs(x) * math.sqrt(0.5), ow.exp(-0.5 * x * x))
    return select(x > 0, 1 - tail, tail)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    """Return sqrt(x² + y²), scaled by a power of 2 where a square would leave the range."""
    larger, half = ow.maximum(abs(x), abs(y)), np.finfo(x.dtype).maxexp // 2
    up, down = (ow.constant(2.0 ** (sign * (half + 32)), x.dtype) for sign in (1, -1))
    scale = select(larger > 2.0 ** (half - 4), down, select(larger < 2.0 ** (32 - half), up, 1))
    return select(ow.isinf(x) | ow.isinf(y), math.inf, ow.sqrt((x * scale) ** 2 + (y * scale) ** 2) / scale)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    ratio = select((y == 0) & (x == 0), 0, select(ow.isinf(x) & ow.isinf(y), 1, abs(y / x)))
    return ow.copysign(select(ow.signbit(x), math.pi - ow.atan(ratio), ow.atan(ratio)), y)


def _fmod(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the remainder with the sign of `x`, and whether that differs from the sign of `y`."""
    rest = native("Mod", x + y, x, y, fmod=1)
    return rest, (rest != 0) & ((rest < 0) ^ (y < 0))


def float_remainder(x: Tensor, y: Tensor) -> Tensor:
    rest, differs = _fmod(x, y)
    return ow.copysign(select(differs, rest + y, rest), y)


def float_floor_divide(x: Tensor, y: Tensor) -> Tensor:
    rest, differs = _fmod(x, y)
    near = (x - rest) / y - ow.astype(differs, x.dtype)
    whole = ow.floor(near) + ow.astype(near - ow.floor(near) > 0.5, x.dtype)
    return ow.copysign(select(y == 0, x / y, whole), x / y)


def _sigmoid(x: Tensor) -> Tensor:
    """Return the sigmoid through exp, since a runtime's Sigmoid may be 0 from x = -18 down."""
    small = ow.exp(select(x > 0, -x, x))  # abs would have no slope at 0, should the export be trained
    return select(x > 0, 1, small) / (1 + small)


def _sigmoid_slope(x: Tensor) -> Tensor:
    small = ow.exp(-abs(x))
    return small / ow.square(1 + small)


def _gated(gate: Tensor, x: Tensor) -> Tensor:
    """Return gate * x, where a gate of 0 wins against an infinite x."""
    return select(gate == 0, 0, gate * x)


def _gelu_tanh_slope(x: Tensor) -> Tensor:
    inner = x * (_LINEAR + _CUBIC * x * x)
    return _sigmoid(inner) + _gated(_sigmoid_slope(inner), x * (_LINEAR + 3 * _CUBIC * x * x))


def _logistic_error(logit: Tensor, label: Tensor) -> Tensor:
    tail = _sigmoid(-abs(logit))
    return select(logit > 0, 1 - label - tail, tail - label)


def _weighted(weight: Tensor, value: Tensor) -> Tensor:
    return select((weight == 0) & (value == value), 0, weight * value)


def _exp_square(x: Tensor, factor: float) -> Tensor:
    """Return exp(factor * x²) for a power of 2, without the rounding of the square."""
    size = ow.minimum(abs(x), 60)
    head = ow.floor(size * 64) / 64
    return ow.exp(factor * head * head) * ow.exp(factor * (size - head) * (size + head))


def _ndtr(x: Tensor) -> Tensor:
    tail = 0.5 * _erfc_of_size(abs(x) * math.sqrt(0.5), _exp_square(x, -0.5))
    return select(x > 0, 1 - tail, tail)


def _logit(x: Tensor) -> Tensor:
    return select(abs(x - 0.5) < 0.25, ow.log1p((x + x - 1) / (1 - x)), ow.log(x) - ow.log1p(-x))


def _log_quotient(x: Tensor, y: Tensor) -> Tensor:
    excess = abs(x - y) / ow.minimum(x, y)
    size = select(excess < math.inf, ow.log1p(excess), abs(ow.log(x) - ow.log(y)))
    return select((x < 0) | (y < 0), math.nan, select(x < y, -size, size))


def _rel_entr(x: Tensor, y: Tensor) -> Tensor:
    found = select(ow.minimum(x, y) <= 0, math.inf, x * _log_quotient(x, y))
    return select((x == 0) & (y >= 0), 0, found)


def _cbrt(x: Tensor) -> Tensor:
    guess = abs(x) ** (1 / 3)
    root = guess - (guess - abs(x) / (guess * guess)) / 3
    return select((x != 0) & ow.isfinite(x), ow.copysign(root, x), x)


def _formulas() -> dict[str, Callable[..., Tensor]]:
    return {
        "atan2": _atan2,
        "copysign": lambda x, y: abs(x) * select(ow.signbit(y), ow.constant(-1, x.dtype), 1),
        "elu": lambda x, alpha: select(x > 0, x, alpha * ow.expm1(x)),
        "elu_slope": lambda x, alpha: select(x > 0, 1, alpha * ow.exp(x)),
        "erfc": _erfc,
        "exp2": lambda x: 2**x,
        "expm1": _expm1,
        "gelu_exact": lambda x: _gated(_normal_below(x), x),
        "gelu_exact_slope": lambda x: (
            _normal_below(x) + _gated(ow.exp(-0.5 * x * x) / math.sqrt(2 * math.pi), x)
        ),
        "gelu_tanh": lambda x: _gated(_sigmoid(x * (_LINEAR + _CUBIC * x * x)), x),
        "gelu_tanh_slope": _gelu_tanh_slope,
        "hypot": _hypot,
        "leaky_relu": lambda x, alpha: select(x > 0, x, alpha * x),
        "leaky_relu_gradient": lambda dy, x, alpha: ow.where(x > 0, dy, alpha * dy),
        "log10": lambda x: _logarithm(x, 10),
        "log1p": _log1p,
        "log2": lambda x: _logarithm(x, 2),
        "logaddexp": _logaddexp,
        "logistic_error": _logistic_error,
        "logistic_loss": lambda logit, label: (
            _weighted(select(logit > 0, 1 - label, label), abs(logit)) + _softplus(-abs(logit))
        ),
        "relu_gradient": lambda dy, x: ow.where(x > 0, dy, 0),
        "rsqrt": lambda x: ow.reciprocal(ow.sqrt(x)),
        "sigmoid": _sigmoid,
        "sigmoid_slope": _sigmoid_slope,
        "signbit": lambda x: (x < 0) | (1 / x < 0),
        "silu": lambda x: _gated(_sigmoid(x), x),
        "silu_slope": lambda x: _sigmoid(x) + _gated(_sigmoid_slope(x), x),
        "softplus": _softplus,
        "softsign": lambda x: select(ow.isinf(x), ow.sign(x), x / (1 + abs(x))),
        "weighted": _weighted,
        "routines.cbrt": _cbrt,
        "routines.heaviside": lambda x, y: select(x == 0, y, select(x < 0, 0, select(x > 0, 1, x))),
        "routines.logaddexp2": lambda x, y: (
            ow.maximum(x, y) + ow.log1p(2 ** -select(x == y, 0, abs(x - y))) / math.log(2)
        ),
        "special.entr": lambda x: select(x < 0, -math.inf, select(x == 0, 0, -x * ow.log(x))),
        "special.log_quotient": _log_quotient,
        "special.logit": _logit,
        "special.ndtr": _ndtr,
        "special.normal_density": lambda x: _exp_square(x, -0.5) / math.sqrt(2 * math.pi),
        "special.rel_entr": _rel_entr,
        "special.xlog1py": lambda x, y: select((x == 0) & (y == y), 0, x * ow.log1p(y)),
        "special.xlogy": lambda x, y: select((x == 0) & (y == y), 0, x * ow.log(y)),
    }


@rule(*_formulas())
def _(y: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor | None:
    if ow.dtypes.is_complex(inputs[0].dtype):
        return None
    formula = _formulas().get(rule_name(y.op)) or _formulas()[y.op.name]
    return ow.astype(formula(*map(widened, inputs), **attrs), y.dtype)
