"""What the recorded cases leave out: some ops, some attributes, and errors."""

import inspect

import numpy as np
import pytest

import opweave as ow
from opweave import tf

X = np.arange(12.0).reshape(3, 4)
IMAGE, ONES = np.ones((1, 4, 4, 2)), [1, 1, 1, 1]


def test_arguments_come_in_tensorflows_order():
    assert list(inspect.signature(tf.Split).parameters) == ["axis", "value", "num_split", "name"]
    assert ow.evaluate(tf.Split(1, X, 2))[1].tolist() == X[:, 2:].tolist()
    assert ow.evaluate(tf.Fill([2], 3)).tolist() == [3, 3]


def test_a_name_can_be_probed():
    x = ow.input("x", (3, 4))
    step = ow.compile([x], tf.Relu(features=x - 1, name="hidden") * 2)
    assert step.probe("hidden", X).tolist() == (X - 1).clip(0).tolist()


def test_const_keeps_its_precision():
    assert ow.evaluate(tf.Const(value=0.1, dtype="float64")) == 0.1


def test_shapes_as_arguments_stay_known():
    x = ow.input("x", ("batch", 6))
    assert tf.Fill(tf.Shape(x), 1.0).shape == x.shape
    assert tf.Reshape(x, tf.Const([-1, 2, 3], "int32")).shape == (x.shape[0], 2, 3)


def test_a_placeholder_is_optional():
    x = tf.PlaceholderWithDefault(input=tf.Const([1, 2], "float32"), shape=[-1])
    step = ow.compile([x], [x * 2, ow.gradients(x * x, x)])
    assert np.array(step()).tolist() == [[2, 4], [2, 4]]
    assert step([5, 6, 7])[0].tolist() == [10, 12, 14]


def test_a_placeholder_passes_on_what_is_no_constant():
    w = ow.Variable(np.ones(2))
    y = tf.PlaceholderWithDefault(tf.RefIdentity(w), [2])
    w.assign([3, 4])
    assert ow.evaluate(ow.gradients(y * y, w)).tolist() == [6, 8]


def test_prevent_gradient_raises_its_message():
    x = ow.input("x", ())
    with pytest.raises(LookupError, match="not through here"):
        ow.gradients(tf.PreventGradient(x, "not through here"), x)


def test_bad_indices_can_be_ignored():
    indices = [[2], [7], [-1]]
    assert ow.evaluate(tf.GatherNd(X[0], indices, "IGNORE")).tolist() == [2, 0, 0]
    assert ow.evaluate(tf.ScatterNd(indices, [1, 2, 3], [3], "IGNORE")).tolist() == [0, 0, 1]


def test_a_convolution_finds_its_groups(rng):
    x, w = rng.normal(size=(1, 3, 3, 4)), rng.normal(size=(1, 1, 2, 6))
    wanted = np.concatenate([x[..., :2] @ w[0, 0, :, :3], x[..., 2:] @ w[0, 0, :, 3:]], -1)
    np.testing.assert_allclose(ow.evaluate(tf.Conv2D(x, w, ONES, "SAME")), wanted)


def test_input_sizes_may_be_height_and_width():
    found = tf.Conv2DBackpropInput([4, 4], np.ones((1, 1, 3, 2)), IMAGE, ONES, "SAME")
    np.testing.assert_array_equal(ow.evaluate(found), np.full((1, 4, 4, 3), 2))


def test_labels_get_a_gradient():
    labels = ow.constant([[0.25, 0.75]], "float64")
    loss, _ = tf.SoftmaxCrossEntropyWithLogits(np.log([[1.0, 3.0]]), labels)
    np.testing.assert_allclose(ow.evaluate(ow.gradients(loss, labels)), -np.log([[0.25, 0.75]]))


def test_edit_distance_with_empty_sequences():
    hypothesis, truth = ([[0, 0]], [5], [3, 1]), ([[1, 0], [1, 1]], [5, 6], [3, 2])
    assert ow.evaluate(tf.EditDistance(*hypothesis, *truth)).tolist() == [np.inf, 1, 0]
    assert ow.evaluate(tf.EditDistance(*hypothesis, *truth, normalize=False)).tolist() == [1, 2, 0]


def test_equal_shapes_need_no_sums():
    assert [axes.tolist() for axes in ow.evaluate(tf.BroadcastGradientArgs([1, 2], [1, 2]))] == [[], []]


def test_a_slice_at_a_fed_offset_keeps_its_shape():
    begin = ow.input("begin", (2,), "int32")
    y = tf.Slice(X, begin, [2, 2])
    assert y.shape == (2, 2)
    assert ow.evaluate(y, {begin: [1, 2]}).tolist() == X[1:, 2:].tolist()


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tf.Gather(X, [7]), IndexError, "Gather.*7"),
        (lambda: tf.GatherV2(X, [-1], 1), IndexError, "GatherV2.*-1"),
        (lambda: tf.GatherNd(X, [[0, 7]]), IndexError, "GatherNd.*7"),
        (lambda: tf.ScatterNd([[7]], [1.0], [3]), IndexError, "ScatterNd.*7"),
        (lambda: tf.UnsortedSegmentSum([1.0], [7], 3), IndexError, "UnsortedSegmentSum.*7"),
        (lambda: tf.DynamicStitch([[-2, 0]], [[1.0, 2.0]]), IndexError, "DynamicStitch.*-2"),
        (lambda: tf.Slice(X, [2, 0], [2, 1]), IndexError, "Slice.*2"),
        (lambda: tf.Slice(X, [-1, 0], [1, 1]), IndexError, "Slice.*-1"),
        (
            lambda: tf.EditDistance([[7, 0]], [1], [1, 1], [[0, 0]], [1], [1, 1]),
            IndexError,
            "EditDistance.*7",
        ),
        (lambda: tf.Unpack(X, 2), ValueError, "3 places, not 2"),
        (lambda: tf.SplitV(X, [1, 1], 0, 2), ValueError, "add up to 2, not 3"),
        (lambda: tf.Tile(X, [2]), ValueError, "multiples must be a list of 2"),
        (lambda: tf.Fill([2], [1, 2]), ValueError, "value must have 0 axes"),
        (lambda: tf.DiagPart(X), ValueError, "3 and 4"),
        (lambda: tf.MirrorPad(X, [[0, 0], [1, 1]], "WRAP"), ValueError, "REFLECT"),
        (lambda: tf.ConcatOffset(0, [[1, 2], [1, 3]]), ValueError, "must be equal"),
        (lambda: tf.MaxPool(IMAGE, [2, 1, 1, 1], ONES, "SAME"), ValueError, "ksize must be 1 for the batch"),
        (lambda: tf.AvgPool(IMAGE, ONES, ONES, "EXPLICIT"), ValueError, "padding must be one of"),
        (lambda: tf.AvgPool(IMAGE, ONES, ONES, "SAME", "CHWN"), ValueError, "data_format"),
        (lambda: tf.Conv2D(IMAGE, np.ones((1, 1, 3, 1)), ONES, "SAME"), ValueError, "channels"),
        (lambda: tf.QuantizeAndDequantizeV3(X, 2.0, 1.0, 8), ValueError, "below its start"),
        (lambda: tf.PlaceholderWithDefault(X, [3, 5]), ValueError, "does not have the shape"),
        (lambda: tf.CheckNumerics([np.inf], "logits"), FloatingPointError, "logits.*Inf"),
    ],
)
def test_errors(build, error, message):
    with pytest.raises(error, match=message):
        ow.evaluate(build())
