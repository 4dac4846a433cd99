"""One plan serves a range of sizes, with the results of the exact size."""

import copy
import math
import pickle
import threading
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave import backend
from opweave.graph import dynamic

RNG = np.random.default_rng(0)


@pytest.fixture
def plans():
    """An entry for each plan, or segment of one, that is made."""
    made = []
    with backend.pipeline.observing(lambda name, _: made.append(1) if name == "specialise" else None):
        yield made


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_a_thousand_lengths_make_few_plans(plans):
    x = ow.input("x", ("n", 3), "float64")
    f = ow.compile([x], [ow.mean(x, 0), ow.nn.softmax(x.T)[:, ::-1], x[-1] * x.shape[0] ** -0.5])
    for n in RNG.permutation(1000) + 1:
        a = RNG.normal(size=(n, 3))
        for found, wanted in zip(f(a), [a.mean(0), softmax(a.T)[:, ::-1], a[-1] / n**0.5], strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-15)
    assert len(plans) <= 20


def test_a_cache_that_grows_needs_no_new_plan(plans):
    cache, query = ow.input("cache", (None, 8), "float64"), ow.input("query", (8,), "float64")
    mask = ow.input("mask", (None,), "float64")
    keys = ow.concatenate([cache, query[None]])
    step = ow.compile([cache, query, mask], [keys, ow.nn.softmax(keys @ query + mask) @ keys])
    kept, counts = RNG.normal(size=(0, 8)), []
    for _ in range(300):
        q, m = RNG.normal(size=8), RNG.normal(size=len(kept) + 1)
        kept, y = step(kept, q, m)
        np.testing.assert_allclose(y, softmax(kept @ q + m) @ kept, rtol=1e-10)
        counts.append(len(plans))
    assert counts[20] == counts[-1] <= 6


def test_sizes_that_must_be_multiples_share_a_plan(plans):
    x = ow.input("x", (None,), "int64")
    f = ow.compile([x], ow.sum(ow.reshape(x, (-1, 32)), 1))
    for rows in (5, 7, 3, 9, 12, 4):
        assert f(np.ones(32 * rows, int)).tolist() == [32] * rows
    assert len(plans) == 2


def test_a_range_ends_where_a_table_does(plans):
    x, table = ow.input("x", ("t",), "float64"), RNG.normal(size=512)
    f = ow.compile([x], x + ow.constant(table)[: x.shape[0]])
    for t in (300, 310, 20, 512, 77):
        assert f(np.ones(t)).tolist() == (1 + table[:t]).tolist()
    assert len(plans) == 2
    with pytest.raises(ow.ShapeError, match="do not broadcast"):
        f(np.ones(513))


def test_a_count_that_data_decides_needs_no_new_plan(plans):
    x = ow.input("x", (500,), "float64")
    f = ow.compile([x], [x[x > 0], ow.gradients(ow.mean(x[x > 0] ** 2), x)])
    for shift in [*RNG.uniform(-0.5, 0.5, 30), -9, 9]:
        a = RNG.normal(size=500) + shift
        chosen, slope = f(a)
        assert chosen.tolist() == a[a > 0].tolist()
        np.testing.assert_allclose(slope, np.where(a > 0, 2 * a, 0) / max((a > 0).sum(), 1), rtol=1e-13)
    assert len(plans) <= 8


