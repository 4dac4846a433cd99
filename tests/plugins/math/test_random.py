"""The random ops' distributions, and when their draws repeat."""

import numpy as np
import pytest
from scipy import special, stats

import opweave as ow
from opweave.scalar.functions import ScalarFunctions
from opweave_cpu.codegen import scalar_ir, scalar_reader
from opweave_math import hashing

MANY = 200_000
UNLIKELY = 1e-3  # every test is seeded, so a p-value below this fails always or never


@pytest.fixture(autouse=True)
def _seeded():
    ow.seed(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal_have_their_distributions(dtype):
    flat, bell = ow.evaluate([ow.random.uniform(-1, 3, MANY, dtype), ow.random.normal(2, 0.5, MANY, dtype)])
    assert flat.dtype == bell.dtype == dtype
    assert stats.kstest(flat, stats.uniform(-1, 4).cdf).pvalue > UNLIKELY
    assert stats.kstest(bell, stats.norm(2, 0.5).cdf).pvalue > UNLIKELY


def test_the_normal_has_its_tails():
    beyond = ow.evaluate(ow.sum(abs(ow.random.normal(size=50_000_000)) > 4.5))
    assert stats.binomtest(int(beyond), 50_000_000, 2 * stats.norm.sf(4.5)).pvalue > UNLIKELY


def test_uniform_never_gives_its_upper_bound():
    unit, shifted = ow.evaluate([ow.random.uniform(low, low + 1, MANY, "float16") for low in (0, 1)])
    assert (unit.min(), unit.max()) == (0, 1 - 2**-11)
    values, counts = np.unique(shifted, return_counts=True)
    np.testing.assert_array_equal(values, 1 + np.arange(1024) / 1024)
    assert stats.chisquare(counts.reshape(-1, 2).sum(1)).pvalue > UNLIKELY


def test_neighbours_calls_and_ops_are_independent():
    function = ow.compile([], [ow.random.uniform(size=MANY) for _ in range(2)])
    (a, b), (later, _) = function(), function()
    for x, y in [(a, b), (a, later), (a[1:], later[:-1]), (a[::2], a[1::2]), (a[: 2**16], a[2**16 : 2**17])]:
        counts, _, _ = np.histogram2d(x, y, 32, [(0, 1)] * 2)
        assert stats.chisquare(counts.ravel()).pvalue > UNLIKELY


def test_one_position_is_random_from_call_to_call():
    function = ow.compile([], ow.random.uniform())
    draws = np.array([function() for _ in range(20_000)])
    counts, _, _ = np.histogram2d(draws[::2], draws[1::2], 16, [(0, 1)] * 2)
    assert stats.chisquare(counts.ravel()).pvalue > UNLIKELY


def test_every_bit_of_a_full_range_is_fair():
    words = ow.evaluate(ow.random.integers(0, 2**64, MANY, "uint64"))
    ones = np.unpackbits(words.view(np.uint8)).reshape(MANY, 64).sum(0)
    assert stats.chi2(64).sf(np.sum((ones - MANY / 2) ** 2) / (MANY / 4)) > UNLIKELY


@pytest.mark.parametrize(
    ("arguments", "least", "most"),
    [
        ({"low": 7}, 0, 6),
        ({"low": -3, "high": 3, "endpoint": True}, -3, 3),
        ({"low": 256, "dtype": "uint8"}, 0, 255),
        ({"low": 2, "dtype": "bool"}, 0, 1),
        ({"low": 2**63 - 5, "high": 2**63}, 2**63 - 5, 2**63 - 1),
    ],
)
def test_integers_cover_their_range_evenly(arguments, least, most):
    values, counts = np.unique(ow.evaluate(ow.random.integers(size=MANY, **arguments)), return_counts=True)
    assert values.dtype == arguments.get("dtype", "int64")
    assert values.tolist() == list(range(least, most + 1))
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_a_huge_range_has_no_bias():
    """From 64 bits, a remainder would favour the lowest third, and a product one residue of 3."""
    values = ow.evaluate(ow.random.integers(3 * 2**62, size=MANY, dtype="uint64"))
    for classes in (values >> 62, values % 3):
        assert stats.chisquare(np.bincount(classes.astype(int))).pvalue > UNLIKELY


def test_bounds_may_be_fed_or_symbolic():
    high, x = ow.input("high", (2,), "int32"), ow.input("x", ("rows",))
    draws = [ow.random.integers(1, high, (500, 2), "int8"), ow.random.integers(x.shape[0], size=500)]
    function = ow.compile([high, x], draws)
    fed, rows = function([2, 5], np.zeros(3))
    assert [set(column) for column in (*fed.T, rows)] == [{1}, {1, 2, 3, 4}, {0, 1, 2}]
    for bad in ([1, 5], [2, 129]):
        with pytest.raises(ValueError, match="hold no integer, or do not fit"):
            function(bad, np.zeros(3))


def test_categorical_follows_the_softmax():
    logits = np.float32([[0, 1, -np.inf, 2], [3e8, 3e8, 0, 3e8]])
    draws = ow.evaluate(ow.random.categorical(logits.T, (MANY, 2), axis=0))
    assert draws.dtype == np.int64
    for column, row in zip(draws.T, logits, strict=True):
        counts, wanted = np.bincount(column), MANY * special.softmax(row.astype(float))
        assert counts[2] == 0
        assert stats.chisquare(counts[[0, 1, 3]], wanted[[0, 1, 3]]).pvalue > UNLIKELY


@pytest.mark.slow
def test_a_masked_class_loses_even_to_the_worst_noise():
    assert ow.evaluate(ow.min(ow.random.categorical([-np.inf, 0], 300_000_000))) == 1


def test_a_seed_repeats_the_draws_and_each_call_has_new_ones():
    y = ow.random.normal(size=33)
    fused, unfused = ow.compile([], y), ow.compile([], y, fuse=False)
    first, second = fused(), fused()
    assert not np.isin(first, second).any()
    ow.seed(0)
    np.testing.assert_array_equal([unfused(), unfused()], [first, second])
    ow.seed(1)
    assert not np.isin(first, fused()).any()


def test_both_passes_see_one_draw():
    loc, scale = ow.Variable(np.zeros(5)), ow.Variable(np.ones(5))
    for y in (ow.random.normal(loc, scale), ow.random.uniform(loc, scale)):
        value, slope = ow.evaluate([y, ow.gradients(y, scale)])
        np.testing.assert_array_equal(slope, value, strict=True)


@pytest.mark.parametrize("name", ["uniform", "normal", "integers", "categorical"])
def test_sizes_may_be_symbolic_or_tensors(name):
    first = {"integers": (5,), "categorical": ([0.0, 1.0],)}.get(name, ())
    x, anything = ow.input("x", ("batch", 3)), ow.input("anything", None)
    sizes = ow.input("sizes", (None,), "int32")
    draws = [
        getattr(ow.random, name)(*first, size=size)
        for size in (x.shape, ow.shape(anything), sizes, (0, 2), None)
    ]
    assert draws[0].shape == x.shape
    assert len({draw.dtype for draw in draws}) == 1
    found = ow.evaluate(draws, {x: np.zeros((2, 3)), anything: np.zeros((3, 1, 2)), sizes: [4, 5]})
    assert [array.shape for array in found] == [(2, 3), (3, 1, 2), (4, 5), (0, 2), ()]


@pytest.mark.parametrize("op", [hashing.random_bits, hashing.below])
def test_the_integer_arithmetic_vectorises(op):
    word = np.dtype(np.uint64)
    compiled = ScalarFunctions().get(op.name, op.function, word, (word,) * len(op.parameters.names))
    assert isinstance(scalar_reader.read(compiled.source, compiled.name), scalar_ir.Function)


def test_a_draw_fuses_with_its_reader():
    x = ow.input("x", (1000,))
    function = ow.compile([x], ow.where(ow.random.uniform(size=x.shape) < 0.5, x, 0))
    function.start_timing()
    function(np.ones(1000))
    (reader,) = [kernel for kernel, _ in function.timings().kernels if "where" in kernel.label]
    assert "random" in reader.label


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.random.uniform((2, 3)), "give the shape as size="),
        (lambda: ow.random.normal(ow.shape(ow.input("x", (None, 3)))), "give the shape as size="),
        (lambda: ow.random.uniform(1, 0), "low <= high"),
        (lambda: ow.random.uniform(np.float32(1), np.float32(0)), "low <= high"),
        (lambda: ow.random.uniform(-3e38, 3e38), "a range that float32 holds"),
        (lambda: ow.random.uniform(0, np.inf, dtype="float16"), "a range that float16 holds, not 0 to inf"),
        (lambda: ow.random.normal(0, np.float32(-1)), "must not be negative"),
        (lambda: ow.random.uniform(dtype="int32"), "must be a float"),
        (lambda: ow.random.normal(0, -1), "must not be negative"),
        (lambda: ow.random.normal(np.zeros(3), size=(2,)), "do not broadcast to the size"),
        (lambda: ow.random.normal(size=-1), "negative size"),
        (lambda: ow.random.integers(0), "no range"),
        (lambda: ow.random.integers(257, dtype="uint8"), "no range of uint8"),
        (lambda: ow.random.integers(2.5), "must be integers"),
        (lambda: ow.random.categorical(np.zeros((2, 0))), "size 0"),
        (lambda: ow.random.categorical(1.0), "axis -1 is out of range"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
