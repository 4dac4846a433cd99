"""The layout of the two float formats, and the polynomial evaluation that all bodies share."""

from typing import Any, NamedTuple

import numpy as np

import opweave as ow


class Format(NamedTuple):
    name: str
    real: Any
    integer: Any  # of the same width
    mantissa: int  # bits
    bias: int  # of the exponent


SINGLE = Format("float32", np.float32, np.int32, 23, 127)
DOUBLE = Format("float64", np.float64, np.int64, 52, 1023)


def polynomial(x: Any, coefficients: Any) -> Any:
    """Horner's rule, highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = ow.fma(total, x, coefficient)
    return total
