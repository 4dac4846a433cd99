"""`precision="bfloat16"` rounds the operands of contractions and adds in float32.

The values are integers of up to nine bits. So rounding changes them, and no sum has an error.
"""

import numpy as np
import pytest
from passes import printed

import opweave as ow
from opweave_cpu.target import target


def integers(rng, *shape):
    sparse = rng.random(shape) < 0.1
    return np.where(sparse, rng.integers(-511, 512, shape), rng.integers(-3, 4, shape)).astype("float32")


def rounded(x):
    return x.astype(ow.bfloat16).astype("float64")


def both_passes(product):
    def function(a, b, dy):
        y, pull_back = ow.vjp(product, a, b)
        return y, *pull_back(dy)

    return function


def assert_rounds(rng, product, *shapes):
    a, b = (integers(rng, *shape) for shape in shapes)
    feeds = a, b, integers(rng, *product(ow.asarray(a), ow.asarray(b)).shape)
    found = ow.jit(both_passes(product), precision="bfloat16")(*feeds)
    for actual, wanted in zip(found, ow.jit(both_passes(product))(*map(rounded, feeds)), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_array_equal(actual, wanted)


SUMS = ["mk,kn->mn", "mk,nk->mn", "km,kn->nm", "bmhk,bnhk->bhmn", "mhk,hkn->mn", "k,kn->n"]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 120))]
)
def test_products(seed):
    rng, subscripts = np.random.default_rng(seed), SUMS[seed % len(SUMS)]
    sizes = {letter: int(rng.choice([1, 2, 3, 7, 16, 33, 70, 257])) for letter in "mkn"} | {"b": 2, "h": 3}
    shapes = ([sizes[letter] for letter in term] for term in subscripts.split("->")[0].split(","))
    assert_rounds(rng, lambda a, b: ow.einsum(subscripts, a, b), *shapes)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 60))]
)
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    batch, height, width, filters, window, stride, dilation, groups = map(int, rng.integers(1, 4, 8))
    channels = int(rng.choice([1, 2, 3, 8, 21]))
    groups = 9 if channels == 1 and groups == 3 else groups
    options = {"strides": stride, "dilations": dilation, "padding": "SAME", "groups": groups}
    shapes = (batch, 3 * height, 4 * width, channels * groups), (window, 3, channels, groups * filters**3)
    assert_rounds(rng, lambda x, w: ow.nn.conv2d(x, w, **options), *shapes)


@pytest.mark.parametrize("shapes", [[(90,), (90,)], [(40, 1), (1, 50)], [(50, 90), (90,)]])
def test_products_that_need_no_tiles(rng, shapes):
    assert_rounds(rng, ow.matmul, *shapes)


def test_sizes_that_vary(rng):
    function = ow.jit(both_passes(ow.matmul), precision="bfloat16")
    for rows in (40, 41, 57, 2, 1, 300, 45):
        x, w, dy = feeds = integers(rng, rows, 19), integers(rng, 19, 40), integers(rng, rows, 40)
        x, w, dy = map(rounded, feeds)
        for actual, wanted in zip(function(*feeds), (x @ w, dy @ w.T, x.T @ dy), strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("width", [3, 80])
def test_in_a_loop(rng, width):
    def run(w, xs):
        return ow.scan(lambda h, x: (ow.clip(h @ w + x, -500, 500), None), xs[0], xs)[0]

    w, xs = integers(rng, width, width), integers(rng, 5, 20, width)
    wanted = xs[0]
    for x in xs:
        wanted = np.clip(rounded(wanted) @ rounded(w) + x, -500, 500)
    np.testing.assert_array_equal(ow.jit(run, precision="bfloat16")(w, xs), wanted)


def test_nothing_else_is_rounded():
    x = np.full((3, 3), 257.0)
    function = ow.jit(lambda x: (x @ x, ow.sum(x * x)), precision="bfloat16")
    assert [y.max() for y in function(x)] == [3 * 257**2, 9 * 257**2]
    assert [y.max() for y in function(x.astype("float32"))] == [3 * 256**2, 9 * 257**2]


def test_a_nan_or_an_infinity_stays_in_its_row():
    x, w = np.ones((30, 7), "float32"), np.ones((7, 30), "float32")
    x[3, 6], x[5, 0] = np.inf, np.uint32(0x7F800001).view("float32")
    wanted = np.full(30, 7.0)
    wanted[[3, 5]] = np.inf, np.nan
    np.testing.assert_array_equal(ow.jit(ow.matmul, precision="bfloat16")(x, w), np.outer(wanted, w[0]))


def test_it_is_saved_and_holds_for_probes(tmp_path):
    x, feed = ow.input("x", (2, 2)), np.full((2, 2), 257, "float32")
    function = ow.compile([x], (x @ x).named("y"), precision="bfloat16")
    ow.save(function, tmp_path / "f.ow")
    assert function.probe("y", feed).max() == ow.load(tmp_path / "f.ow")(feed).max() == 2 * 256**2
    assert ow.load(tmp_path / "f.ow", precision=None)(feed).max() == 2 * 257**2


def test_it_holds_for_constant_tensors():
    x = np.full((2, 2), 257, "float32")
    assert ow.jit(ow.matmul, precision="bfloat16")(ow.asarray(x), x).max() == 2 * 256**2


def test_another_precision_is_refused():
    with pytest.raises(ValueError, match="None or \"bfloat16\", not 'float16'"):
        ow.jit(ow.sin, precision="float16")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("turned", [False, True])
def test_fed_weights_of_16_bits_are_never_widened_in_memory(rng, dtype, rows, turned):
    x, w = ow.input("x", (rows, 600)), ow.input("w", (600, 600), dtype)
    function = ow.compile([x, w], x @ (w.T if turned else w))
    feeds = integers(rng, *x.shape), integers(rng, *w.shape).astype(dtype)
    wide = feeds[1].astype("float64")
    np.testing.assert_array_equal(function(*feeds), feeds[0] @ (wide.T if turned else wide))
    assert function.timings().arena_bytes < feeds[1].nbytes / 4


def test_pairs_are_used_where_the_processor_has_them():
    x = ow.input("x", (64, 64), "bfloat16")
    assert ("pair(" in printed("arrange for the CPU", [x], [x @ x])) == target().pairs
