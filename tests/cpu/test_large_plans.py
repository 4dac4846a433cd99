"""Sizes at which threads, sweeps, partial results and packed operands come into play."""

import numpy as np
import oracles
import pytest

import opweave as ow
from opweave_cpu.llvm.machine import compiled_count


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(130, 700, 1031), (517, 61, 45), (9, 5003, 35), (1, 600, 777), (601, 530, 1), (530, 70, 640)],
)
def test_products_and_their_gradients(m, k, n, rng):
    a, b, dy = (rng.normal(size=shape).astype("f") for shape in [(m, k), (k, n), (m, n)])
    got = oracles.run(lambda a, b, dy: [a @ b, *ow.gradients(a @ b, [a, b], dy)], a, b, dy)
    for found, factors in zip(got, [(a, b), (dy, b.T), (a.T, dy)], strict=True):
        oracles.assert_computes(found, np.matmul, factors, 1e-5)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)])
def test_reductions(axis, rng):
    x = rng.normal(size=(67, 701, 35)).astype("f")
    total, top = oracles.run(lambda x: (x.sum(axis), x.max(axis)), x)
    oracles.assert_close(total, x.sum(axis, dtype="d"), 1e-5, np.sqrt((x * x).sum(axis)))
    np.testing.assert_array_equal(top, x.max(axis))


@pytest.mark.parametrize("axes", [(2, 1, 0), (0, 2, 1), (1, 0, 2), (1, 2, 0)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_transposes(axes, dtype, rng):
    x = rng.integers(0, 200, size=(19, 131, 67)).astype(dtype)
    np.testing.assert_array_equal(oracles.run(lambda x: x.transpose(axes), x), x.transpose(axes))


def convnet(batch, rng, **options):
    x, labels = ow.input("x", (batch, 12, 12, 3)), ow.input("labels", (batch,), "int32")
    weights = [
        ow.Variable(0.2 * rng.normal(size=s).astype("f")) for s in [(3, 3, 3, 20), (3, 3, 20, 24), (216, 10)]
    ]
    h = ow.nn.max_pool2d(ow.nn.relu(ow.nn.conv2d(x, weights[0])), 2)
    h = ow.nn.conv2d(h, weights[1], strides=2)
    h = h - h.mean((0, 1, 2))
    h = ow.tanh(h / ow.sqrt((h * h).mean((0, 1, 2)) + 1e-5))
    loss = ow.nn.softmax_cross_entropy(h.reshape(-1, 216) @ weights[2], labels).mean()
    return ow.compile([x, labels], [loss, *ow.gradients(loss, weights)], **options)


@pytest.mark.parametrize("batch", [1, 37, 128])
def test_fused_equals_unfused(batch, rng):
    feeds = rng.normal(size=(batch, 12, 12, 3)).astype("f"), rng.integers(0, 10, batch)
    fused, plain = (convnet("batch", np.random.default_rng(1), fuse=fuse)(*feeds) for fuse in (True, False))
    for a, b in zip(fused, plain, strict=True):
        oracles.assert_close(a, b, 1e-4, abs(b) + abs(b).mean())  # all of a gradient's sums have like terms


def test_batch_sizes_after_the_second_compile_nothing(rng):
    step = convnet("batch", rng)
    step(np.zeros((96, 12, 12, 3)), np.zeros(96, int))
    step(np.zeros((100, 12, 12, 3)), np.zeros(100, int))
    before = compiled_count()
    for batch in (64, 17, 131):
        step(np.zeros((batch, 12, 12, 3)), np.zeros(batch, int))
    assert compiled_count() == before


def test_the_steps_of_an_unrolled_loop_read_their_own_slices_and_report_their_own_lines(rng):
    @ow.elementwise
    def refusing(x):
        if x > 100:
            raise ValueError("too large")
        return x

    x, data = ow.input("x", (3, 5, 5)), rng.normal(size=(3, 5, 5)).astype("f")
    first = refusing(x[0] @ x[1])
    second = refusing(x[1] @ x[2])
    function = ow.compile([x], [first, second])
    for found, *factors in zip(function(data), data[:2], data[1:], strict=True):
        oracles.assert_computes(found, np.matmul, factors, 1e-5)
    for tensor, large in [(first, 0), (second, 2)]:
        feed = np.ones_like(data)
        feed[large] = 100
        with pytest.raises(ValueError, match=f"too large, at {tensor.info.source}$"):
            function(feed)


def test_attributes_that_are_equal_but_act_otherwise_get_their_own_code():
    @ow.elementwise
    def over(x, *, divisors=(1.0,)):
        return x / divisors[0]

    x = ow.input("x", (2,))
    found = ow.evaluate([over(x, divisors=(0.0,)), over(x, divisors=(-0.0,))], {x: [1, 2]})
    assert np.array(found).tolist() == [[np.inf] * 2, [-np.inf] * 2]
