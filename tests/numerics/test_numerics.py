import inspect

import numpy as np
import pytest

import opweave as ow


def blamed(function, *feeds):
    with pytest.raises(ow.NumericsError) as caught:
        function(*feeds)
    return caught.value


def failure(build, *arrays):
    inputs = [ow.input(f"x{n}", np.shape(array)) for n, array in enumerate(arrays)]
    return blamed(ow.compile(inputs, build(*inputs), check_numerics=True), *arrays)


def line():
    return inspect.currentframe().f_back.f_lineno


def test_a_gan_that_fails_in_a_gradient_at_step_3000():
    critic, generator, expected = gan(check_numerics=True)
    real = np.ones((8, 4), "f")
    for _ in range(2999):
        critic(real), generator()
    before = [variable.numpy() for variable in critic.variables]
    error = blamed(critic, real)
    assert (error.source.line, error.order, error.forward.op.name) == (expected, 1, "sqrt")
    assert str(error).startswith("the gradient of penalty/sqrt gives")
    np.testing.assert_equal([variable.numpy() for variable in critic.variables], before)
    with pytest.raises(ow.NumericsError) as again:
        critic(**error.feeds)
    assert str(again.value) == str(error)


def gan(**options):
    """Its critic takes the root of zero at step 3,000, which is finite, but its slope is not."""
    ow.seed(0)
    train = ow.train
    make = train.Sequential(train.Dense(8, ow.tanh), train.Dense(4), name="generator")
    judge = train.Sequential(train.Dense(6, ow.tanh), train.Dropout(0.3), train.Dense(3), name="critic")

    def score(x):
        logits = judge(x, training=True) + np.array([0, 0, -np.inf], "f")
        return ow.nn.softmax(logits)[:, 0].mean()

    real, steps = ow.input("real", (8, 4)), ow.Variable(1.0, "steps")
    fake = make(ow.random.normal(size=(8, 2)))
    gap = score(fake) - score(real)
    with ow.scope("penalty"):
        penalty, expected = ow.sqrt((gap**2 + 1) * abs(steps - 3000)), line()
    updates = train.Adam(1e-4).updates(gap + 1e-3 * penalty, judge.variables) | {steps: steps + 1}
    critic = ow.compile([real], gap, updates, name="critic", **options)
    updates = train.Adam(1e-4).updates(-score(fake), make.variables)
    return critic, ow.compile([], fake, updates, name="generator", **options), expected


@pytest.mark.parametrize(
    ("build", "arrays", "start"),
    [
        (lambda x: ow.tanh(ow.log(x)).sum(), [[1, -2]], "log gives nan at index (1,): log(-2)"),
        (lambda x: ow.exp(x) - ow.exp(x), [100], "exp gives inf: exp(100)"),
        (lambda x, y: x @ y, [[[1, 2]], [[1], [np.nan]]], "the feed of 'x1' holds nan at index (1, 0)"),
        (lambda x: x + 1, [-np.inf], "the feed of 'x0' holds -inf"),
        (
            lambda x: (x @ x.T) * 0,
            [[[1e30, 1]]],
            "matmul gives inf: dot of values as large as 1e+30 and 1e+30",
        ),
        (lambda x: ow.gradients(ow.sqrt(x), x), [0], "the gradient of sqrt gives inf"),
        (lambda x: ow.gradients(ow.gradients(x**1.5, x), x), [0], "derivative 2 of pow gives inf"),
        # What was thrown away is not to blame.
        (lambda x: ow.where(x > 0, ow.sqrt(x), ow.log(x)), [[4, -1]], "log gives nan"),
        (lambda x: ow.sqrt(x)[1:].sum() + ow.acos(x).sum(), [[-1, 2]], "acos gives nan"),
        (lambda x: ow.take(ow.sqrt(x), [1, 1]).sum() / (x[1] - 2), [[-1, 2]], "divide gives inf"),
        (
            lambda x: (ow.sqrt(x) @ np.ones((2, 3), "f"))[0] * ow.log(x[1, 0]),
            [[[1, 2], [-1, 1]]],
            "log gives nan",
        ),
        (lambda x: ow.cumsum(ow.sqrt(x))[0] + ow.log(x[1]), [[1, -1]], "log gives nan"),
        # A mask is meant, but not a row of nothing else, nor a zero times it.
        (
            lambda x: ow.nn.softmax(ow.where(x > 0, ow.exp(x), -np.inf)),
            [[-1, 1, 99]],
            "exp gives inf at index (2,)",
        ),
        (
            lambda x: ow.nn.softmax(ow.where(x > 0, x, -np.inf)),
            [[-1, -1]],
            "softmax gives nan at index (0,): subtract(-inf, -inf)",
        ),
        (
            lambda x: ow.nn.softmax(x) * ow.nn.log_softmax(x),
            [[0, -np.inf]],
            "multiply gives nan at index (1,): multiply(0, -inf)",
        ),
        (lambda x: ow.sort(ow.log(x)), [[1, -1]], "log gives nan"),
        (lambda x: ow.astype(x, "float16"), [1e6], "astype gives inf"),
        (lambda x: x + 1j * ow.constant(np.inf), [1], "multiply gives (nan+infj)"),
        (lambda x: ow.log(ow.constant(0.0)), [1], "log gives -inf"),
    ],
)
def test_the_source_is_named(build, arrays, start):
    error = failure(build, *arrays)
    assert str(error).startswith(start)
    assert error.source.file == __file__
    np.testing.assert_equal(list(error.feeds.values()), [np.array(a, "f") for a in arrays])


def test_a_mask_alone_passes():
    x = ow.input("x", (3,))
    y = ow.nn.softmax(ow.where(x > 0, x, -np.inf))
    function = ow.compile([x], [y, ow.gradients(y[2], x)], check_numerics=True)
    np.testing.assert_array_equal(function([-1, 1, 1]), [[0, 0.5, 0.5], [0, -0.25, 0.25]])


def test_a_sparse_update_stays_in_place_and_is_held_back():
    table, ids, x = ow.Variable(np.ones((9000, 2), "f")), ow.input("ids", (2,), "int64"), ow.input("x", ())
    slope = ow.gradients(table[ids] / x, table)
    step = ow.compile([ids, x], [], {table: table - slope}, check_numerics=True)
    step([1, 5], 1)
    assert str(blamed(step, [2, 3], 0)).startswith("the gradient of divide gives inf")
    assert table.numpy()[:6, 0].tolist() == [1, 0, 1, 1, 1, 0]
    assert len(table._buffers) == 1


def test_sizes_that_depend_on_data():
    error = failure(lambda x: ow.log(x[x < 1]).sum(), [3, 0.5, -1])
    assert str(error).startswith("log gives nan at index (1,)")
    assert [array.tolist() for _, array in error.inputs] == [[0.5, -1]]


def test_watching_records_the_first_failure_and_goes_on():
    x, w = ow.input("x", ()), ow.Variable(4.0, "w")
    step = ow.compile([x], ow.sqrt(w), {w: w - x})
    step.start_timing()
    step.watch_numerics()
    np.testing.assert_array_equal([step(np.array(3, "f")) for _ in range(4)], [2, 1, np.nan, np.nan])
    assert w.numpy() == -8
    assert (step.failure.call, str(step.failure)[:25]) == (3, "sqrt gives nan: sqrt(-2),")
