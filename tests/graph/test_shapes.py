import inspect

import numpy as np
import pytest

import opweave as ow


def test_sizes_stay_symbolic_and_known_ones_are_ints():
    x = ow.input("x", ("batch", 28, 28, 1))
    y = ow.nn.max_pool2d(ow.nn.conv2d(x, np.zeros((3, 3, 1, 4), "f")), 2)
    assert y.reshape(x.shape[0], -1).shape == (x.shape[0], 784)
    assert y.reshape(-1, 196).shape == (x.shape[0] * 4, 196)
    assert repr(y.named("pooled")) == "<Tensor pooled: (batch, 14, 14, 4) float32>"
    assert type(y.shape[1]) is int


def test_a_symbolic_size_works_as_a_value():
    x = ow.input("x", ("T",))
    (length,) = x.shape
    got = ow.evaluate([x / length, ow.constant(np.arange(9))[:length], x * length**-0.5], {x: [4, 8, 4, 8]})
    assert [a.tolist() for a in got] == [[1, 2, 1, 2], [0, 1, 2, 3], [2, 4, 2, 4]]
    assert got[0].dtype == got[2].dtype == np.float32


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + np.zeros(4), r"add: sizes 3 and 4 .*\(x: \(batch, 8, 8, 3\), y: \(4,\)\)"),
        (
            lambda x: x @ np.zeros((4, 2)),
            r"matmul: a has 3 columns but b has 4 rows \(a: \(batch, 8, 8, 3\), b: \(4, 2\)\)",
        ),
        (
            lambda x: ow.nn.conv2d(x, np.zeros((3, 3, 4, 16))),
            r"conv2d: x has 3 channels but the filter expects 4 \(x: .*, filter: .*\)",
        ),
        (lambda x: ow.nn.softmax(x, 4), r"softmax: axis 4 is out of range for 4 dimensions \(logits: .*\)"),
    ],
)
def test_a_mismatch_raises_on_the_users_line(build, message):
    line = inspect.getsourcelines(build)[1]
    with pytest.raises(ow.ShapeError, match=rf"^{message}, at test_shapes.py:{line}$"):
        build(ow.input("x", ("batch", 8, 8, 3)))


def test_a_mismatch_that_only_feeds_reveal_names_the_line_too():
    a, b = ow.input("a", (None,)), ow.input("b", (None,))
    total, line = a + b, inspect.currentframe().f_lineno
    with pytest.raises(ow.ShapeError, match=rf"add: .*\(x: \(2,\), y: \(3,\)\), at test_shapes.py:{line}"):
        ow.evaluate(total, {a: [1, 2], b: [1, 2, 3]})


@pytest.mark.parametrize(
    ("dtype", "scalar", "wanted"),
    [
        ("f2", 0.1, "f2"),
        ("f4", 2, "f4"),
        ("f8", 0.1, "f8"),
        ("i1", 2, "i1"),
        ("i8", 0.5, "f4"),
        ("f4", np.float64(1), "f8"),
        ("f4", 1j, "c8"),
    ],
)
def test_python_scalars_never_widen(dtype, scalar, wanted):
    assert (ow.input("x", (), dtype) * scalar).dtype == wanted


def test_a_scalar_keeps_full_precision_beside_float64():
    assert ow.evaluate(ow.constant(1, "float64") * 0.1) == 0.1
    assert ow.constant(0.1).dtype == np.float32


def test_an_integer_beyond_the_dtype_compares_and_divides_by_value_but_does_not_add():
    x = ow.constant(np.uint8([0, 255]))
    assert np.all(ow.evaluate([x != -1, x < 300]))
    assert ow.evaluate(x / 256).tolist() == [0, 255 / 256]
    with pytest.raises(OverflowError, match=r"add: .*300"):
        x + 300


def test_a_tensor_has_no_truth_value():
    with pytest.raises(TypeError, match=r"ow\.where"):
        bool(ow.input("x", ()) > 0)


def test_residual_blocks_keep_their_sizes_plain():
    y = x = ow.input("x", (1, "h", "w", 2))
    for _ in range(50):
        y = y + ow.nn.conv2d(y, np.zeros((3, 3, 2, 2), "f"), padding=1)
    assert y.shape == x.shape


def test_sizes_that_meet_again_and_again_stay_one_short_formula():
    x, a, b = (ow.input(name, (name,)) for name in "xab")
    y = x
    for _ in range(500):
        y = b + (y + a)
    assert len(repr(y.shape)) < 30
    function = ow.compile([x, a, b], y[0] * y.shape[0])
    assert function([1], [1, 2, 3], [0]) == 501 * 3
    with pytest.raises(ow.ShapeError, match="do not broadcast"):
        function([1], [1, 2, 3], [0, 0])
