"""A branch that is not taken adds no NaN, also where it combines elements. Values are worked out on paper."""

import numpy as np
import pytest

import opweave as ow


def derivatives(branch, condition, value):
    x, taken = ow.input("x", ("rows", 2), "float64"), ow.input("taken", np.shape(condition), bool)
    first = ow.gradients(ow.where(taken, branch(x), 0), x)
    return ow.evaluate([first, ow.gradients(first, x)], {x: value, taken: condition})


@pytest.mark.parametrize(
    ("branch", "condition"),
    [
        (lambda x: ow.sum(ow.sqrt(x), 1), [True, False]),
        (lambda x: 2 * ow.mean(ow.sqrt(x), -1, True), [[True], [False]]),
        (lambda x: ow.cumsum(ow.sqrt(x), 0), [[True], [False]]),
        (lambda x: ow.cumsum(ow.sqrt(x)[::-1], 0, reverse=True), [[False], [True]]),
    ],
)
def test_through_reductions_and_scans(branch, condition):
    first, second = derivatives(branch, condition, [[1, 4], [0, -1]])
    assert (first.tolist(), second.tolist()) == ([[0.5, 0.25], [0, 0]], [[-0.25, -1 / 32], [0, 0]])


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: ow.sqrt(x) @ ow.log(x).T,
        lambda x: ow.nn.softmax(ow.sqrt(x)),
        lambda x: ow.top_k(ow.sqrt(x), 1)[0],
        lambda x: ow.sum(ow.sort(ow.sqrt(x))[0]),
    ],
)
def test_a_scalar_condition_holds_through_any_op(branch):
    assert not np.any(derivatives(branch, False, [[1, 4], [0, -1]]))
    x, value = ow.input("x", (2, 2), "float64"), [[1, 4], [2, 3]]
    plain = ow.evaluate(ow.gradients(branch(x), x), {x: value})
    np.testing.assert_allclose(derivatives(branch, True, value)[0], plain, rtol=1e-14, atol=1e-16)


@ow.op
def doubled_root(x):
    return x.spec


@doubled_root.host
def _(x):
    with np.errstate(invalid="ignore"):
        return 2 * np.sqrt(x)


@doubled_root.gradient
def _(dy, y, x):
    return 2 * dy / y


@ow.custom_gradient
def scaled_root(x, w):
    return ow.sqrt(x) @ w, lambda dy: (dy @ w.T / (2 * ow.sqrt(x)), ow.sqrt(x).T @ dy)


@ow.composite
def waiting_product(x, w):
    return ow.sqrt(x[: int(x.shape[0])]) @ w


BY_ROW = {
    "product": lambda x, w: ow.sqrt(x) @ w,
    "two layers": lambda x, w: ow.tanh(ow.nn.relu(x @ w) @ w),
    "einsum": lambda x, w: ow.einsum("ij,kj->ik", ow.log(x), w),
    "softmax": lambda x, w: ow.nn.log_softmax(x @ w) * ow.nn.softmax(ow.sqrt(x)),
    "layer norm": lambda x, w: ow.nn.layer_norm(x @ w, w[0], w[1]),
    "cross entropy": lambda x, w: ow.nn.softmax_cross_entropy(x @ w, x)[:, None],
    "norm": lambda x, w: ow.vector_norm(ow.sqrt(x) @ w, 1, True),
    "sort": lambda x, w: ow.sort(ow.sqrt(x)) @ w,
    "general": lambda x, w: doubled_root(x * w[0]) @ w,
    "custom": scaled_root,
    "waiting": waiting_product,
}


def two_orders(total, sources):
    first = ow.gradients(total, sources)
    return [*first, *ow.gradients([ow.sum(g * g) for g in first], sources)]


