import numpy as np
import pytest

import opweave as ow

X = np.arange(120.0).reshape(2, 3, 4, 5)


def random_key(rng):
    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-6, 7))

    makers = [
        lambda axis: int(rng.integers(-3, 3)),
        lambda axis: slice(bound(), bound(), rng.choice([None, 1, 2, -1, -3])),
        lambda axis: slice(None),
        lambda axis: None,
        lambda axis: ...,
        lambda axis: rng.integers(-2, 2, [(), (3,), (2, 1), (1,)][rng.integers(4)]),
        lambda axis: rng.integers(-2, 2, 3),
        lambda axis: rng.random(X.shape[axis : axis + rng.integers(3)]) < 0.6,
    ]
    return tuple(
        np.asarray(k) if isinstance(k := makers[rng.integers(8)](axis), np.generic) else k
        for axis in range(rng.integers(5))
    )


def check_key(seed):
    rng = np.random.default_rng(seed)
    key, declare = random_key(rng), [lambda s: s, lambda s: (None,) * len(s), lambda _: None][seed % 3]
    x = ow.input("x", declare(X.shape), X.dtype)
    feeds = {x: X}

    def fed(item):
        if not isinstance(item, np.ndarray) or seed % 4 == 0:
            return item
        tensor = ow.input(f"i{len(feeds)}", declare(item.shape), item.dtype)
        feeds[tensor] = item
        return tensor

    tensors = tuple(map(fed, key))
    try:
        wanted = X[key]
    except IndexError:
        with pytest.raises(IndexError):
            ow.evaluate(x[tensors], feeds)
        return
    upstream = rng.integers(9, size=wanted.shape).astype(float)
    spread, written = np.zeros_like(X), X.copy()
    spread.flat = np.bincount(np.ravel(wanted).astype(int), upstream.ravel(), X.size)
    written[key] = -1
    y = x[tensors]
    found = ow.evaluate(
        [y, ow.gradients(y, x, upstream), ow.index_add(x, tensors, upstream), ow.index_set(x, tensors, -1)],
        feeds,
    )
    for a, b in zip(found, [wanted, spread, X + spread, written], strict=True):
        np.testing.assert_array_equal(a, b, err_msg=str(key), strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_keys(seed):
    check_key(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60, 1200))
def test_more_random_keys(seed):
    check_key(seed)


@pytest.mark.parametrize(
    "key",
    [
        [],
        [1, 0],
        [True, False],
        True,
        False,
        (0, slice(None), [1, 2]),
        (slice(None), [0], ..., [1], [2]),
        np.int8(1),
    ],
    ids=str,
)
def test_lists_and_scalars(key):
    np.testing.assert_array_equal(ow.evaluate(ow.constant(X)[key]), X[key], strict=True)


@pytest.mark.parametrize(
    "key", [1.0, "a", [0.5], (0,) * 5, (..., ...), 2, [True], ([0, 1], [0, 1, 2])], ids=str
)
def test_bad_keys_raise_as_the_graph_is_built(key):
    with pytest.raises(IndexError):
        ow.constant(X)[key]


def test_repeated_indices_add_up_in_the_gradient():
    x = ow.constant([1.0, 2.0, 3.0])
    for y in (
        x[[2, 0, 2]],
        ow.take(x, [2, 0, 2]),
        ow.gather(x, [2, 0, 2]),
        ow.gather_nd(x, [[2], [0], [2]]),
        ow.take_along_axis(x, [2, 0, 2]),
    ):
        assert ow.evaluate(ow.gradients(y, x, ow.constant([1.0, 10, 100]))).tolist() == [10, 0, 101]


OUT_OF_RANGE = {
    "index": lambda x, i: x[i],
    "take": lambda x, i: ow.take(x, i),
    "take_along_axis": lambda x, i: ow.take_along_axis(x, i),
    "gather": lambda x, i: ow.gather(x, i),
    "gather_nd": lambda x, i: ow.gather_nd(x, i),
    "scatter_add": lambda x, i: ow.scatter_add(x, i, 1),
    "scatter_set": lambda x, i: ow.scatter_set(x, i, 1),
    "put_along_axis": lambda x, i: ow.put_along_axis(x, i, 1, 0),
    "scatter_nd": lambda x, i: ow.scatter_nd(i, 1.0, 3),
    "segment_sum": lambda x, i: ow.segment_sum(x[:1], i, 3),
    "dynamic_slice": lambda x, i: ow.dynamic_slice(x, i, (1,)),
    "dynamic_update_slice": lambda x, i: ow.dynamic_update_slice(x, [1.0], i),
    "invert_permutation": lambda x, i: ow.invert_permutation(ow.concatenate([i, [1, 2]])),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_an_index_out_of_range_names_the_op_and_the_index(name):
    x, i = ow.input("x", (3,)), ow.input("i", (1,), "int64")
    step = ow.compile([x, i], OUT_OF_RANGE[name](x, i))
    for index in (7, 2**63 - 1, *[-7, -(2**63)] * (name != "segment_sum")):
        with pytest.raises(IndexError, match=f"{name}.*index {index} "):
            step([1, 2, 3], [index])
    assert np.isfinite(step([1, 2, 3], [0])).all()


@pytest.mark.parametrize("length", [4, -1])
def test_a_sequence_length_out_of_range(length):
    with pytest.raises(IndexError, match="reverse_sequence"):
        ow.evaluate(ow.reverse_sequence(np.ones((1, 3)), [length]))


def test_a_fed_offset_is_no_part_of_any_shape():
    x, i = ow.input("x", (7, 3)), ow.input("i", (), "int32")
    ys = [
        x[i],
        ow.dynamic_slice(x, (i, 1), (2, 2)),
        ow.dynamic_update_slice(x, np.zeros((1, 3)), (i, 0)),
        ow.roll(x, i, 0),
    ]
    assert [y.shape for y in ys] == [(3,), (2, 2), (7, 3), (7, 3)]
    # Only a tensor that decides a size is a source of a node without being among its inputs.
    assert all(set(node.sources()) <= {*node.inputs, node.body} for node in ow.walk(ys))
    step, array = ow.compile([x, i], ys), np.arange(21.0).reshape(7, 3)
    for at in (0, 5, -3):
        wanted = (
            array[at],
            array[at:][:2, 1:],
            array * (np.arange(7) != at % 7)[:, None],
            np.roll(array, at, 0),
        )
        for a, b in zip(step(array, at), wanted, strict=True):
            np.testing.assert_array_equal(a, b)
    with pytest.raises(IndexError, match="index 6"):
        step(array, 6)


def test_slices_of_unknown_sizes_keep_useful_shapes():
    x, n = ow.input("x", ("time", 3)), ow.input("n", (), "int64")
    assert x[1:].shape == x[:-1].shape
    assert x[::-1, None].shape == (x.shape[0], 1, 3)
    assert ow.evaluate(x[n : n + 2, 0], {x: X[0, :, :3, 0], n: 2}).tolist() == [40]


def test_where_with_a_mask_alone():
    mask = np.array([[0, 2, 0], [1, 0, 3]])
    found = ow.where(mask)
    assert type(found) is tuple
    assert [axis.tolist() for axis in found] == [[0, 1, 1], [1, 0, 2]]
    with pytest.raises(ValueError, match="both x and y"):
        ow.where(mask, 1)


def test_a_tensor_is_not_none():
    x = ow.input("x", (2,))
    assert x not in [None]
    assert x != None  # noqa: E711
