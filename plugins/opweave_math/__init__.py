"""Arithmetic, comparisons, reductions and products, under NumPy's names."""

from opweave_math.arithmetic import abs, add, divide, maximum, minimum, multiply, negative, positive, subtract
from opweave_math.comparisons import equal, greater, greater_equal, less, less_equal, not_equal, where
from opweave_math.conversions import astype, real
from opweave_math.exponentials import exp, log, pow, sqrt, square, tanh
from opweave_math.logic import logical_and, logical_not, logical_or
from opweave_math.products import matmul
from opweave_math.reductions import all, any, argmax, argmax_of, max, mean, min, sum
from opweave_math.trigonometry import cos, sin

__all__ = [
    "abs", "add", "all", "any", "argmax", "argmax_of", "astype", "cos", "divide", "equal", "exp", "greater",
    "greater_equal", "less", "less_equal", "log", "logical_and", "logical_not", "logical_or", "matmul",
    "max", "maximum", "mean", "min", "minimum", "multiply", "negative", "not_equal", "positive", "pow",
    "real", "sin", "sqrt", "square", "subtract", "sum", "tanh", "where",
]  # fmt: skip
