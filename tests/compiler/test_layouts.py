"""Transposes move through the ops that do not care for the order of axes, where that leaves fewer."""

import numpy as np
import pytest
from passes import printed

import opweave as ow


def first(x):
    return x.transpose(0, 3, 1, 2)


def last(x):
    return x.transpose(0, 2, 3, 1)


def between_layers(lib, x, bias):
    """Channels first, between two ops that want them last."""
    y = lib.tanh(first(x) + bias[:, None, None])
    y = lib.concatenate([y - y.mean((0, 2, 3), keepdims=True), y[:, 2:] * y.max(1, keepdims=True)], 1)
    y = lib.cumsum(lib.pad(y, ((0, 0), (0, 0), (1, 0), (0, 2))), 2)
    return last(y), y.sum(2).transpose(0, 2, 1)


def test_transposes_around_elementwise_ops_cancel():
    x = ow.input("x", (2, 8, 8, 16))
    assert printed("apply rules", [x], last(ow.exp(first(x)))).splitlines() == [
        "%0 = input(): float32[2, 8, 8, 16]",
        "%1 = exp(%0): float32[2, 8, 8, 16]",
        "return %1",
    ]


def test_no_image_has_its_channels_first_in_either_pass():
    x, bias = ow.input("x", (2, 8, 9, 16)), ow.input("bias", (16,))
    ys = between_layers(ow, x, bias)
    gradients = ow.gradients(sum(ow.sum(y * y) for y in ys), [x, bias])
    text = printed("apply rules", [x, bias], [*ys, *gradients])
    assert "[2, 9, 11, 30]" in text
    assert not any(f"[2, {channels}, {height}, " in text for channels in (14, 16, 30) for height in (8, 9))


def test_a_transpose_stays_where_moving_it_would_make_more():
    a, b = ow.input("a", (64, 32)), ow.input("b", (32, 64))
    assert printed("apply rules", [a, b], ow.exp(a + b.T)).count("gather") == 1


@pytest.mark.parametrize(
    "shapes", [[(2, 8, 9, 16)], [(1, 40, 1, 32)], [(n, n + 5, 9, 16) for n in (3, 4, 6)]]
)
def test_values_do_not_change(shapes):
    rng = np.random.default_rng(0)
    x, bias = ow.input("x", (None, None, *shapes[0][2:]), "float64"), rng.normal(size=shapes[0][-1])
    function = ow.compile([x], between_layers(ow, x, bias))
    for shape in shapes:
        feed = rng.normal(size=shape)
        for found, wanted in zip(function(feed), between_layers(np, feed, bias), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("examples", [(70,), (5, 14)])
def test_a_layer_that_is_mapped_over_examples_gives_them_first(rng, examples):
    def layer(lib, w, x):
        return lib.tanh(lib.moveaxis(lib.tensordot(w, x, (1, x.ndim - 1)), 0, -1))

    arrays = rng.normal(size=(24, 9)), rng.normal(size=(*examples, 9))
    inputs = [ow.input(name, a.shape, a.dtype) for name, a in zip("wx", arrays, strict=True)]
    y = layer(ow, *inputs)
    assert "gather" not in printed("transpose products", inputs, y)
    np.testing.assert_allclose(ow.compile(inputs, y)(*arrays), layer(np, *arrays), atol=1e-14)


def centered_and_padded(lib, x, bias):
    """The examples' channels are regrouped, as for instance norm, and the images then get a border."""
    y = (first(x) + bias[:, None, None]).reshape(1, 32, 8, 9)
    y = (y - y.mean((2, 3), keepdims=True)).reshape(2, 16, 8, 9)
    return lib.pad(last(y), ((0, 0), (1, 2), (1, 1), (0, 0)))


def test_a_border_leaves_the_offsets_of_the_views_within_it_without_divisions():
    x, bias = ow.input("x", (2, 8, 9, 16), "float64"), ow.input("bias", (16,), "float64")
    y, rng = centered_and_padded(ow, x, bias), np.random.default_rng(0)
    assert "div(" not in printed("simplify axes", [x, bias], y)
    feeds = [rng.normal(size=each.shape) for each in (x, bias)]
    np.testing.assert_allclose(ow.compile([x, bias], y)(*feeds), centered_and_padded(np, *feeds), rtol=1e-9)
