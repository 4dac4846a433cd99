"""Unknown and fed sizes, masks, sparse gradients, cost, and errors."""

import numpy as np
import pytest

import opweave as ow


@pytest.mark.parametrize("extract", [ow.extract_patches, ow.extract_windows])
def test_the_gradient_of_patches_of_an_unknown_image(extract):
    x = ow.input("x", (None, None, None, 1))
    gradient = ow.gradients(extract(x, 2), x)
    assert ow.evaluate(gradient, {x: np.ones((1, 3, 3, 1))})[0, ..., 0].tolist() == [
        [1, 2, 1],
        [2, 4, 2],
        [1, 2, 1],
    ]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_the_gradient_of_patches_counts_their_pixels(padding):
    x = ow.input("x", (None, None, None, 2), "float64")
    y = ow.extract_patches(x, (3, 2), (2, 3), (2, 1), padding)
    step = ow.compile([x], [y, ow.gradients(y, x)])
    for shape in [(1, 5, 7, 2), (2, 10, 3, 2)]:
        numbers = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
        patches, gradient = step(numbers)
        assert (
            gradient.ravel().tolist()
            == np.bincount(patches.ravel().astype(int), minlength=numbers.size + 1)[1:].tolist()
        )


def test_the_gradient_of_patches_is_built_alike_for_any_image():
    def built(size):
        x = ow.input("x", (1, size, size, 1))
        nodes = ow.walk([ow.gradients(ow.extract_patches(x, 2), x)])
        return [(node.op.name, node.size if node.op.kind == "constant" else None) for node in nodes]

    assert built(1024) == built(3)


def test_a_concatenation_is_linear_in_its_pieces():
    def count(pieces):
        xs = [ow.input(f"x{k}", (2, 3)) for k in range(pieces)]
        return len(ow.walk(ow.gradients(ow.stack(xs) ** 2, xs)))

    assert count(300) - count(200) == count(200) - count(100)


def test_many_pieces():
    x = ow.input("x", (300, 2))
    y = ow.stack(ow.unstack(x)[::-1])
    array = np.arange(600.0).reshape(300, 2)
    found, gradient = ow.evaluate([y, ow.gradients(y * y, x)], {x: array})
    assert (found.tolist(), gradient.tolist()) == (array[::-1].tolist(), (2 * array).tolist())


def test_many_pieces_of_unknown_sizes():
    feeds = {ow.input(f"x{k}", (None, 2)): np.full((k % 3, 2), k) for k in range(40)}
    y = ow.concatenate(list(feeds))
    found, gradients = ow.evaluate([y, ow.gradients(y * y, list(feeds))], feeds)
    assert found.tolist() == np.concatenate(list(feeds.values())).tolist()
    assert [g.tolist() for g in gradients] == [(2 * array).tolist() for array in feeds.values()]


def test_symbolic_sizes_stay_readable():
    x = ow.input("x", ("n", 4, 6, 2))
    n = x.shape[0]
    assert ow.concatenate([x, x]).shape == ow.tile(x, (2, 1, 1, 1)).shape == (2 * n, 4, 6, 2)
    assert ow.split(ow.repeat(x, 2, 0), 2)[1].shape == x.shape
    assert ow.pad(x, 1).shape == (n + 2, 6, 8, 4)
    assert ow.batch_to_space(ow.space_to_batch(x, (2, 3)), (2, 3)).shape == x.shape
    assert ow.diag(ow.arange(n)).shape == ow.eye(n).shape == (n, n)
    assert ow.zeros(ow.shape(x)).shape == x.shape


