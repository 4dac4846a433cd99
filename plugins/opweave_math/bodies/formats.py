"""The layout of the two float formats."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974945")


class Format(NamedTuple):
    name: str
    real: Any
    mantissa: int  # bits
    bias: int  # of the exponent

    @property
    def rounder(self) -> float:
        """Adding this rounds to the nearest integer, and leaves that in the low bits of the sum."""
        return 1.5 * 2.0**self.mantissa

    def split(self, number: Fraction, spare: int, count: int = 2) -> tuple[float, ...]:
        """`count` floats that sum to `number`. All but the last end in `spare` zero bits.

        So their multiples by an integer of that many bits are exact, even without a fused multiply-add.
        """
        parts = []
        for _ in range(count - 1):
            unit = Fraction(2) ** (math.frexp(number)[1] - (self.mantissa + 1 - spare))
            parts.append(float(number - number % unit))
            number %= unit
        return (*parts, float(number))


SINGLE = Format("float32", np.float32, 23, 127)
DOUBLE = Format("float64", np.float64, 52, 1023)
