"""Sliding windows as matrices of zeros and ones, from which samples get their expected values."""

import itertools

import numpy as np


def taps(
    length: int, size: int, stride: int = 1, padding: tuple[int, int] = (0, 0), dilation: int = 1
) -> np.ndarray:
    """`taps(...)[place, tap, pixel]` is 1 where that tap of the window at that place reads that pixel."""
    starts = range(-padding[0], length + padding[1] - (size - 1) * dilation, stride)
    found = np.zeros((len(starts), size, length))
    for (place, start), tap in itertools.product(enumerate(starts), range(size)):
        if 0 <= start + tap * dilation < length:
            found[place, tap, start + tap * dilation] = 1
    return found
