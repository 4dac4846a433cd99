"""Gradients of gathers stay sparse, all the way into an update in place."""

import tracemalloc

import numpy as np
import pytest

import opweave as ow

ROWS = 50_000
PICKED = np.array([ROWS - 1, 3, 7, 3])
SHIFTED = np.array([ROWS + 2, 3, 2 * ROWS - 1, 3])
# Each takes the module (NumPy or opweave), two tables, and a function that makes indices of an array.
READS = {
    "take": lambda m, a, b, ids: m.take(a, ids(PICKED), axis=0),
    "take on a later axis": lambda m, a, b, ids: m.take(a.reshape(2, -1, 4), ids(PICKED), axis=1),
    "take from a transpose": lambda m, a, b, ids: m.take(a.T, ids(PICKED), axis=1),
    "index pairs": lambda m, a, b, ids: a[ids(PICKED), ids(np.array([0, 5, 2, 5]))],
    "concatenated rows": lambda m, a, b, ids: m.concatenate([a, b])[ids(SHIFTED)],
    "concatenated columns": lambda m, a, b, ids: m.concatenate([a, b], 1)[ids(PICKED)],
    "tile": lambda m, a, b, ids: m.tile(a, (2, 3))[ids(SHIFTED)],
    "slice": lambda m, a, b, ids: a[1::2, 2:][ids(np.array([3, 7, 3]))],
    "sums": lambda m, a, b, ids: a[ids(PICKED)] - 2 * a[ids(PICKED[::-1])] + b[ids(PICKED)],
}


def dense_gradients(read, weights):
    """By reading each element's own number."""
    numbers = np.arange(2 * ROWS * 8).reshape(2, ROWS, 8)
    if read is READS["sums"]:
        terms = [(numbers[0][PICKED], 1), (numbers[0][PICKED[::-1]], -2), (numbers[1][PICKED], 1)]
    else:
        terms = [(read(np, *numbers, np.asarray), 1)]
    return sum(np.bincount(at.ravel(), (weights * c).ravel(), numbers.size) for at, c in terms).reshape(
        numbers.shape
    )


@pytest.mark.parametrize("name", READS)
def test_an_sgd_step_allocates_nothing_the_size_of_a_table(name, rng):
    start, feeds = rng.normal(size=(2, ROWS, 8)), {}

    def ids(array):
        feeds[ow.input(f"ids{len(feeds)}", ("count",), "int32")] = array
        return list(feeds)[-1]

    a, b = map(ow.Variable, start)
    wanted = READS[name](np, *start, np.asarray)
    picked, weights = READS[name](ow, a, b, ids), rng.normal(size=wanted.shape)
    da, db = ow.gradients(picked * weights, [a, b])
    dense = dense_gradients(READS[name], weights)
    updates = {v: v - 0.5 * g for v, g, used in zip((a, b), (da, db), dense.any((1, 2)), strict=True) if used}
    np.testing.assert_allclose(ow.evaluate([da, db], feeds), dense, rtol=1e-10)

    indices, values, _ = ow.evaluate(ow.IndexedSlices.of(da), feeds)
    rebuilt = np.zeros_like(dense[0])
    np.add.at(rebuilt, indices, values)
    np.testing.assert_allclose(rebuilt, dense[0], rtol=1e-10)
    assert len(indices) <= 24

    ow.compile(list(feeds), picked, updates)(*feeds.values())  # so that compiling is not counted below
    a.assign(start[0])
    b.assign(start[1])
    tracemalloc.start()
    got = ow.compile(list(feeds), picked, updates)(*feeds.values())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < start[0].nbytes / 2
    np.testing.assert_allclose(got, wanted)
    np.testing.assert_allclose([a.numpy(), b.numpy()], start - 0.5 * dense, rtol=1e-10)


def test_a_sparse_update_reads_old_values_and_fails_whole():
    table, copy, ids = (
        ow.Variable(np.ones((9, 2))),
        ow.Variable(np.zeros((9, 2))),
        ow.input("ids", (2,), "int64"),
    )
    step = ow.compile([ids], table * 1, {table: table - ow.gradients(table[ids] ** 2, table), copy: table})
    with pytest.raises(IndexError, match="index 9"):
        step([0, 9])
    assert (table.numpy() == 1).all()
    assert (step([4, 4]) == 1).all()
    assert (copy.numpy() == 1).all()
    assert table.numpy()[:, 0].tolist() == [1] * 4 + [-3] + [1] * 4


def test_an_infinite_factor_still_reaches_the_zeros():
    table = ow.constant(np.ones(9))
    assert np.isnan(ow.evaluate(ow.gradients(table[np.array([0])], table) * np.inf)[1:]).all()


def test_twenty_million_values_into_one_place():
    x, ids = ow.input("x", (2,)), ow.input("ids", (None,), "int8")
    assert ow.evaluate(ow.gradients(x[ids], x), {x: [0, 0], ids: np.ones(20_000_000, "i1")}).tolist() == [
        0,
        20_000_000,
    ]


def test_a_backward_pass_keeps_only_what_its_rules_read():
    def arena(layer):
        x = y = ow.input("x", (512, 512))
        # The terms of a shared weight's gradient would be stacked, which copies their operands.
        weights = [ow.input(f"w{n}", (512, 512)) for n in range(24)]
        for weight in weights:
            y = layer(y @ weight.T)
        # A constant upstream would be folded.
        function = ow.compile([x, *weights], ow.gradients(y, weights, x))
        function(*[np.zeros((512, 512), "f")] * 25)
        return function.timings().arena_bytes / (512 * 512 * 4)

    # The products need their inputs, which are also all that tanh's rule reads.
    assert arena(lambda z: ow.tanh(2 * z + 1)) <= arena(lambda z: z) + 2


def test_rows_are_added_to_a_product_in_its_own_memory():
    a, b, ids = ow.input("a", (400, 8)), ow.input("b", (8, 16)), ow.input("ids", (6,), "int64")
    function = ow.compile([a, b, ids], ow.scatter_add(a @ b, ids, ow.broadcast_to(b[0], (6, 16))))
    x, y = (np.random.default_rng(0).integers(-4, 5, t.shape).astype("f") for t in (a, b))
    places, wanted = np.array([3, 399, 3, 0, 3, 7]), x @ y
    np.add.at(wanted, places, y[0])
    function.start_timing()
    np.testing.assert_array_equal(function(x, y, places), wanted)
    written = [memory for kernel, _ in function.timings().kernels for memory in kernel.writes]
    assert {memory.role for memory in written if memory.nbytes == wanted.nbytes} == {"result"}