def assert_as_if_left_out(branch, rows, w_value, *, batch="rows"):
    """The oracle is the same branch without a `where`, on the valid rows alone."""
    valid = np.array([True, False, True, False, False])
    spoiled = rows.copy()
    spoiled[1], spoiled[3], spoiled[4] = np.nan, 0, -np.inf
    x, w = ow.input("x", (batch, *rows.shape[1:]), "float64"), ow.Variable(w_value)
    y = branch(x, w)
    taken = ow.where(valid.reshape(-1, *[1] * (rows.ndim - 1)), y, 0)
    found = ow.evaluate(two_orders(ow.sum(taken**2), [x, w]), {x: spoiled})
    few = ow.input("few", (2, *rows.shape[1:]), "float64")
    wanted = ow.evaluate(two_orders(ow.sum(branch(few, w) ** 2), [few, w]), {few: rows[valid]})
    for dx, dw, few_dx, few_dw in [(*found[k : k + 2], *wanted[k : k + 2]) for k in (0, 2)]:
        assert not dx[~valid].any()
        np.testing.assert_allclose(dx[valid], few_dx, rtol=1e-9, equal_nan=False)
        np.testing.assert_allclose(dw, few_dw, rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize("name", BY_ROW)
def test_rows_that_are_not_taken_count_as_left_out(name):
    rng = np.random.default_rng(0)
    assert_as_if_left_out(BY_ROW[name], rng.uniform(0.5, 2, (5, 3)), rng.uniform(0.1, 0.5, (3, 3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "branch",
    [
        lambda x, w: ow.nn.max_pool2d(ow.nn.conv2d(ow.sqrt(x), w), 2),
        lambda x, w: ow.nn.conv2d_transpose(ow.sqrt(x), w, strides=2),
    ],
)
def test_images_that_are_not_taken_count_as_left_out(branch):
    rng = np.random.default_rng(0)
    assert_as_if_left_out(branch, rng.uniform(0.5, 2, (5, 4, 4, 2)), rng.normal(size=(3, 3, 2, 2)), batch=5)


def spoiled_convolution(options):
    """Gradients where the pixels that no taken window reads are NaN, and what they should be."""
    rng = np.random.default_rng(1)
    x = ow.input("x", (1, 7, 6, 2), "float32")
    w = ow.Variable(rng.uniform(1, 2, (3, 2, 2 // options.get("groups", 1), 4)).astype("float32"))
    y, image = ow.nn.conv2d(x, w, **options), rng.uniform(1, 2, x.shape).astype("float32")
    taken = np.isin(np.arange(y.size), rng.integers(0, y.size, 3)).reshape(y.shape)
    wanted = ow.evaluate(ow.gradients(y * taken, [x, w]), {x: image})
    assert 0 < np.count_nonzero(wanted[0]) < image.size
    function = ow.compile([x], ow.gradients(ow.where(taken, y, 0), [x, w]))
    return function, np.where(wanted[0] == 0, np.nan, image), wanted


@pytest.mark.parametrize("options", [{}, {"strides": 2, "groups": 2}, {"dilations": 2, "padding": "VALID"}])
def test_pixels_that_no_taken_window_reads(options, tmp_path):
    function, image, wanted = spoiled_convolution(options)
    ow.save(function, tmp_path / "f")
    for found, expected in zip([*function(image), *ow.load(tmp_path / "f")(image)], wanted * 2, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_masks_are_exported():
    onnxruntime = pytest.importorskip("onnxruntime")
    function, image, wanted = spoiled_convolution({"strides": 2, "groups": 2})
    x, w = ow.input("x", ("rows", 2)), ow.Variable(np.ones((2, 3), "float32"))
    product = ow.compile([x], two_orders(ow.where(x[:, :1] > 0, x @ w, 0) ** 2, [w]))
    rows = np.float32([[1, 2], [np.nan, np.nan]])
    # w = 1 gives y = 3, g = 2 x y, and the gradient of the sum of g² is 8 x y |x|².
    by_hand = [np.tile([[6], [12]], 3), np.tile([[120], [240]], 3)]
    for f, feed, results in [(function, image, wanted), (product, rows, by_hand)]:
        session = onnxruntime.InferenceSession(ow.onnx.export(f).SerializeToString())
        for found, expected in zip(session.run(None, {"x": feed}), results, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_rule_may_move_a_gradient_to_elements_that_are_not_taken():
    mirrored = ow.custom_gradient(lambda x: (x, lambda dy: dy[::-1] + 0.5 * x))
    x = ow.input("x", (3,))
    gradient = ow.gradients(ow.where(x < 2, mirrored(1 * x), 0), x)
    assert ow.evaluate(gradient, {x: [1, 2, 4]}).tolist() == [0.5, 1, 3]


@pytest.mark.parametrize("width", [(), (3,)])
def test_rows_that_a_segment_sum_leaves_out(width):
    rows, ids = np.multiply.outer([1, np.nan, 2], np.ones(width)), np.array([0, -1, 1])
    slope = ow.grad(lambda scale: ow.segment_sum(scale * rows, ids, 2).sum())(2.0)
    assert slope == np.nansum(rows)


def test_a_nan_that_a_taken_result_reads_stays():
    x, w = ow.input("x", (2, 2)), ow.Variable(np.ones((2, 1), "float32"))
    gradient = ow.gradients(ow.where([[True], [False]], x @ w, 0), w)
    np.testing.assert_array_equal(ow.evaluate(gradient, {x: [[np.nan, 2], [1, np.nan]]}), [[np.nan], [2]])


@pytest.mark.parametrize(
    "layer",
    [
        ow.nn.relu,
        ow.nn.dropout,
        lambda h: ow.clip(h, 0, 1),
        lambda h: ow.max(h, 1),
        lambda h: ow.logsumexp(h, 1),
        lambda h: ow.nn.max_pool2d(h, 2),
        lambda h: ow.nn.attention(h, h, h, causal=True),
    ],
)
def test_masks_that_only_route_values_add_no_work_to_products(layer):
    x, w = ow.input("x", (2, 4, 4, 3)), ow.Variable(np.ones((3, 3), "float32"))
    graph = ow.walk(two_orders(ow.sum(layer(x @ w @ w) ** 2), [w]))
    assert not [tensor for tensor in graph if tensor.op.kind == "reach"]
