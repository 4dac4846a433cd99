"""Arithmetic, comparisons, reductions, products, sorting and random numbers, under NumPy's names."""

# ruff: noqa: I001 (sorted imports would put each name on a line of its own)
from opweave_math import random
from opweave_math.arithmetic import (
    add, clip, divide, maximum, minimum, multiply, negative, positive, reciprocal, subtract,
)  # fmt: skip
from opweave_math.bits import bitcast
from opweave_math.comparisons import (
    equal, greater, greater_equal, isfinite, isinf, isnan, less, less_equal, not_equal, where,
)  # fmt: skip
from opweave_math.conversions import astype, complex_from_parts, conj, imag, real
from opweave_math.einstein import einsum
from opweave_math.exponentials import (
    erf, erfc, exp, exp2, expm1, hypot, log, log1p, log2, log10, logaddexp, pow, rsqrt, sqrt, square,
)  # fmt: skip
from opweave_math.logic import (
    bitwise_and, bitwise_invert, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor,
    logical_and, logical_not, logical_or, logical_xor,
)  # fmt: skip
from opweave_math.products import dot, matmul, matvec, outer, tensordot, vecdot, vecmat
from opweave_math.reductions import all, any, argmax, argmax_of, argmin, count_nonzero, max, min, sum
from opweave_math.rounding import ceil, floor, floor_divide, nextafter, remainder, rint, round, trunc
from opweave_math.scans import cumprod, cumsum, cumulative_prod, cumulative_sum, logcumsumexp, prod
from opweave_math.signs import abs, copysign, sign, signbit
from opweave_math.sorting import argsort, sort, top_k
from opweave_math.statistics import center_and_scale, logsumexp, mean, std, var, vector_norm
from opweave_math.trigonometry import (
    acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, sin, sinh, tan, tanh,
)  # fmt: skip

# NumPy's older names
absolute, amax, amin, around, conjugate = abs, max, min, round, conj
arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh = acos, acosh, asin, asinh, atan, atan2, atanh
bitwise_not = invert = bitwise_invert
left_shift, right_shift = bitwise_left_shift, bitwise_right_shift
mod, power, true_divide = remainder, pow, divide

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "all",
    "amax",
    "amin",
    "any",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmax_of",
    "argmin",
    "argsort",
    "around",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitcast",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "center_and_scale",
    "clip",
    "complex_from_parts",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "divide",
    "dot",
    "einsum",
    "equal",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "matvec",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "outer",
    "positive",
    "pow",
    "power",
    "prod",
    "random",
    "real",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "rsqrt",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "sqrt",
    "square",
    "std",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "tensordot",
    "top_k",
    "true_divide",
    "trunc",
    "var",
    "vecdot",
    "vecmat",
    "vector_norm",
    "where",
]  # fmt: skip
