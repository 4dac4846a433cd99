"""`ow.cut`: two functions, called one after the other, give what the whole graph gives."""

import numpy as np
import pytest

import opweave as ow


def both_passes(loss_of, arrays, **options):
    """Return the cut of a loss, having compared its two passes with the uncut gradients."""
    inputs = [
        ow.input(f"x{n}", ("rows", *x.shape[1:]) if n == 0 else x.shape, x.dtype)
        for n, x in enumerate(arrays)
    ]
    loss, upstream = loss_of(*inputs), ow.input("upstream", (), "float64")
    gradients = ow.gradients(loss_of(*inputs), inputs, upstream)  # of a second copy, to be merged
    cut = ow.cut([loss], gradients, [upstream], **{"lasting": inputs, **options})
    _, *residuals = ow.compile(inputs, [loss, *cut.residuals])(*arrays)
    found = ow.compile([*cut.inputs, upstream], cut.backward(()))(*residuals, 2.0)
    for gradient, wanted in zip(found, ow.compile([*inputs, upstream], gradients)(*arrays, 2.0), strict=True):
        np.testing.assert_allclose(gradient, wanted, rtol=1e-12)
    return cut, inputs


def test_arithmetic_is_repeated_from_an_input_that_lasts(rng):
    cut, inputs = both_passes(lambda x: ow.sum(ow.exp(ow.sin(x))), [rng.normal(size=(3, 2))])
    assert len(cut.residuals) == 1
    assert cut.residuals[0] is inputs[0]


def test_an_input_that_does_not_last_is_never_a_residual_itself(rng):
    cut, inputs = both_passes(lambda x: ow.sum(x * x), [rng.normal(size=(3, 2))], lasting=())
    assert not set(cut.residuals) & set(inputs)


@pytest.mark.parametrize(("recompute", "count"), [(None, 1), (True, 0)])
def test_a_product_is_saved_unless_told_otherwise(rng, recompute, count):
    arrays = [rng.normal(size=(3, 2)), rng.normal(size=(2, 2))]
    cut, inputs = both_passes(lambda x, w: ow.sum(ow.sin(x @ w)), arrays, recompute=lambda _: recompute)
    assert len(set(cut.residuals) - set(inputs)) == count


def test_an_effect_happens_once():
    calls, noted = [], ow.op(lambda x: x.spec, effectful=True)
    noted.host(lambda x: calls.append(None) or x)
    x, upstream = ow.input("x", (2,)), ow.input("upstream", (2,))
    y = noted(x)
    cut = ow.cut([y], [y * upstream], [upstream], lasting=[x], recompute=lambda _: True)
    _, *residuals = ow.compile([x], [y, *cut.residuals])([1, 2])
    assert ow.compile([*cut.inputs, upstream], cut.backward(()))(*residuals, [3, 4])[0].tolist() == [3, 8]
    assert len(calls) == 1


def test_an_upstream_gradient_may_be_left_out():
    x, a, b = (ow.input(name, (2,)) for name in "xab")
    cut = ow.cut([x * x], [x * a + b], [a, b], lasting=[x])
    assert ow.compile([*cut.inputs, b], cut.backward([a]))([1, 2], [3, 4])[0].tolist() == [3, 4]


def test_a_scalar_can_be_a_size():
    count = ow.input("count", (), "int64")
    assert ow.compile([count], ow.ones(2 * ow.size_of(count)))(3).shape == (6,)
    with pytest.raises(TypeError, match="an integer scalar"):
        ow.size_of(ow.input("x", ()))