def test_arguments_that_decide_shapes_may_be_fed():
    x, n = ow.input("x", (2, 3), "int64"), ow.input("n", (), "int32")

    def results(m, x, n):
        return [
            m.arange(n),
            m.arange(1, 9, n),
            m.eye(n, 3, n - 1, "int64"),
            m.tile(x, (n, 1)),
            m.repeat(x, n),
            m.repeat(x, [n, 1], 0),
            m.pad(x, (n, 0), "wrap"),
            m.diagonal(x, n),
            m.triu(x, n),
            m.expand_dims(x, n),
            m.concatenate([x, x], n - 1),
            m.flip(x, n - 1),
            m.split(x, [n], 1)[1],
        ]

    step, array = ow.compile([x, n], results(ow, x, n)), np.arange(6).reshape(2, 3)
    for value in (1, 2):
        for found, wanted in zip(step(array, value), results(np, array, value), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


MOVES = {
    "concatenate": lambda x: ow.concatenate([x, x]),
    "stack": lambda x: ow.stack([x, x], 1),
    "split": lambda x: ow.split(x, [3])[0],
    "tile": lambda x: ow.tile(x, 2),
    "pad": lambda x: ow.pad(x, 1, "edge"),
    "diag": ow.diag,
    "roll": lambda x: ow.roll(x, 1),
    "dynamic_update_slice": lambda x: ow.dynamic_update_slice(x, x[:2], [1]),
    "scatter_set": lambda x: ow.scatter_set(x, [2], x[:1]),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_a_branch_not_taken_adds_no_nan_through_a_move(move):
    x = ow.constant([0.0, 4.0, 1.0], "float64")
    slope = ow.gradients(ow.where(move(x) > 0, move(ow.sqrt(x)), 0), x)
    first, second = ow.evaluate([slope, ow.gradients(slope, x)])
    assert first[0] == second[0] == 0
    assert first[1] > 0 > second[1]


@pytest.mark.parametrize(
    "move", [ow.tril, ow.diagonal, lambda x: ow.set_diagonal(x.T, 0)[0, 0], lambda x: ow.pad(x[:, :1], 1)]
)
def test_elements_that_are_dropped_leave_no_nan(move):
    assert np.isfinite(ow.evaluate(move(ow.constant([[1, np.nan], [2, 3]])))).all()


@pytest.mark.parametrize(
    "read",
    [
        lambda w, i: w[i],
        lambda w, i: ow.gather_nd(w, i[:, None]),
        lambda w, i: ow.take(w.T, i, 1),
        lambda w, i: ow.take(ow.concatenate([w, w]), i, 0),
        lambda w, i: ow.take(ow.concatenate([w, np.ones((100, 2), "float32")], 1), i, 0),
        lambda w, i: ow.take(ow.tile(w, (2, 1)), i, 0),
    ],
)
def test_the_gradient_of_a_few_rows_stays_sparse(read):
    w, i = ow.input("w", (100, 3)), ow.input("i", (2,), "int64")
    gradient = ow.gradients(read(w, i), w)
    rows = ow.IndexedSlices.of(gradient)
    dense, indices, values = ow.evaluate(
        [gradient, rows.indices, rows.values], {w: np.ones((100, 3)), i: [7, 42]}
    )
    assert len(indices) <= 4
    np.testing.assert_array_equal(np.eye(100)[indices].T @ values, dense)
    assert np.flatnonzero(dense[:, 0]).tolist() == [7, 42]


def test_check_numerics_checks_all_values_and_their_gradients():
    x = ow.input("x", (37,))
    y = ow.check_numerics(x, "logits")
    first, slope = ow.compile([x], y[0]), ow.compile([x], ow.gradients(ow.sqrt(y), x))
    for bad, word in ((np.nan, "NaN"), (-np.inf, "Inf")):
        with pytest.raises(FloatingPointError, match=f"logits.*{word}"):
            first(np.r_[np.ones(36), bad])
    assert first(np.zeros(37)) == 0
    with pytest.raises(FloatingPointError, match=r"gradient of logits.*Inf"):
        slope(np.zeros(37))


def test_quantizing_zeros_gives_zeros():
    assert ow.evaluate(ow.quantize_and_dequantize(np.zeros(3))).tolist() == [0, 0, 0]


def test_edit_distance_against_the_recurrence(rng):
    def distance(a, b):
        if not a or not b:
            return len(a) + len(b)
        return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))

    (a, b), (m, n) = rng.integers(3, size=(2, 30, 5)), rng.integers(6, size=(2, 30))
    wanted = [distance(a[k, : m[k]].tolist(), b[k, : n[k]].tolist()) for k in range(30)]
    assert ow.evaluate(ow.edit_distance(a, b, m, n)).tolist() == wanted


