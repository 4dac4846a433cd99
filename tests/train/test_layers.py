import numpy as np
import pytest
from oracles import assert_computes
from scipy.signal import correlate

import opweave as ow
from opweave_train import Conv2D, Dense, Flatten, Layer, Sequential, he_normal

rng = np.random.default_rng(0)


def apply(layer, array):
    x = ow.input("x", ("batch", *array.shape[1:]), array.dtype)
    return ow.evaluate(layer(x), {x: array})


def names(layer):
    return [variable.name for variable in layer.variables]


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 7)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_dense(shape, dtype, tolerance):
    layer, x = Dense(3, ow.tanh, bias_initializer=he_normal), rng.normal(size=shape).astype(dtype)
    y = apply(layer, x)
    weights, bias = (variable.numpy() for variable in layer.variables)
    assert y.dtype == weights.dtype == bias.dtype == dtype
    assert_computes(y, lambda x, w, b: np.tanh(x @ w + b), [x, weights, bias], tolerance)


@pytest.mark.parametrize(
    ("options", "margins"),
    [
        ({}, [(1, 1), (0, 1)]),
        ({"padding": "VALID", "strides": 2}, [(0, 0), (0, 0)]),
        ({"padding": "VALID", "dilations": 2}, [(0, 0), (0, 0)]),
        ({"groups": 2}, [(1, 1), (0, 1)]),
    ],
)
def test_conv2d(options, margins):
    layer = Conv2D(6, (3, 2), ow.nn.relu, bias_initializer=he_normal, **options)
    x = rng.normal(size=(2, 7, 6, 4))
    y = apply(layer, x)
    stride, dilation, groups = (options.get(name, 1) for name in ("strides", "dilations", "groups"))
    filters = np.zeros((2 * dilation + 1, dilation + 1, 4 // groups, 6))
    filters[::dilation, ::dilation] = layer.weights.numpy()
    inputs = np.split(np.pad(x, [(0, 0), *margins, (0, 0)]), groups, axis=-1)
    planes = [correlate(inputs[k * groups // 6], filters[None, ..., k], "valid") for k in range(6)]
    expected = np.concatenate(planes, axis=-1)[:, ::stride, ::stride] + layer.bias.numpy()
    np.testing.assert_allclose(y, np.maximum(expected, 0), rtol=1e-10)


def test_sequential_applies_layers_and_functions_in_order():
    model = Sequential([Flatten(), Dense(4, use_bias=False), ow.sin, Dense(2, use_bias=False)])
    x = rng.normal(size=(5, 2, 3))
    y = apply(model, x)
    first, second = (variable.numpy() for variable in model.variables)
    np.testing.assert_allclose(y, np.sin(x.reshape(5, 6) @ first) @ second, rtol=1e-10)


@pytest.mark.parametrize(
    ("given", "fed", "expected"),
    [(None, "int64", "float32"), ("float64", "float32", "float64"), ("float32", "float64", "float32")],
)
def test_dtype_reaches_the_layers_inside(given, fed, expected):
    model = Sequential(Dense(2), Sequential(Dense(2)), dtype=given)
    y = model(ow.input("x", (1, 3), fed))
    assert {tensor.dtype.name for tensor in (y, *model.variables)} == {expected}


def test_scopes_follow_the_nesting():
    inner = Sequential(Dense(2, use_bias=False), Dense(2, use_bias=False, name="dense"))
    model = Sequential(Conv2D(2, 1, use_bias=False), inner, Dense(2), Dense(1, use_bias=False), name="net")
    y = model(ow.input("x", (1, 2, 2, 3)))
    assert y.info.scope == ("net", "dense_2")
    assert y.info.source.file == __file__
    assert names(model) == [
        "net/conv2d/weights",
        "net/sequential/dense_2/weights",
        "net/sequential/dense/weights",
        "net/dense/weights",
        "net/dense/bias",
        "net/dense_2/weights",
    ]


def test_unnamed_outermost_layers_get_scopes_of_their_own():
    x = ow.input("x", (1, 3))
    assert Dense(2)(x).info.scope != Dense(2)(x).info.scope


def test_a_layer_used_twice_has_its_variables_once():
    shared, x = Dense(3), ow.input("x", (1, 3))
    model = Sequential(shared, Sequential(shared))
    model(x)
    model(x)
    assert [id(variable) for variable in model.variables] == [id(shared.weights), id(shared.bias)]


def test_a_custom_layer_owns_what_its_attributes_hold():
    class Gated(Layer):
        def __init__(self):
            super().__init__(name="gated")
            self.gate, self.unused = Dense(1, use_bias=False), Dense(1)
            self.branches = {"left": [Dense(1, use_bias=False)]}
            self.gate.owner = self  # a cycle

        def build(self, x):
            self.scale = self.new_variable("scale", (self.features(x),), ow.train.ones)

        def forward(self, x, offset, *, training):
            return self.gate(x * self.scale) * self.branches["left"][0](x) + offset

    model = Gated()
    model(ow.input("x", (4, 3)), 1.0)
    assert names(model) == ["gated/scale", "gated/gate/weights", "gated/branches_left_0/weights"]


def test_training_reaches_nested_layers():
    seen = []

    class Witness(Layer):
        def forward(self, x, *, training):
            seen.append(training)
            return x

    model, x = Sequential(Sequential(Witness())), ow.input("x", (1,))
    model(x, training=True)
    model(x)
    assert seen == [True, False]
    assert model.variables == []


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: Sequential(Dense(2)).variables, RuntimeError, "call it on a tensor first"),
        (lambda: Dense(0), ValueError, "units must be a positive integer, not 0"),
        (lambda: Dense(2.5), ValueError, "units must be a positive integer"),
        (lambda: Dense(2, "relu"), TypeError, "such as ow.nn.relu"),
        (lambda: Dense(2, initializer="he_normal"), TypeError, "initializer must be a function such as"),
        (lambda: ow.train.Embedding(2, 2, initializer=np.eye(2)), TypeError, "must be a function"),
        (lambda: Dense(2, dtype="int32"), TypeError, "must be a float"),
        (
            lambda: Dense(2, name="head")(ow.input("x", (3, "n"))),
            ow.ShapeError,
            r"'head'.*fixed size \(x: \(3, n\)\)",
        ),
        (lambda: Dense(2)(ow.input("x", None)), ow.ShapeError, "any shape"),
        (
            lambda: Dense(2, initializer=lambda _: np.ones(3))(np.ones((1, 4))),
            ValueError,
            r"\(3,\), not \(4, 2\)",
        ),
        (lambda: Conv2D(2, (1, 2, 3)), ValueError, "window must be"),
        (lambda: Conv2D(4, 1, groups=2)(np.ones((1, 2, 2, 3))), ow.ShapeError, "2 groups must divide"),
        (lambda: Flatten()(1.0), ow.ShapeError, "batch axis"),
        (lambda: Sequential(Flatten), TypeError, "neither a layer instance nor a function"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_another_width_after_the_first_call_is_refused():
    layer = Dense(2)
    layer(ow.input("x", (1, 3)))
    with pytest.raises(ow.ShapeError, match=r"\(1, 4\).*\(3, 2\).*test_layers\.py"):
        layer(ow.input("x", (1, 4)))
