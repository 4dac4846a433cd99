"""Every op of every built-in plugin goes through the checker. Choose with `-k nn.` or `-k math.exp`."""

import numpy as np
import pytest
from scipy import special

import opweave as ow
from opweave import registry
from opweave.checker import runs, tangents
from opweave.checker.checks import Checks, samples_of

OPS = {
    f"{plugin}.{name}": op
    for plugin, entry in registry.entries(registry.PLUGINS).items()
    if entry.distribution.startswith("opweave ")
    for name, op in ow.published_ops(entry.load()).items()
}
THIRD_ORDER = {"opweave_nn.activations", "opweave_nn.convolution", "opweave_nn.pooling"}
# The quick suite checks vmap and jvp of these, which are of all kinds, and the slow one those of the others.
ALWAYS_TRANSFORMED = {"array.take", "math.sort", "math.cumsum", "math.matmul", "math.max", "nn.conv2d"}
# Their second derivatives are large graphs, so only the slow suite checks them.
LONG_TO_CHECK = {
    f"linalg.{name}"
    for name in "eig eigenvector_sum expm lstsq pinv_product qr singular_vector_sum svd".split()
}
LONG_TO_CHECK |= {
    f"routines.{name}" for name in "convolve interp logaddexp2 order_statistics polyval quantile sinc".split()
}
LONG_TO_CHECK |= {name for name in OPS if name.startswith("jax.")}
LONG_TO_CHECK |= {name for name in OPS if name.startswith("special.")} - {"special.gammaln", "special.ndtri"}
LONG_TO_CHECK |= {
    f"linalg.{name}"
    for name in """cholesky cofactors det eliminate eliminate_tridiagonal lower_cholesky lu_factor lu_solve
        substitute tridiagonal_solve eigh inv qr_reflections""".split()
}
LONG_TO_CHECK |= {"fft.cosine_transform"} | {
    f"nn.{name}"
    for name in """attention_gradients attention_with_totals conv2d_filter_gradient conv2d_input_gradient
        gelu_exact_slope gelu_tanh_slope max_pool2d_gradient""".split()
}


def stops(op, sample):
    found = runs.build(op, sample, 2).run()
    assert len(found.values) == 3
    assert not any(gradient.any() for level in found.values[1:] for gradient in level)


def passes_straight_through(op, sample):
    """Each element of the first input gets its upstream gradient, or none if it was clipped."""
    found = runs.build(op, sample, 1).run()
    gradient, upstream = found.values[1][0], found.feeds[found.upstreams[0][0]]
    assert ((gradient == upstream) | (gradient == 0)).all()
    assert gradient.any()


def refuses(op, sample):
    with pytest.raises(ow.GradientError):
        runs.build(op, sample, 1)


def follows_a_quantile(op, sample):
    """The gradient is that of the logarithm of a gamma quantile, whose probability is held."""
    found = runs.build(op, sample, 1).run()
    shape, log_draw = sample.args
    share = special.gammainc(shape, np.exp(log_draw))
    down, up = (np.log(special.gammaincinv(shape + step, share)) for step in (-1e-5, 1e-5))
    upstream = found.feeds[found.upstreams[0][0]]
    np.testing.assert_allclose(found.values[1][0], upstream * (up - down) / 2e-5, rtol=1e-7)


def rounds_the_upstream(op, sample):
    found = runs.build(op, sample, 1).run()
    rounded = ow.evaluate(op(found.feeds[found.upstreams[0][0]], **sample.attrs))
    np.testing.assert_array_equal(found.values[1][0], rounded)


def holds_along_symmetric_directions(op, sample):
    def total(root):
        return sum(ow.sum(ow.sin(y)) for y in ow.tree_leaves(op(root @ root.T, **sample.attrs)))

    (root,), total = sample.args, ow.jit(ow.value_and_grad(total))
    step = 1e-6 * np.random.default_rng(0).normal(size=root.shape)
    change = (total(root + step)[0] - total(root - step)[0]) / 2
    np.testing.assert_allclose(np.sum(total(root)[1] * step), change, rtol=1e-6)


# Ops whose gradient is by design not their derivative.
OWN_GRADIENT = {
    "array.stop_gradient": stops,
    "array.prevent_gradient": refuses,
    "array.quantize_and_dequantize": passes_straight_through,
    "jax.gamma_sample": follows_a_quantile,
    "jax.lapack_routine": refuses,
    "jax.one_sided_cholesky": holds_along_symmetric_directions,
    "jax.one_sided_eigh": holds_along_symmetric_directions,
    "jax.reduce_precision": rounds_the_upstream,
    "linalg.qr_reflections": refuses,
    "math.random_gamma_drift": follows_a_quantile,
    "tf.StopGradient": stops,
    "tf.PreventGradient": refuses,
    "tf.QuantizeAndDequantize": passes_straight_through,
    "tf.QuantizeAndDequantizeV2": passes_straight_through,
    "tf.QuantizeAndDequantizeV3": passes_straight_through,
}


def test_the_tables_name_what_exists_and_no_other_op_is_let_off():
    assert {name for name, op in OPS.items() if op.checked_order < 3} == OWN_GRADIENT.keys()
    assert {op.function.__module__ for op in OPS.values()} >= THIRD_ORDER
    assert OPS.keys() >= ALWAYS_TRANSFORMED | LONG_TO_CHECK


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG_TO_CHECK)) for name in OPS]
)
def test_op(name, monkeypatch):
    op = OPS[name]
    assert any(sample.expect is not None for sample in samples_of(op)), "the op has no sample with `expect`"
    monkeypatch.setattr("opweave.checker.checks.installed_devices", list)  # they have tests of their own
    monkeypatch.setattr(Checks, "_transforms", lambda _self: [])  # and so have these
    ow.check(op, order=3 if op.function.__module__ in THIRD_ORDER else 2)
    for sample in samples_of(op):
        graph = runs.build(op, sample, 0)
        if any(map(runs.is_float, graph.feeds)) and any(map(runs.is_float, graph.tensors[0])):
            assert op.differentiable or op.kind == "composite"
            if name in OWN_GRADIENT:
                OWN_GRADIENT[name](op, sample)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in ALWAYS_TRANSFORMED else pytest.mark.slow) for name in OPS]
)
def test_vmap_and_jvp(name):
    op = OPS[name]
    ow.check(op, only="vmap")
    if "jvp" in dict(Checks(op, samples_of(op)[0], 2)):
        ow.check(op, only="jvp")
    elif OWN_GRADIENT.get(name, refuses) is not refuses:
        for sample in samples_of(op):
            tangents.check_against_gradient(op, sample, runs.build(op, sample, 1).run())
