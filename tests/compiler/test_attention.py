"""Attention from plain ops goes a block of rows at a time, and gives what whole matrices of scores give."""

import numpy as np
import processes
import pytest

import opweave as ow
from opweave import backend
from opweave.compiler.attention import blocks, scores
from opweave_cpu.passes import attention

ROWS, COLUMNS = 13, 14
CAUSAL = np.tri(ROWS, COLUMNS, dtype=bool)


@pytest.fixture
def small_blocks(monkeypatch):
    for module, values in [
        (scores, {"_LARGE": 16, "_SHORTEST": 4}),
        (blocks, {"_UNMASKED": 16}),
        (attention, {"_FEWEST": 3, "_MOST": 4, "_BANDS": 2, "_GRAIN": 1}),
    ]:
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def operands(heads=2, key_heads=2):
    rng = np.random.default_rng(0)
    shapes = [(1, heads, ROWS, 3), (1, key_heads, COLUMNS, 3), (1, key_heads, COLUMNS, 5)]
    return [rng.normal(size=shape) for shape in shapes]


def with_gradients(attend, arrays, **options):
    inputs = [ow.input(f"x{n}", a.shape, a.dtype) for n, a in enumerate(arrays)]
    y = attend(*inputs)
    return ow.compile(inputs, [y, *ow.gradients(ow.sum(ow.sin(y)), inputs[:3])], **options)


def arranged(function, arrays):
    stages = {}
    with backend.pipeline.observing(stages.__setitem__):
        function(*arrays)
    return stages["arrange for the CPU"]


def method(program):
    kinds = [node.op.kind for node in program.order]
    return "skips" if kinds.count("branch") == 2 else "blocks" if "loop" in kinds else "whole"


def assert_same(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-13)


def chosen(q, k, v, seen=CAUSAL, fill=-np.inf):
    return ow.nn.softmax(ow.where(seen, q @ k.mT / 2, fill)) @ v


def added(q, k, v, mask):
    return ow.nn.softmax(q @ k.mT * 0.5 + mask) @ v


def by_hand(q, k, v):
    s = ow.where(~CAUSAL, -np.inf, ow.einsum("bhqd,bhkd->bhqk", q, k))
    terms = ow.exp(s - ow.max(s, -1, True))
    return ow.einsum("bhqk,bhkd->bqhd", terms / ow.sum(terms, -1)[..., None], v)


def with_dropout(q, k, v):
    weights = ow.nn.attention_weights(q, k, causal=True)
    return ow.nn.dropout(weights, 0.2, key=ow.random.key(0)) @ v


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("attend", "arrays", "wanted"),
    [
        (chosen, operands(3, 1), "skips"),
        slow(by_hand, operands(), "skips"),
        slow(lambda *xs: chosen(*xs, fill=-1e9), operands(1, 1), "skips"),
        slow(lambda *xs: ow.nn.attention(*xs, causal=True), operands(4, 2), "skips"),
        slow(lambda *xs: ow.nn.attention(*xs, causal=True), [*operands(), np.arange(COLUMNS) > 1], "skips"),
        slow(lambda *xs: added(*xs, ow.triu(ow.full(CAUSAL.shape, -np.inf), 1)), operands(), "skips"),
        slow(with_dropout, operands(), "skips"),
        slow(ow.nn.attention, operands(), "blocks"),
        slow(lambda *xs: chosen(*xs, fill=-1.0), operands(), "blocks"),
        slow(lambda q, k, v: ow.nn.softmax(q @ k.mT, -2) @ v, operands(), "whole"),
        slow(lambda q, k, v: ow.nn.softmax(q @ k.mT) @ v + ow.sum(q @ k.mT), operands(), "whole"),
    ],
)
def test_values_and_gradients(attend, arrays, wanted):
    function = with_gradients(attend, arrays)
    assert method(arranged(function, arrays)) == wanted
    assert_same(function(*arrays), with_gradients(attend, arrays, fuse=False)(*arrays))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("attend", "mask"),
    [(added, np.where(CAUSAL, 0.0, -np.inf)), slow(chosen, CAUSAL)],
    ids=["added", "chosen"],
)
def test_what_is_not_finite_spreads_through_hidden_scores(attend, mask):
    arrays = [*operands(), mask]
    function, whole = with_gradients(attend, arrays), with_gradients(attend, arrays, fuse=False)
    assert method(arranged(function, arrays)) == "skips"
    for position, place in [(0, (0, 0, 1, 0)), (1, (0, 0, -1, 0)), (2, (0, 1, -1, 2)), (3, (1, -1)), (3, 2)]:
        for value in (np.nan, np.inf, -np.inf, 0, 1e300 if position == 3 else -3):
            changed = [array.copy() for array in arrays]
            changed[position][place] = value
            assert_same(function(*changed), whole(*changed))


def test_memory_grows_in_proportion_to_the_length():
    arrays = [np.random.default_rng(n).normal(size=(1, 1, 3000, 4)).astype("float32") for n in range(3)]
    function = with_gradients(ow.nn.attention, arrays)
    function.start_timing()
    y, (q, k, v) = function(*arrays)[0], (array[0, 0].astype(float) for array in arrays)
    terms = np.exp(q[-50:] @ k.T / 2)
    np.testing.assert_allclose(y[0, 0, -50:], terms @ v / terms.sum(1, keepdims=True), rtol=1e-4, atol=1e-6)
    assert function.timings().arena_bytes < 4 * 3000**2


LONG = """
def plain(q, k, v):
    at = ow.arange(q.shape[-2])
    return ow.nn.softmax(ow.where(at[:, None] >= at, q @ k.mT / 8, -np.inf)) @ v

attend = {"plain": plain, "layer": lambda *qkv: ow.nn.attention(*qkv, causal=True)}[sys.argv[1]]
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 8, 16384, 64), "float32")
slopes = ow.jit(ow.grad(lambda qkv: ow.sum(attend(*qkv) ** 2)))((q, k, v))

weights = np.exp(k[0, -1].astype(float) @ q[0, -1, -1] / 8)  # only the last row sees the last value
weights /= weights.sum()
np.testing.assert_allclose(slopes[2][0, -1, -1], 2 * weights[-1] * weights @ v[0, -1], rtol=1e-3, atol=1e-10)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["plain", "layer"])
def test_16384_tokens_fit_in_a_gibibyte(spelling):
    [kibibytes] = processes.output(LONG, spelling)
    assert int(kibibytes) < 2**20
