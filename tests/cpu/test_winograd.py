"""Convolutions wide enough for the shortcut."""

import numpy as np
import oracles
import pytest

import opweave as ow


def convolution_and_gradients(x, w, dy, padding, **options):
    inputs = [ow.input(name, a.shape, a.dtype) for name, a in zip(["x", "w", "dy"], (x, w, dy), strict=True)]
    y = ow.nn.conv2d(*inputs[:2], padding=padding)
    function = ow.compile(inputs, [y, *ow.gradients(y, inputs[:2], inputs[2])], **options)
    return function(x, w, dy), sum(kernel.flops for kernel, _ in function.timings().kernels)


@pytest.mark.parametrize(("height", "padding"), [(12, "SAME"), (13, "SAME"), (15, "VALID")])
def test_fewer_multiplications_for_the_same_values(height, padding, rng):
    x, w = rng.normal(size=(3, height, 23, 41)).astype("f"), rng.normal(size=(3, 3, 41, 50)).astype("f")
    y = oracles.conv2d(x.astype("d"), w, pads=[(1, 1) if padding == "SAME" else (0, 0)] * 2)
    dy = rng.normal(size=y.shape).astype("f")
    got, flops = convolution_and_gradients(x, w, dy, padding)
    exact, direct = convolution_and_gradients(*(a.astype("d") for a in (x, w, dy)), padding)
    assert flops < 0.8 * direct
    for found, wanted in zip(got, [y, *exact[1:]], strict=True):
        oracles.assert_close(found, wanted, 2e-6)


def test_an_outlier_spoils_only_the_results_that_read_it(rng):
    x, w = rng.normal(size=(6, 12, 11, 40)).astype("f"), rng.normal(size=(3, 3, 40, 48)).astype("f")
    x[0, 5, 5, 0] = 1e20
    wanted = oracles.conv2d(x.astype("d"), w, pads=[(1, 1)] * 2)
    np.testing.assert_allclose(
        oracles.run(ow.nn.conv2d, x, w)[abs(wanted) < 1e3], wanted[abs(wanted) < 1e3], atol=1e-3
    )


def test_infinity_stays_infinity_and_the_step_counts_once():
    x, w, steps = ow.input("x", (6, 12, 11, 40)), np.ones((3, 3, 40, 48), "f"), ow.Variable(0)
    function = ow.compile([x], ow.nn.conv2d(x, w), {steps: steps + 1})
    data = np.ones(x.shape, "f")
    data[0, 5, 5, 0] = np.inf
    y = function(data)
    assert (np.isposinf(y).sum(), np.isnan(y).sum(), steps.numpy()) == (9 * 48, 0, 1)
    assert function(np.ones(x.shape, "f"))[0, 5, 5, 0] == 360
