"""Random ops that are built only when the graph is fed behave like any others."""

import numpy as np
import pytest

import opweave as ow


@ow.composite
def noisy(x):
    return x * ow.random.uniform(1, 2, int(x.shape[0]), x.dtype)


@ow.composite
def noisy_if_long(x):
    """No trial on a stand-in meets its random op."""
    return noisy(x) if int(x.shape[0]) > 20 else x


@ow.composite
def twice_noisy(x):
    return noisy(noisy(x))


@ow.composite
def noisy_after_a_mask(x):
    """The inner composite waits once more, for the number of elements that are chosen."""
    return noisy(x[: int(x.shape[0])][x > -1]).reshape(x.shape)


@ow.composite
def with_a_rule(x):
    return x * ow.random.uniform(1, 2, x.shape, x.dtype)


@with_a_rule.gradient
def _(dy, y, x):
    return dy * (y / x)[: int(x.shape[0])]  # only the rule waits


LATE = [noisy, noisy_if_long, twice_noisy, noisy_after_a_mask, with_a_rule]
ONES = np.ones(32)


def fed():
    return ow.input("x", ("n",), "float64")


def apart(a, b):
    return not np.isin(a, b).any()


@pytest.mark.parametrize("op", LATE, ids=lambda op: op.name)
def test_each_call_draws_anew_and_its_derivatives_see_that_draw(op):
    x = fed()
    y = op(x)
    slope = ow.gradients(y * y, x)
    function, seen = ow.compile([x], [y, slope, ow.gradients(slope, x)]), []
    for count in (32, 32, 40, 32):
        factor, first, second = function(np.ones(count))
        np.testing.assert_allclose([first, second], [2 * factor**2] * 2, rtol=1e-13)
        assert apart(factor, seen)
        seen.extend(factor)


def test_equal_nodes_and_the_ops_within_one_draw_apart():
    @ow.composite
    def pair(x):
        return [ow.random.uniform(size=int(x.shape[0]), dtype=x.dtype) for _ in range(2)]

    x = fed()
    draws = ow.compile([x], [*pair(x), *pair(x)])(ONES)
    assert len(np.unique(draws)) == 4 * 32


def test_a_rule_that_waits_draws_anew():
    @ow.composite
    def shaken(x):
        return x

    shaken.gradient(lambda dy, _y, x: dy * ow.random.uniform(size=int(x.shape[0])))
    x = fed()
    function = ow.compile([x], ow.gradients(shaken(x), x))
    assert apart(function(ONES), function(ONES))


def test_a_draw_that_a_composite_captures_advances():
    noise, x = ow.random.normal(size=32), fed()
    function = ow.compile([x], ow.composite(lambda x: x[: int(x.shape[0])] * noise)(x))
    assert apart(function(ONES), function(ONES))


def test_a_seed_repeats_them_in_any_function_and_leaves_other_ops_alone():
    ow.seed(0)
    x = fed()
    plain = ow.evaluate(ow.random.normal(size=4))
    ow.seed(0)
    y = noisy_if_long(x)
    np.testing.assert_array_equal(ow.evaluate(ow.random.normal(size=4)), plain)
    forward, backward = ow.compile([x], y), ow.compile([x], ow.gradients(y, x), fuse=False)
    first, second = forward(ONES), backward(ONES)
    assert apart(first, second)
    ow.seed(0)
    np.testing.assert_array_equal([backward(ONES), forward(ONES)], [first, second])
    ow.seed(0)
    np.testing.assert_array_equal(ow.evaluate(noisy_if_long(x), {x: ONES}), first)
    ow.seed(1)
    assert apart(forward(ONES), first)


def test_probes_and_failed_steps_do_not_count():
    x, index = fed(), ow.input("index", (), "int64")
    y = noisy(x)
    function = ow.compile([x, index], [y, y[index]], check_numerics=True)
    function(ONES, 0)
    ahead = function.probe(y, ONES, 0)
    function.profile(ONES, 0)
    with pytest.raises(IndexError):
        function(ONES, 99)
    with pytest.raises(ow.NumericsError):
        function(ONES * np.inf, 0)
    np.testing.assert_array_equal(function(ONES, 0)[0], ahead)


@pytest.mark.parametrize("op", [noisy, with_a_rule], ids=lambda op: op.name)
@pytest.mark.parametrize("calls", [0, 2])
@pytest.mark.filterwarnings("ignore:.*no installed plugin publishes")
def test_a_loaded_function_goes_on_where_the_saved_one_was(op, calls, tmp_path):
    x = fed()
    y = op(x)
    saved = {"forward": ow.compile([x], y), "backward": ow.compile([x], ow.gradients(y, x))}
    for _ in range(calls):
        saved["forward"](ONES)
    ow.save(saved, tmp_path / "model")
    loaded = ow.load(tmp_path / "model")
    for name in ("forward", "backward", "forward"):
        np.testing.assert_array_equal(loaded[name](ONES), saved[name](ONES))


def test_under_jit_and_the_transforms():
    function = ow.jit(ow.value_and_grad(lambda x: ow.sum(noisy_after_a_mask(x))))
    (total, slope), (_, later) = function(ONES), function(ONES)
    np.testing.assert_allclose(slope.sum(), total, rtol=1e-13)
    assert apart(slope, later)
    np.testing.assert_array_equal(*ow.jvp(noisy_after_a_mask, (ONES,), (ONES,)))


def test_a_composite_that_never_draws_adds_no_variable():
    x = ow.input("x", None)
    function = ow.compile([x], ow.gradients(ow.mean(x, -1), x))
    function(ONES)
    assert function.variables == []
    assert [stream.numpy()[1] for stream in ow.random_streams(function.outputs)].count(1) == 0


@pytest.mark.slow
def test_a_bridge_refuses_them():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="pass the noise as an argument"):
        ow.to_torch(noisy_after_a_mask)(torch.ones(3))
