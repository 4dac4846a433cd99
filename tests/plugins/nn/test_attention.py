import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_close, assert_computes, run

import opweave as ow
from opweave import nn


def reference(query, key, value, bias=0):
    return np.exp(oracles.log_softmax(query @ key.mT / np.sqrt(key.shape[-1]) + bias)) @ value


def test_heads_share_keys_by_broadcasting(rng):
    query, key, value = (rng.normal(size=shape) for shape in [(2, 3, 5, 4), (2, 1, 19, 4), (2, 1, 19, 6)])
    assert_computes(run(nn.attention, query, key, value), reference, [query, key, value], 1e-14)


def test_a_causal_mask_and_a_padding_mask_combine(rng):
    query, key, value = rng.normal(size=(3, 2, 5, 4))
    mask = np.arange(5) < np.array([2, 4])[:, None, None]
    y = run(lambda *args: nn.attention(*args, causal=True), query, key, value, mask)
    bias = np.where(mask * np.tri(5), 0, -np.inf)
    assert_computes(y, lambda *arrays: reference(*arrays, bias), [query, key, value], 1e-14)


def test_a_float_mask_is_added_and_has_a_gradient(rng):
    arrays = [*rng.normal(size=(3, 2, 5, 4)), rng.normal(size=(5, 5))]
    oracles.check_derivatives(nn.attention, reference, arrays, "float64")


@pytest.mark.parametrize("additive", [False, True])
def test_a_fully_masked_row_gives_zeros_and_adds_nothing_to_any_derivative(additive, rng):
    def levels(query, key, value, mask):
        y = nn.attention(query, key, value, mask)
        first = ow.gradients(y * y + y, [query, key, value])
        return [y], first, ow.gradients([g * g for g in first], [query, key, value])

    query, key, value = rng.normal(size=(3, 5, 4)).astype("float32")
    mask = np.tri(5, k=-1, dtype=bool)
    mask = np.where(mask, 0, -np.inf) if additive else mask
    pairs = zip(
        run(levels, query, key, value, mask), run(levels, query[1:], key, value, mask[1:]), strict=True
    )
    for (by_query, *others), (wanted, *wanted_others) in pairs:
        assert not by_query[0].any()
        for a, b in zip([by_query[1:], *others], [wanted, *wanted_others], strict=True):
            assert_close(a, b, 1e-6, abs(b).max(0))  # a column's sums have like terms


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_huge_scores(dtype):
    query, value = np.array([[6e4], [-6e4]], dtype), np.array([[1], [2]], dtype)
    assert_array_equal(run(nn.attention, query, query, value), value, strict=True)


@pytest.mark.parametrize(("dtype", "result"), [("uint8", "float32"), ("float16", "float16")])
def test_weights_of_scores_that_their_dtype_cannot_hold(dtype, result):
    query = np.array([[255, 255], [200, 200]], dtype)
    assert_array_equal(run(nn.attention_weights, query, query), np.array([[1, 0]] * 2, result), strict=True)


@pytest.mark.parametrize(
    ("queries", "keys", "features", "wanted"), [(0, 3, 2, 0), (2, 0, 2, 0), (2, 4, 0, 1)]
)
@pytest.mark.parametrize("masked", [False, True])
def test_a_size_of_zero(queries, keys, features, wanted, masked):
    def everything(*inputs):
        y = nn.attention(*inputs, True if masked else None)
        return y, ow.gradients(y, inputs)

    arrays = np.ones((queries, features)), np.ones((keys, features)), np.ones((keys, 3))
    y, gradients = run(everything, *arrays)
    assert_array_equal(y, np.full((queries, 3), float(wanted)), strict=True)
    assert [g.shape for g in gradients] == [a.shape for a in arrays]


X = np.ones((2, 3, 4))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X[0, 0], X, X), ow.ShapeError, "must each have the axes tokens and features"),
        ((X, X[..., :2], X), ow.ShapeError, "the queries have 4 features but the keys 2"),
        ((X, X, X[:, :2]), ow.ShapeError, "3 keys but 2 values"),
        ((X, X, X, np.ones((2, 1, 3, 3), bool)), ow.ShapeError, r"does not broadcast to .* \(2, 3, 3\)"),
        ((X, X, X, np.ones((3, 3), int)), TypeError, "the mask must be bool"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=f"attention: .*{message}"):
        nn.attention(*arguments)


@pytest.mark.parametrize(
    ("declared", "counts"),
    [(("heads", 2), [(6, 2), (2, 2), (1, 2), (4, 2)]), ((6, "heads"), [(6, 2), (6, 6), (6, 1), (6, 3)])],
)
def test_groups_of_a_symbolic_number_of_heads(rng, declared, counts):
    query, key = (ow.input(name, (n, 5, 3), "float64") for name, n in zip("qk", declared, strict=True))
    function = ow.compile([query, key], ow.nn.attention(query, key, key, scale=1.0))
    for heads, groups in counts:
        q, k = rng.normal(size=(heads, 5, 3)), rng.normal(size=(groups, 5, 3))
        repeated = np.repeat(k, max(heads // groups, 1), 0)
        terms = np.exp(q @ repeated.mT)
        np.testing.assert_allclose(
            function(q, k), terms / terms.sum(-1, keepdims=True) @ repeated, rtol=1e-10
        )
