"""Every op of every built-in plugin, on its own samples. Choose with `-k nn.` or `-k math.exp`."""

from contextlib import contextmanager

import numpy as np
import op_checks as checks
import pytest

import opweave as ow
from opweave import registry

OPS = {
    f"{plugin}.{name}": op
    for plugin, entry in registry.entries(registry.PLUGINS).items()
    if entry.distribution.startswith("opweave ")
    for name, op in ow.published_ops(entry.load()).items()
}
THIRD_ORDER = {"opweave_nn.activations", "opweave_nn.convolution", "opweave_nn.pooling"}
READS_BITS = {"math.sort_key"}  # so that float32 gives another result


def stops(op, sample):
    found = checks.run(op, sample, 2)
    assert len(found.values) == 3
    assert not any(gradient.any() for level in found.values[1:] for gradient in level)


def passes_straight_through(op, sample):
    """Each element of the first input gets its upstream gradient, or none if it was clipped."""
    found = checks.run(op, sample, 1)
    gradient, upstream = found.values[1][0], found.feeds[found.upstreams[0][0]]
    assert ((gradient == upstream) | (gradient == 0)).all()
    assert gradient.any()


def refuses(op, sample):
    with pytest.raises(ow.GradientError):
        checks.run(op, sample, 1)


# Ops whose gradient is by design not their derivative.
OWN_GRADIENT = {
    "array.stop_gradient": stops,
    "array.prevent_gradient": refuses,
    "array.quantize_and_dequantize": passes_straight_through,
    "tf.StopGradient": stops,
    "tf.PreventGradient": refuses,
    "tf.QuantizeAndDequantize": passes_straight_through,
    "tf.QuantizeAndDequantizeV2": passes_straight_through,
    "tf.QuantizeAndDequantizeV3": passes_straight_through,
}


def order_of(name):
    return 0 if name in OWN_GRADIENT else 3 if OPS[name].function.__module__ in THIRD_ORDER else 2


def samples_of(name):
    return list(OPS[name].draw_samples(np.random.default_rng(0)))


@contextmanager
def naming(number, sample, declared):
    try:
        yield
    except Exception as error:
        error.add_note(f"in sample {number} with {declared}; its attributes are {sample.attrs}")
        raise


def test_the_tables_name_what_exists():
    assert OWN_GRADIENT.keys() | READS_BITS <= OPS.keys()
    assert {op.function.__module__ for op in OPS.values()} >= THIRD_ORDER


@pytest.mark.parametrize("name", OPS)
def test_shapes_values_and_derivatives(name):
    op, order, samples = OPS[name], order_of(name), samples_of(name)
    assert any(sample.expect is not None for sample in samples), "the op has no sample with `expect`"
    for number, sample in enumerate(samples):
        with naming(number, sample, "known sizes"):
            known = checks.run(op, sample, order)
            if sample.expect is not None:
                checks.check_expected(known, sample)
            checks.check_shapes(known)
            checks.check_sizes_are_known(known)
            checks.check_derivatives(known)
            if name in OWN_GRADIENT and any(map(checks.is_float, known.feeds)):
                OWN_GRADIENT[name](op, sample)
        for declared in ("unknown sizes", "unknown rank"):
            with naming(number, sample, declared):
                found = checks.run(op, sample, order, declared)
                checks.check_shapes(found)
                checks.check_same(found, known, declared)


@pytest.mark.parametrize("name", OPS)
def test_a_saved_graph_gives_the_same_bits(name, tmp_path):
    for number, sample in enumerate(samples_of(name)[:2]):
        for declared in checks.DECLARATIONS:
            with naming(number, sample, declared):
                found = checks.run(OPS[name], sample, min(order_of(name), 2), declared)
                ow.save(found.function, tmp_path / "file")
                np.testing.assert_equal(ow.load(tmp_path / "file")(*found.feeds), found.values)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in OPS if name not in READS_BITS])
def test_float32_agrees_with_float64(name):
    op, order = OPS[name], order_of(name)
    for number, sample in enumerate(samples_of(name)):
        with naming(number, sample, "float32"):
            single = checks.run(op, sample, order, single=True)
            checks.check_shapes(single)
            checks.check_same(single, checks.run(op, sample, order).on(single.feeds), "float32")