@pytest.mark.parametrize("known", [True, False], ids=["known sizes", "unknown sizes"])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ow.concatenate([x, x[:, :1]]), "concatenate.*equal sizes along axis 1"),
        (lambda x: ow.concatenate([x, x[0]]), "same number of axes"),
        (lambda x: ow.concatenate([]), "at least one"),
        (lambda x: ow.stack([x, x[:1]]), "stack.*equal sizes"),
        (lambda x: ow.unstack(x, num=3), "2 places, not 3"),
        (lambda x: ow.unstack(np.ones(2), num=0), "2 places, not 0"),
        (lambda x: ow.split(x, 2, 1), "3 does not divide evenly by 2"),
        (lambda x: ow.split_with_sizes(x, (1, 1), 1), "add up to 2, not 3"),
        (lambda x: ow.split_with_sizes(x, (4, -1), 1), "negative"),
        (lambda x: ow.squeeze(x, 0), "cannot squeeze axis 0"),
        (lambda x: ow.tile(x, -1), "negative"),
        (lambda x: ow.repeat(x, (1, 2), 1), "does not fit 2 repeats"),
        (lambda x: ow.pad(x, -1), "not negative"),
        (lambda x: ow.pad(x, [(1, 1)] * 3), "2 pairs"),
        (lambda x: ow.pad(x, 1, "mirror"), "mode must be"),
        (lambda x: ow.gather_nd(x, [[0, 0, 0]]), "at most 2"),
        (lambda x: ow.scatter_nd_add(x, [[0], [1]], x[:1]), "updates must have the shape"),
        (lambda x: ow.segment_sum(x, [0], 2), "first axes"),
        (lambda x: ow.dynamic_slice(x, (0,), (1, 1)), "one start and one size"),
        (lambda x: ow.space_to_batch(x, (2,)), "3 does not divide evenly by 2"),
        (lambda x: ow.invert_permutation([0, 0]), "repeated"),
        (lambda x: ow.arange(0, 3, 0), "step"),
        (lambda x: x[::0], "step"),
    ],
)
def test_arguments_that_do_not_fit(build, message, known):
    x = ow.input("x", (2, 3) if known else (None, None))
    with pytest.raises(ValueError, match=message):
        ow.evaluate(build(x), {x: np.ones((2, 3))})


def test_floats_are_no_indices_and_go_into_no_integers():
    for build in (
        lambda: ow.take([1], [0.0]),
        lambda: ow.one_hot([0.0], 2),
        lambda: ow.scatter_add([1], [0], 0.5),
        lambda: ow.index_add([1], 0, 0.5),
    ):
        with pytest.raises(TypeError, match="float32"):
            build()


@pytest.mark.parametrize(
    "build",
    [
        ow.zeros,
        lambda s: ow.reshape(np.ones(6), s),
        lambda s: ow.tile([1], s),
        lambda s: ow.random.normal(size=s),
    ],
)
def test_none_is_no_size(build):
    with pytest.raises(TypeError, match=r"list of integers, not \(None, 3\); take an unknown size from"):
        build((None, 3))


def test_a_band_may_reach_to_the_ends_of_int64():
    x, (lowest, highest) = np.arange(1.0, 7).reshape(2, 3), (-(2**63), 2**63 - 1)
    found = ow.evaluate([ow.triu(x, lowest), ow.tril(x, highest), ow.tril(x, lowest), ow.triu(x, highest)])
    np.testing.assert_array_equal(found, [x, x, 0 * x, 0 * x])


@pytest.mark.parametrize("value", [0.0, 1.0, False, True])
def test_a_requirement_on_a_constant_is_still_checked(value):
    holds = ow.input("holds", (), "bool")
    function = ow.compile([holds], ow.required(ow.constant(value), holds, "it does not hold"))
    assert function(True) == value
    with pytest.raises(ValueError, match="it does not hold"):
        function(False)
