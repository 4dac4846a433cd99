"""bfloat16 is stored in 16 bits and computed in float32, like float16."""

import numpy as np
import pytest
from plugins.test_catalogue import OPS

import opweave as ow
from opweave.checker.checks import samples_of

EVERY = np.arange(2**16, dtype=np.uint16).view(ow.bfloat16)


def assert_same(found, wanted):
    assert found.dtype == wanted.dtype
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found.astype("float32"), wanted.astype("float32"))
        assert np.array_equal(*(np.signbit(x.astype("float32"))[wanted == wanted] for x in (found, wanted)))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_rounding_at_every_tie_and_beside_it(source):
    ends = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    with np.errstate(all="ignore"):
        x = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | ends).view("float32").astype(source)
        assert_same(ow.jit(lambda x: ow.astype(x, "bfloat16"))(x), x.astype(ow.bfloat16))


def test_a_float64_is_rounded_once():
    assert ow.jit(lambda x: ow.astype(x, ow.bfloat16))(np.array(1 + 2.0**-8 + 2.0**-40)) == 1 + 2.0**-7


def test_bits_and_neighbours_of_every_value():
    def function(x, bits):
        return ow.bitcast(x, "uint16"), ow.bitcast(bits, x.dtype), ow.nextafter(x, 0), ow.nextafter(x, np.inf)

    bits, values, down, up = ow.jit(function)(EVERY, EVERY.view("uint16"))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(bits[EVERY == EVERY], EVERY.view("uint16")[EVERY == EVERY])
        assert_same(values, EVERY)
        assert_same(down, np.nextafter(EVERY, ow.bfloat16(0)))
        assert_same(up, np.nextafter(EVERY, ow.bfloat16(np.inf)))


def test_promotion_and_sums():
    x = ow.asarray(np.ones(5000, ow.bfloat16))
    mixed = [x * 0.5, x + x.astype("int8"), x + x.astype("float16"), x * 1j]
    assert [y.dtype.name for y in mixed] == ["bfloat16", "bfloat16", "float32", "complex64"]
    assert float(ow.sum(x)) == float(x @ x) == float(ow.cumsum(x)[-1]) == 4992  # adding in turn stops at 256
    assert ow.isdtype(x.dtype, "real floating")
    assert not ow.isdtype(x.dtype, ow.float32)


def test_weights_that_would_overflow_it_are_refused(tmp_path):
    weights = {"v": ow.Variable(np.zeros(2, ow.bfloat16))}
    ow.save_weights({"v": np.float32([1, -np.inf])}, tmp_path / "fits")
    ow.save_weights({"v": np.float32([2, np.finfo("float32").min])}, tmp_path / "overflows")
    ow.load_weights(weights, tmp_path / "fits")
    with pytest.raises(ow.FileError, match="out of range for bfloat16"):
        ow.load_weights(weights, tmp_path / "overflows")
    assert weights["v"].numpy().tolist() == [1, -np.inf]


def test_a_model_is_saved_in_16_bits(tmp_path):
    w = ow.Variable(np.arange(4000).astype(ow.bfloat16), "w")
    ow.save(ow.compile([], ow.maximum(w, 1.5)), tmp_path / "f.ow")
    assert (tmp_path / "f.ow").stat().st_size < 3 * w.size
    assert_same(ow.load(tmp_path / "f.ow")(), np.maximum(w.numpy(), ow.bfloat16(1.5)))


def results_in(dtype, op, sample):
    """The results of a sample whose floats both dtypes hold exactly."""

    def converted(arg):
        if isinstance(arg, list):
            return list(map(converted, arg))
        is_float = isinstance(arg, np.ndarray) and arg.dtype.kind == "f"
        return ow.constant(arg.astype("bfloat16").astype(dtype)) if is_float else arg

    return ow.tree_leaves(op(*map(converted, sample.args), **sample.attrs))


@pytest.mark.slow
@pytest.mark.parametrize("name", OPS)
def test_every_op_takes_it_as_it_takes_float16(name):
    sample = next(iter(samples_of(OPS[name])))
    try:
        wanted = [np.asarray(y) for y in ow.evaluate(results_in("float16", OPS[name], sample))]
    except (TypeError, ValueError, ow.KernelError):
        pytest.skip("it takes no float16")
    for found, other in zip(ow.evaluate(results_in("bfloat16", OPS[name], sample)), wanted, strict=True):
        assert found.dtype.name.replace("bfloat", "float") == other.dtype.name
        found, other = (np.asarray(y).astype("complex128")[np.isfinite(other)] for y in (found, other))
        np.testing.assert_allclose(found, other, atol=4 * 2.0**-7 * abs(other).max(initial=0))
