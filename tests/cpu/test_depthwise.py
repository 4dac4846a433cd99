"""A contraction whose columns run through both operands has register tiles too."""

import numpy as np
import pytest
from passes import printed

import opweave as ow


def depthwise(x, filter, stride):
    """With a filter (channels, height, width), as PyTorch stores it."""
    filter = filter.transpose(1, 2, 0)[:, :, None]
    return ow.nn.conv2d(x, filter, strides=stride, padding=filter.shape[0] // 2, groups=x.shape[-1])


def test_a_depthwise_convolution_and_its_gradients_are_tiled():
    x, filter, dy = ow.input("x", (4, 32, 32, 32)), ow.input("f", (32, 3, 3)), ow.input("dy", (4, 32, 32, 32))
    y = depthwise(x, filter, 1)
    text = printed("arrange for the CPU", [x, filter, dy], [y, *ow.gradients(y, [x, filter], dy)])
    assert (text.count("tiling="), text.count("sum(")) == (3, 0)


@pytest.mark.parametrize(
    ("batch", "side", "channels", "size", "stride"), [(2, 30, 24, 3, 1), (3, 9, 83, 5, 2), (1, 40, 9, 3, 2)]
)
def test_values_and_gradients(batch, side, channels, size, stride):
    rng, half, places = np.random.default_rng(0), size // 2, (side - 1) // stride + 1
    shapes = (batch, side, side, channels), (channels, size, size), (batch, places, places, channels)
    x, filter, dy = feeds = [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    padded = np.pad(x, ((0, 0), (half, half), (half, half), (0, 0)))
    y, dx, dfilter = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(filter)
    for u, v in np.ndindex(size, size):
        tap = np.s_[:, u : u + side : stride, v : v + side : stride]
        y += padded[tap] * filter[:, u, v]
        dx[tap] += dy * filter[:, u, v]
        dfilter[:, u, v] = (padded[tap] * dy).sum((0, 1, 2))
    inputs = [ow.input(f"x{n}", shape) for n, shape in enumerate(shapes)]
    output = depthwise(*inputs[:2], stride)
    found = ow.compile(inputs, [output, *ow.gradients(output, inputs[:2], inputs[2])])(*feeds)
    for actual, wanted in zip(found, (y, dx[:, half:-half, half:-half], dfilter), strict=True):
        np.testing.assert_array_equal(actual, wanted)
