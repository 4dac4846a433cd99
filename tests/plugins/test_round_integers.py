"""Integers are rounded as Python rounds them, and wrap around like any other result that does not fit."""

import numpy as np
import pytest

import opweave as ow


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_every_digit_of_an_integer_counts(dtype, rng):
    info, places = np.iinfo(dtype), (-1, -2, -3, -19, -20)
    ties = [n for n in (5, 15, 25, 50, 150, -5, -15, -25, 5 * 10**18) if info.min <= n <= info.max]
    values = [info.min, info.max, *ties, *rng.integers(info.min, info.max, 40, dtype).tolist()]
    x = ow.input("x", (len(values),), dtype)
    found = ow.compile([x], [ow.round(x, decimals=n) for n in places])(np.array(values, dtype))
    for n, array in zip(places, found, strict=True):
        assert array.dtype == dtype
        assert array.tolist() == [(round(v, n) - info.min) % 2**info.bits + info.min for v in values]
