"""Long sums keep their digits, whichever way they are computed."""

import numpy as np
import oracles
import pytest

import opweave as ow

EPS = np.finfo("f").eps


def descend(start, read, ids, rate=1e-3, **options):
    w, k = ow.Variable(start), ow.input("k", ids.shape, ids.dtype)
    ow.compile([k], [], {w: w - rate * ow.gradients(read(w, k), w)}, **options)(ids)
    return w.numpy()


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("rows", [1000, 100_000])  # a dense update, and a sparse one
def test_repeated_indices_are_summed_before_they_meet_the_weight(rows, checked):
    ones, ids = np.ones((rows, 16), "f"), np.full(4096, 7)
    found = descend(ones, lambda w, k: ow.mean(w[k]), ids, check_numerics=checked)
    ones[7] = 1 - 1e-3 / 16
    np.testing.assert_array_equal(found, ones)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("rows", [300, 50_000])
def test_tokens_with_a_zipf_distribution(rows, dtype, rng):
    ids = np.minimum(rng.zipf(1.3, (32, 256)), rows) - 1
    start = rng.uniform(1, 2, (rows, 8)).astype(dtype)
    found = descend(start, lambda w, k: ow.sum(w[k]) * 2.0**-10, ids, rate=2.0**-4)
    wanted = start.astype("d") - 2.0**-14 * np.bincount(ids.ravel(), minlength=rows)[:, None]
    np.testing.assert_allclose(found, wanted, rtol=np.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize(
    "read", [lambda w, k, t: w[k[t]], lambda w, k, t: w[3:5], lambda w, k, t: w.T[:, k[t]]]
)
@pytest.mark.parametrize("rows", [10, 5000])
def test_many_gathers_of_one_table_add_up_first(read, rows):
    """Each of the 40 terms is under half the spacing of the weights."""
    start, ids = np.full((rows, 4), 1.5, "f"), np.tile([3, 4], (40, 1))
    found = descend(start, lambda w, k: sum(ow.sum(read(w, k, t)) for t in range(40)), ids, rate=EPS / 4)
    start[3:5] -= 10 * EPS
    np.testing.assert_array_equal(found, start)


def test_a_scale_applies_to_the_sum_and_not_to_its_terms():
    def scaled(values, ids):
        return ow.segment_sum(values, ids, 1000) * 4.0

    values = np.array([3e38, -3e38, 3e38, 3e38], "f")
    assert oracles.run(scaled, values, np.array([1, 1, 2, 2]))[:4].tolist() == [0, 0, np.inf, 0]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(("shape", "segments"), [((300_000,), 3), ((20_000, 5), 3), ((20_000, 5), 200_000)])
def test_segment_sums(shape, segments, dtype):
    data, ids = np.full(shape, 0.1, dtype), np.arange(shape[0]) % 3 - 1
    found = oracles.run(lambda data, ids: ow.segment_sum(data, ids, segments), data, ids)
    wanted = np.bincount(ids[ids >= 0], minlength=segments) * float(np.float32(0.1))
    np.testing.assert_allclose(found.T, np.broadcast_to(wanted, found.T.shape), rtol=EPS, atol=0)


@pytest.mark.parametrize("rows", [4, 9000])
def test_a_scatter_onto_a_large_base(rows):
    base, ids = np.full(rows, 1e4, "f"), np.zeros(1000, int)
    found = oracles.run(ow.scatter_add, base, ids, np.full(1000, 2.0**-13, "f"))
    assert found[:2].tolist() == [np.float32(1e4 + 1000 * 2.0**-13), 1e4]


@pytest.mark.parametrize("ids", [[5], [5, 5], [1, 5, 5, 2]])
@pytest.mark.parametrize("twice", [False, True])
def test_an_overflow_in_a_sparse_update_is_seen(ids, twice):
    start = np.zeros((9000, 2), "f")
    start[5], start[6] = 3e38, -np.inf
    w, k = ow.Variable(start), ow.input("k", (None,), "int64")
    x = ow.input("x", ())
    new = w + ow.gradients(w[k] * x, w)
    step = ow.compile([k, x], [], {w: ow.scatter_add(new, k, x) if twice else new}, check_numerics=True)
    with pytest.raises(ow.NumericsError, match="gives inf"):
        step(ids, 5e37 / ids.count(5) / (1 + twice))
    np.testing.assert_array_equal(w.numpy(), start)
    step([7, 7], 1)
    assert w.numpy()[7].tolist() == [2 + 2 * twice] * 2


DEEP = {
    "x @ y.T": (lambda x, y: x @ y.T, (4, 4_000_000), (4, 4_000_000)),
    "x @ y": (lambda x, y: x @ y, (3, 500_009), (500_009, 17)),
    "x.T @ y": (lambda x, y: x.T @ y, (500_009, 3), (500_009, 17)),
    "x.T @ y.T": (lambda x, y: x.T @ y.T, (500_009, 3), (5, 500_009)),
    "batched": (lambda x, y: x @ y, (3, 2, 200_003), (3, 200_003, 9)),
    "one row": (lambda x, y: x @ y, (300_007,), (300_007, 33)),
    "two summed axes": (lambda x, y: ow.einsum("iab,baj->ij", x, y), (5, 100_003, 3), (3, 100_003, 7)),
    "rows of a sum": (lambda x, y: ow.sum(x[:, ::2] * y, 1), (2, 20_000_000), ()),
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deep_product_in_any_layout(name):
    function, *shapes = DEEP[name]
    x, y = np.full(shapes[0], 0.1, "f"), np.ones(shapes[1], "f")
    found = oracles.run(function, x, y)
    depth = {"two summed axes": 300_009, "rows of a sum": 10_000_000}.get(name, max(x.shape))
    np.testing.assert_allclose(found, 0.1 * depth, rtol=1e-5)


@pytest.mark.parametrize("rows", [1, 9000])
def test_a_sum_too_large_for_float16_that_its_base_brings_back(rows):
    base, values = np.full(rows, -60000, "f2"), np.full(700, 100, "f2")
    assert oracles.run(ow.scatter_add, base, np.zeros(700, int), values)[0] == 10000


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_running_sum(reverse):
    found = oracles.run(lambda x: ow.cumsum(x, reverse=reverse), np.full(10_000_000, 0.1, "f"))
    np.testing.assert_allclose(found[:: -1 if reverse else 1], 0.1 * np.arange(1, 10_000_001), rtol=1e-5)