def test_a_fed_shape_argument_needs_no_new_plan(plans):
    n = ow.input("n", (), "int64")
    f = ow.compile([n], ow.cumsum(ow.arange(n))[n // 2 :])
    for count in (40, 50, *range(20, 60)):
        assert f(count).tolist() == np.cumsum(np.arange(count))[count // 2 :].tolist()
    assert len(plans) <= 8


def test_a_loop_takes_any_length_and_batch(plans):
    xs, w = ow.input("xs", ("t", "b", 40), "float64"), RNG.normal(size=(40, 40)) / 9
    last = ow.scan(lambda h, x: (ow.tanh(h @ w + x), None), ow.zeros_like(xs[0]), xs)[0]
    f = ow.compile([xs], last)
    for t, b in [(9, 30), (12, 41), (7, 33), (11, 50), (5, 29)]:
        a, h = RNG.normal(size=(t, b, 40)), np.zeros((b, 40))
        for row in a:
            h = np.tanh(h @ w + row)
        np.testing.assert_allclose(f(a), h, rtol=1e-9)
    assert len(plans) == 2


def test_draws_are_those_of_the_exact_size():
    def draws(sizes):
        ow.seed(3)
        x = ow.input("x", ("n", 5))
        f = ow.compile([x], ow.nn.dropout(x, 0.5) + ow.random.normal(size=x.shape))
        return [f(np.ones((n, 5), "float32")) for n in sizes]

    assert draws([20, 30, 17])[2].tolist() == draws([17, 17, 17])[2].tolist()


def test_an_error_names_the_size_of_its_own_call():
    x, i = ow.input("x", (None,)), ow.input("i", (), "int64")
    f = ow.compile([x, i], x[i])
    assert [f(np.arange(n, dtype="f"), 9) for n in (20, 30, 25)] == [9, 9, 9]
    with pytest.raises(IndexError, match="index 22 is out of range for size 21"):
        f(np.zeros(21, "f"), 22)


def test_sizes_that_do_not_fit_are_refused_as_ever():
    a, b = ow.input("a", (None,)), ow.input("b", (None,))
    f = ow.compile([a, b], ow.reshape(a + b, (-1, 2)))
    assert [f(np.ones(n), np.ones(n)).shape for n in (20, 30, 24, 26)] == [(10, 2), (15, 2), (12, 2), (13, 2)]
    assert f(np.ones(22), np.ones(1)).shape == (11, 2)
    for sizes, cause in [((24, 26), "do not broadcast"), ((25, 25), "do not fit")]:
        with pytest.raises(ow.ShapeError, match=cause):
            f(*map(np.ones, sizes))


def test_an_op_that_branches_on_a_size_gets_its_value():
    @ow.index_map
    def odd(x):
        n = x.shape[0]
        return x.shape, lambda i: x[0 if n == 23 else n - 1 - i if n < 28 else i]

    by_table = ow.composite(lambda x: x * {21: 2.0, 22: 3.0}.get(int(x.shape[0]), 1.0))
    x = ow.input("x", (None,))
    f, g = ow.compile([x], odd(x)), ow.compile([x], by_table(x))
    for n in (20, 25, 21, 22, 23, 24, 30, 27, 28):
        a = np.arange(1.0, n + 1)
        assert f(a).tolist() == (a[[0] * n] if n == 23 else a[::-1] if n < 28 else a).tolist()
        assert g(a)[0] == {21: 2, 22: 3}.get(n, 1)


def test_a_size_that_stays_gets_a_plan_of_its_own(plans):
    x = ow.input("x", (None,))
    f = ow.compile([x], ow.sum(x))
    assert [f(np.ones(n, "f")) for n in (20, *[30] * 100)] == [20, *[30] * 100]
    assert len(plans) == 3


def test_a_host_op_runs_once_for_each_call():
    calls = []
    distinct = ow.op(name="distinct")(lambda x: ow.Spec((None,), x.dtype))
    distinct.host(lambda x: calls.append(1) or np.unique(x))
    x = ow.input("x", (None,), "int64")
    f, sizes = ow.compile([x], distinct(x) * 2), (20, 30, 25, 900, 3, 1, 0, 22)
    for n in sizes:
        assert f(np.arange(n) // 2).tolist() == list(range(0, n, 2))
    assert len(calls) == len(sizes)


def test_planning_holds_up_no_other_thread():
    planning, go_on = threading.Event(), threading.Event()

    @ow.composite
    def slow(x):
        if x.shape[0] > 100 and threading.current_thread() is not threading.main_thread():
            planning.set()
            go_on.wait(60)
        return x

    x, w = ow.input("x", (None,)), ow.Variable(0.0)
    f = ow.compile([x], w, updates={w: w + ow.sum(slow(x))})
    f(np.ones(2, "f"))
    thread = threading.Thread(target=f, args=(np.ones(200, "f"),))
    thread.start()
    assert planning.wait(60)
    assert (f(np.ones(2, "f")), w.numpy()) == (2, 4)
    go_on.set()
    thread.join()
    assert w.numpy() == 204


def test_jit_traces_once_for_many_shapes(plans):
    shapes = []

    @ow.jit
    def step(w, x):
        shapes.append(x.shape)
        b, t, d = x.shape
        assert isinstance(b, int)
        assert d == 4
        return ow.grad(lambda w: ow.sum(x.reshape(b * t, d) @ w) / (b * t))(w), b * t

    sizes = [(8, 20), (11, 30), *RNG.integers((4, 8), (16, 40), (30, 2))]
    for b, t in sizes:
        x = RNG.normal(size=(b, t, 4))
        slope, count = step(np.ones(4), x)
        np.testing.assert_allclose(slope, x.mean((0, 1)), rtol=1e-9)
        assert (type(count), count) == (int, b * t)
    assert shapes == [(8, 20, 4), (11, 30, 4)]
    assert len(plans) <= 4


USES = [
    lambda x: sum(x[i] for i in range(len(x))),
    lambda x: x * 2 if x.shape[0] > 25 else -x,
    lambda x: x * 2 if x.shape[0] == 23 else x,
    lambda x: x * (x.shape[0] % 2 or 5),
    lambda x: x / math.sqrt(x.shape[0]),
    lambda x: x / np.sqrt(x.shape[0]),
    lambda x: x + np.arange(x.shape[0]),
    lambda x: x * len(f"{x.shape[0] * 4}"),
    lambda x: x * {22: 7}.get(x.shape[0], 1),
    lambda x: x * max(x.shape[0], 24),
    lambda x: x * (x.shape[0] & 3),
    lambda x: x[: x.shape[0] // 2] * np.prod(x.shape),
    lambda x: x * float(np.sum(ow.arange(x.shape[0]))),
]


@pytest.mark.parametrize("use", USES)
def test_python_under_jit_gets_the_value_of_a_size(use):
    f = ow.jit(use)
    for n in (20, 21, 22, 23, 30, 1, 24, 21):
        a = np.arange(1.0, n + 1)
        np.testing.assert_allclose(f(a), use(a), rtol=1e-14)


def reciprocal_or_minus_one(n):
    try:
        return 10 / (n - 7)
    except ZeroDivisionError:
        return -1.0


def pooled_if_it_fits(n):
    try:
        return ow.sum(ow.nn.max_pool1d(ow.ones((1, n, 1)), 9))
    except ow.ShapeError:
        return -1.0


@pytest.mark.parametrize(
    "use",
    [
        pooled_if_it_fits,
        lambda n: ow.evaluate(ow.arange(n).sum() + ow.ones(3) / n),
        lambda n: ow.compile([a := ow.input("a", (None,))], ow.tile(a, n).sum())(np.ones(3)),
        lambda n: ow.evaluate(ow.composite(lambda y: len(y) * y * n)(a := ow.input("a", ("m",))), {a: [1]}),
        copy.deepcopy,
        lambda n: pickle.loads(pickle.dumps(n)),
        reciprocal_or_minus_one,
        lambda n: (n - 8) ** 0.5,
        lambda n: 2 ** (8 - n),
        lambda n: (n & 3) + (1 << n) + n.bit_length(),
        lambda n: np.frombuffer(np.arange(n).tobytes(), "int64").sum(),
        lambda n: np.float64(1) / n,
        lambda n: n * np.float64(0.1),
        np.sqrt,
        lambda n: np.prod((n, 3)) / 7,
        lambda n: n**30,
        lambda n: ow.asarray([n, n / 3]),
        lambda n: ow.asarray([n / 2, n / 3]),
    ],
)
def test_a_size_under_jit_gives_what_a_first_call_gives(use):
    def function(x):
        return ow.sum(x) * 0 + use(x.shape[0])

    shared = ow.jit(function)
    for n in (5, 6, 12, 7, 9):
        x = np.ones(n, "float32")
        np.testing.assert_array_equal(shared(x), ow.jit(function)(x), strict=True)


def test_a_size_that_is_kept_stays_the_number_that_it_was():
    kept = []
    first = ow.jit(lambda x: kept.append(x.shape[0]) or x)
    first(np.ones(5)), first(np.ones(12))
    size = kept[-1]
    scaled = ow.composite(lambda x: x * size)
    passed, captured = ow.jit(lambda x, m: x * m), ow.jit(lambda x: x * size + scaled(x) * x.shape[0])
    for n in (3, 4, 6):
        np.testing.assert_array_equal(passed(np.ones(n), size), np.full(n, 12))
        np.testing.assert_array_equal(captured(np.ones(n)), np.full(n, 12 + 12 * n))
    np.testing.assert_array_equal(ow.evaluate(ow.ones(size)), np.ones(size))
    np.testing.assert_array_equal(np.ones(2) * size, [12, 12])


def test_a_table_that_grows_with_the_size_is_an_ordinary_array():
    state = types.SimpleNamespace(length=0, table=None)

    @ow.jit
    def shifted(x):
        if x.shape[0] > state.length:
            state.length, state.table = x.shape[0], np.arange(x.shape[0]) * 1.0
        return x + ow.constant(state.table)[: x.shape[0]]

    for n in (5, 12, 7, 9, 20):
        np.testing.assert_array_equal(shifted(np.zeros(n)), np.arange(n))


@pytest.mark.parametrize(
    "line",
    [
        lambda x, n: x[n // 2],
        lambda x, n: x.at[n - 1].set(0),
        lambda x, n: ow.vmap(lambda row: row @ row)(ow.stack([x, x], 1)),
        lambda x, n: ow.random.split(ow.random.key(0), n),
        lambda x, n: ow.searchsorted(ow.sort(x), x * 0.9),
        lambda x, n: ow.convolve(x, np.arange(4.0), "same"),
        lambda x, n: ow.fft.rfftfreq(n),
        lambda x, n: ow.fft.rfft(ow.exp(x[:, None] * np.linspace(0, 2, 8))),
        lambda x, n: ow.fft.fft(ow.exp(x[:, None, None] * np.arange(15).reshape(5, 3) / 7), axis=1),
        lambda x, n: ow.random.integers(0, n, 5, key=ow.random.key(0)),
        lambda x, n: ow.nn.resize(x[None, :, None], 2 * n, "nearest"),
        lambda x, n: ow.nn.resize(x[None, :, None], 70, "cubic", antialias=True),
        lambda x, n: ow.nn.resize(x[None, :9, None], n, align_corners=True),
        lambda x, n: ow.top_k(x, (n + 1) // 2)[0],
        lambda x, n: ow.astype(x * 255, "uint8") < n,
    ],
)
def test_everyday_lines_serve_a_new_size(line, plans):
    def function(x):
        return line(x, x.shape[0])

    shared, x = ow.jit(function), RNG.random(300)
    shared(x[:150]), shared(x[:200])
    count, found = len(plans), shared(x)
    assert len(plans) == count
    np.testing.assert_allclose(found, ow.jit(function)(x), rtol=1e-12)


def test_an_index_into_one_element_is_checked():
    pick = ow.jit(lambda x, i: x[i])
    np.testing.assert_array_equal(pick(np.ones(1), np.array([0, -1])), [1, 1])
    with pytest.raises(IndexError, match="index 6 is out of range for size 1"):
        pick(np.ones(1), np.array([0, 6]))


def test_an_op_that_is_declared_under_jit_gets_each_size():
    @ow.jit
    def f(x):
        n = x.shape[0]
        return ow.index_map(lambda x: (x.shape, lambda i: x[(i + n // 2) % n]))(x)

    for n in (6, 8, 11):
        assert f(np.arange(n)).tolist() == np.roll(np.arange(n), -(n // 2)).tolist()


cropped = ow.index_map(lambda x, *, part: (x.shape, lambda i: x[i + part.stop].padded(0)))
shortened = ow.op(lambda x, *, part: x.spec, name="shortened")
shortened.host(lambda x, *, part: x * len(x[part]))


@pytest.mark.parametrize("use", [lambda x, n: cropped(x, slice(n)), lambda x, n: shortened(x, slice(n))])
def test_a_size_inside_an_attribute_is_that_of_each_call(use):
    f = ow.jit(lambda x: use(x, x.shape[0] // 2))
    for n in (6, 8, 11, 14):
        assert f(np.arange(n)).tolist() == use(ow.arange(n), n // 2).tolist()


OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a * 3 - b,
    lambda a, b: a * b // (abs(b) + 1),
    lambda a, b: a % 7,
    lambda a, b: a if a < b else b + 1,
    lambda a, b: 5 if a == b + 40 else a,
    lambda a, b: math.ceil(a / 16),
]


@settings(max_examples=100)
@given(st.lists(st.tuples(*[st.integers(0, 99)] * 3), max_size=8), st.integers(0, 99))
def test_a_replay_gives_what_python_would_or_refuses(program, seed):
    def run(*values):
        values = list(values)
        for operation, a, b in program:
            values.append(OPERATIONS[operation % 7](values[a % len(values)], values[b % len(values)]))
        return values

    rng, trace = np.random.default_rng(seed), dynamic.SizeTrace(4, gives_values=True)
    samples = rng.integers(2, 90, (2, 4)).tolist()
    replay = trace.replay(run(*(trace.read(values, frozenset([n])) for n, values in enumerate(samples))))
    hints = [samples[0][0], samples[1][0]]
    assert replay(hints) == run(*hints)
    for sizes in rng.integers(2, 90, (20, 2)).tolist():
        assert replay(sizes) in (None, run(*sizes))


def test_an_upstream_that_is_larger_than_the_result_is_refused():
    x = ow.input("x", ("n", 3))
    slope = ow.compile([x], ow.gradients(x * 2, x, np.ones((9, 3), "float32")))
    np.testing.assert_array_equal(slope(np.ones((9, 3))), np.full((9, 3), 2))
    with pytest.raises(ow.ShapeError, match=r"cannot broadcast to \(1, 3\)"):
        slope(np.ones((1, 3)))
