import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import derivatives, run

import opweave as ow
from opweave import nn

INF = np.inf


@pytest.mark.parametrize("labels", [[0.0, 1.0, 0.0], [0, 1, 0], [False, True, False], 1])
def test_a_class_ruled_out(labels):
    loss, dx = derivatives(lambda x: nn.softmax_cross_entropy(x, labels), np.float32([-INF, 2, 2]))
    assert_allclose(loss, np.log(2), rtol=1e-7)
    assert_allclose(dx, [0, -0.5, 0.5], rtol=1e-7)


@pytest.mark.parametrize("dense", [True, False])
def test_a_class_ruled_out_is_as_good_as_absent_at_every_order(dense):
    def levels(x):
        classes = x.shape[0]
        found = [nn.softmax_cross_entropy(x, np.eye(classes)[1] if dense else 1)]
        for _ in range(3):
            found.append(ow.gradients(found[-1] ** 2 * np.arange(1, found[-1].size + 1), x))
        return found

    with_it, without = run(levels, np.array([0.3, -1, 2, -INF])), run(levels, np.array([0.3, -1, 2]))
    assert_allclose(with_it[1:], np.pad(without[1:], [(0, 0), (0, 1)]), rtol=1e-13)


@pytest.mark.parametrize("labels", [[1.0, 0.0, 0.0], 0])
def test_a_label_that_was_ruled_out_costs_infinity_but_has_a_gradient(labels):
    loss, dx = derivatives(lambda x: nn.softmax_cross_entropy(x, labels), np.float32([-INF, 2, 2]))
    assert loss == INF
    assert_allclose(dx, [-1, 0.5, 0.5], rtol=1e-7)


@pytest.mark.parametrize("labels", [[0.0, 0.0, 1.0], 2])
def test_huge_logits(labels):
    assert_allclose(
        run(lambda x: nn.softmax_cross_entropy(x, labels), np.float32([3e8] * 3)), np.log(3), 1e-7
    )


def test_a_nan_logit_is_not_hidden_by_a_label_of_zero():
    assert np.isnan(run(nn.softmax_cross_entropy, np.float32([np.nan, 1]), np.float32([0, 1])))
    assert np.isnan(run(nn.sigmoid_cross_entropy, np.float32([np.nan] * 2), np.float32([0, 1]))).all()


@pytest.mark.parametrize(("label", "dtype"), [(7, "int32"), (3, "uint8"), (-1, "int64")])
def test_a_label_out_of_range(label, dtype):
    with pytest.raises(IndexError, match=rf"softmax_cross_entropy.* {label} "):
        run(nn.softmax_cross_entropy, np.ones((2, 3), "float32"), np.array([0, label], dtype))


@pytest.mark.parametrize(
    ("loss", "labels", "shape"),
    [
        (nn.softmax_cross_entropy, np.ones((0, 3)), (0,)),
        (nn.softmax_cross_entropy, np.ones(0, int), (0,)),
        (nn.sigmoid_cross_entropy, np.ones((0, 3)), (0, 3)),
    ],
)
def test_no_rows(loss, labels, shape):
    assert [a.shape for a in derivatives(lambda x: loss(x, labels), np.ones((0, 3)))] == [shape, (0, 3)]


def test_no_classes_is_an_empty_sum():
    assert run(nn.softmax_cross_entropy, np.ones((2, 0)), np.ones((2, 0))).tolist() == [0, 0]


@pytest.mark.parametrize("loss", [nn.softmax_cross_entropy, nn.sigmoid_cross_entropy])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_loss_has_the_dtype_of_the_logits(loss, dtype):
    assert loss(np.ones((2, 3), dtype), np.ones((2, 3))).dtype == dtype


@pytest.mark.parametrize(
    ("loss", "logits", "labels", "message"),
    [
        (nn.softmax_cross_entropy, (2, 3), np.ones((2, 1)), "3 classes but the labels 1"),
        (nn.softmax_cross_entropy, (2, 3), np.ones(2), "labels must be integers, or have the shape"),
        (nn.softmax_cross_entropy, (2, 3), np.ones(4, int), "2 rows of logits but 4 labels"),
        (nn.softmax_cross_entropy, (), np.ones(()), "out of range for 0 dimensions"),
        (nn.sigmoid_cross_entropy, (2, 1), np.ones(2), "cannot broadcast"),
    ],
)
@pytest.mark.parametrize("known", [True, False])
def test_labels_of_the_wrong_shape(loss, logits, labels, message, known):
    fed = ow.input("labels", labels.shape if known else (None,) * labels.ndim, labels.dtype)
    with pytest.raises(ow.ShapeError, match=message):
        ow.evaluate(loss(np.ones(logits), fed), {fed: labels})


def test_sigmoid_cross_entropy_has_no_kink_at_zero():
    found = derivatives(lambda x: nn.sigmoid_cross_entropy(x, 0), np.float32(0), 3)
    assert_allclose(found, [np.log(2), 0.5, 0.25, 0], rtol=1e-7)


def test_sigmoid_cross_entropy_is_accurate_where_it_is_nearly_right():
    found = derivatives(lambda x: nn.sigmoid_cross_entropy(x, [0, 1]), np.float32([-50, 50]), 2)
    assert_allclose(found, np.exp(-50) * np.array([[1, 1], [1, -1], [1, 1]]), rtol=5e-7)


def test_sigmoid_cross_entropy_of_infinite_logits():
    x = np.float32([-INF, INF, -INF, INF, 3e38])
    found = derivatives(lambda x: nn.sigmoid_cross_entropy(x, [0, 1, 1, 0, 0]), x, 2)
    assert_array_equal(found, [[0, 0, INF, INF, x[-1]], [0, 0, -1, 1, 1], [0] * 5])
