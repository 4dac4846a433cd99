"""Contractions whose columns do not fill whole vectors."""

import numpy as np
import pytest
from passes import printed

import opweave as ow
from opweave_cpu.target import target

wide_vectors = pytest.mark.skipif(target().vector_bytes != 64, reason="the widths are chosen for 16 lanes")


def convolution(channels, outputs, groups=1, dtype="float32"):
    shapes = (2, 14, 28, channels), (3, 3, channels // groups, outputs), (2, 14, 28, outputs)
    x, filter, dy = inputs = [ow.input(f"x{n}", shape, dtype) for n, shape in enumerate(shapes)]
    y = ow.nn.conv2d(x, filter, groups=groups)
    return inputs, [y, *ow.gradients(y, [x, filter], dy)]


@wide_vectors
def test_twenty_channels_leave_no_lanes_idle():
    text = printed("arrange for the CPU", *convolution(20, 20))
    assert text.count("packed by 20, 4 terms") == 2
    assert "float32[20, 3, 60]" in text  # the filter's gradient, transposed


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "dtype"),
    [
        (20, 20, 1, "float32"),
        (23, 50, 1, "float32"),
        (130, 3, 1, "float32"),
        (16, 16, 4, "float32"),
        (19, 100, 1, "float32"),
        (11, 10, 1, "float64"),
    ],
)
def test_a_convolution_and_its_gradients(channels, outputs, groups, dtype):
    inputs, results = convolution(channels, outputs, groups, dtype)
    rng = np.random.default_rng(0)
    x, filter, dy = feeds = [rng.integers(-4, 5, each.shape).astype(dtype) for each in inputs]
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    y, dx, dfilter = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(filter)
    for u, v, group in np.ndindex(3, 3, groups):
        reads, writes = (slice(group * n // groups, (group + 1) * n // groups) for n in (channels, outputs))
        tap = np.s_[:, u : u + 14, v : v + 28, reads]
        y[..., writes] += padded[tap] @ filter[u, v, :, writes]
        dx[tap] += dy[..., writes] @ filter[u, v, :, writes].T
        dfilter[u, v, :, writes] = np.tensordot(padded[tap], dy[..., writes], [(0, 1, 2)] * 2)
    for actual, wanted in zip(
        ow.compile(inputs, results)(*feeds), (y, dx[:, 1:-1, 1:-1], dfilter), strict=True
    ):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(("depth", "columns"), [(61, 20), (1103, 4), (47, 40)])
def test_an_infinity_stays_in_its_own_row(depth, columns):
    """The last terms of a row are read in one piece with the first of the next."""
    a, b = np.ones((1001, depth), np.float32), np.ones((depth, columns), np.float32)
    a[1::2, 0] = a[::4, -1] = np.inf
    inputs = [ow.input("a", a.shape), ow.input("b", b.shape)]
    found = ow.compile(inputs, inputs[0] @ inputs[1] + 1)(a, b)
    np.testing.assert_array_equal(found, np.broadcast_to(a.sum(1, keepdims=True) + 1, found.shape))
