"""In a wide convolution and its gradients, each element's error follows that element's own terms."""

import numpy as np
import oracles
import pytest

import opweave as ow

SAME = [(1, 1), (1, 1)]
X, W = (4, 16, 16, 64), (3, 3, 64, 64)


def convolution_and_gradients(x, w, dy):
    def both_passes(x, w, dy):
        y = ow.nn.conv2d(x, w)
        return [y, *ow.gradients(y, [x, w], dy)]

    return oracles.run(both_passes, *(a.astype("f") for a in (x, w, dy)))


def in_numpy(x, w, dy):
    x, w, dy = (a.astype("f").astype("d") for a in (x, w, dy))
    flipped = w[::-1, ::-1].swapaxes(2, 3)
    dw = np.einsum("nijcuv,nijo->uvco", oracles.windows(x, (3, 3), (1, 1), SAME), dy, optimize=True)
    return [oracles.conv2d(x, w, pads=SAME), oracles.conv2d(dy, flipped, pads=SAME), dw]


def test_a_causal_mask_hides_the_future(rng):
    x, w = rng.normal(size=X).astype("f"), rng.normal(size=W).astype("f")
    w[2] = w[1, 1:] = 0
    changed = x.copy()
    changed[:, 9:] = 1e4
    before, after = (oracles.run(ow.nn.conv2d, image, w) for image in (x, changed))
    assert (before[:, :9] == after[:, :9]).all()


@pytest.mark.parametrize("share", [0.002, 0.3])
def test_sparse_non_negative_operands_of_any_scale(share, rng):
    operands = [10 ** rng.uniform(-4, 4, shape) * (rng.random(shape) < share) for shape in (X, W, X)]
    for found, wanted in zip(convolution_and_gradients(*operands), in_numpy(*operands), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=3e-6, atol=0)


def test_infinity_reaches_only_the_results_that_read_it():
    x = np.ones(X, "f")
    x[0, 5, 5, 0] = np.inf
    y = oracles.run(ow.nn.conv2d, x, np.ones(W, "f"))
    assert (np.isposinf(y).sum(), np.isnan(y).sum()) == (9 * 64, 0)
