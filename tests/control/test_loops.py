"""scan, fori_loop and while_loop against Python's loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from processes import output

import opweave as ow


def unrolled(f, carry, xs, reverse=False):
    ys = {}
    for t in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[t] = f(carry, xs[t])
    return carry, ow.stack([ys[t] for t in range(len(xs))])


def recurrent_loss(scan, reverse=False):
    def loss(w, xs):
        def step(state, x):
            h = ow.tanh(state["h"] @ w + x @ w.T)
            return {"sum": state["sum"] + ow.sum(h * state["h"]), "h": h}, ow.sum(h, 0)

        last, ys = scan(step, {"h": np.ones(xs.shape[1:]), "sum": 0.0}, xs, reverse=reverse)
        return last["sum"] + ow.sum(ys**2)

    return loss


def first(f):
    return ow.grad(f, (0, 1))


def second(f):
    return first(lambda w, xs: ow.sum(ow.grad(f)(w, xs) ** 2))


def forward_over_reverse(f):
    return lambda w, xs: ow.jvp(first(f), (w, xs), (w, xs))[1]


def reverse_over_forward(f):
    return first(lambda w, xs: ow.jvp(f, (w, xs), (w, xs))[1])


@pytest.mark.parametrize("derivative", [first, second, forward_over_reverse, reverse_over_forward])
@pytest.mark.parametrize(("batch", "width", "reverse"), [(2, 3, True), (40, 48, False)])
def test_derivatives_of_a_scan_are_those_of_the_unrolled_loop(rng, derivative, batch, width, reverse):
    w, xs = rng.normal(size=(width, width)) / width, rng.normal(size=(4, batch, width))
    found, wanted = (derivative(recurrent_loss(scan, reverse))(w, xs) for scan in (ow.scan, unrolled))
    for a, b in zip(found, wanted, strict=True):
        assert_allclose(a, b, rtol=1e-8)


def test_the_third_derivative():
    def power(a):
        return ow.fori_loop(0, 4, lambda _, y: y * a, a)

    assert ow.grad(ow.grad(ow.grad(power)))(2.0) == 60 * 2**2


@settings(max_examples=12)
@given(st.integers(0, 40), st.sampled_from([None, 1, 3, 7]), st.booleans())
def test_any_length_and_checkpoints(length, checkpoints, reverse):
    xs = np.arange(1.0, length + 1)

    def loss(a, xs):
        last, ys = ow.scan(lambda c, x: (a * c + x, c), np.float64(1), xs, None, reverse, checkpoints)
        return last + ow.sum(ys * xs), ys

    c, slope, total, ys = 1.0, 0.0, 0.0, []
    for x in xs[:: -1 if reverse else 1]:
        ys.append(c)
        c, slope, total = 0.5 * c + x, c + 0.5 * slope, total + slope * x
    gradient, found = ow.grad(loss, has_aux=True)(np.float64(0.5), xs)
    assert_allclose(found, ys[:: -1 if reverse else 1], rtol=1e-12)
    assert_allclose(gradient, slope + total, rtol=1e-12)


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_symbolic_length_and_width(checkpoints):
    xs, w = ow.input("xs", ("steps", None), "float64"), ow.Variable(np.float64(2))
    last, ys = ow.scan(lambda c, x: (c + w * x, c), ow.zeros_like(ow.sum(xs, 0)), xs, checkpoints=checkpoints)
    f = ow.compile([xs], [ys, ow.gradients(ow.sum(last), w)])
    for shape in [(7, 3), (0, 2), (1, 1)]:
        data = np.arange(np.prod(shape), dtype=float).reshape(shape)
        found, slope = f(data)
        assert_array_equal(found, 2 * (np.cumsum(data, 0) - data))
        assert slope == data.sum()


def test_fed_bounds_need_one_plan():
    n, a = ow.input("n", (), "int32"), ow.input("a", (), "float64")
    y = ow.fori_loop(2, n, lambda i, c: c * a + i, a) + ow.scan(lambda c, _: (c + a, None), a, length=n)[0]
    f = ow.compile([n, a], [y, ow.gradients(y, a)])
    assert f(4, 2.0) == [(2 * 2 + 2) * 2 + 3 + 10, 3 * 4 + 2 + 5]
    planned = f.timings().compile_seconds
    assert f(-1, 2.0) == [4, 2]
    assert f(100_000, 0.0)[0] == 99_999
    assert f.timings().compile_seconds == planned


def test_a_fed_length_sizes_the_stack():
    f = ow.jit(lambda n: ow.scan(lambda c, _: (c + 1, c), 0, length=n)[1])
    assert [f(n).tolist() for n in (3, 0)] == [[0, 1, 2], []]


def newton(a):
    return ow.while_loop(lambda x: abs(x * x - a) > 1e-14 * a, lambda x: (x + a / x) / 2, a)


@pytest.mark.parametrize("count", [5, 70])
def test_newtons_square_root(rng, count):
    a = np.exp(5 * rng.normal(size=count))
    a[1] = 1 + 1e-3
    wanted = [a**0.5, 0.5 * a**-0.5, -0.25 * a**-1.5]
    for f, values in zip([newton, ow.grad(newton), ow.grad(ow.grad(newton))], wanted, strict=True):
        assert_allclose(f(a[0]), values[0], rtol=1e-6)
        assert_allclose(ow.vmap(f)(a), values, rtol=1e-6)
    assert_allclose(ow.grad(lambda a: ow.sum(ow.vmap(newton)(a)))(a), wanted[1], rtol=1e-6)
    assert_allclose(ow.jvp(ow.vmap(newton), (a,), (a,))[1], a * wanted[1], rtol=1e-6)


def test_an_example_that_has_stopped_takes_no_step_that_could_fail():
    def total(x, n):
        return ow.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + x[s[0]] ** 2), (0, 0.0))[1]

    x, n = np.arange(1.0, 13).reshape(3, 4), np.array([4, 0, 2])
    assert_array_equal(ow.vmap(ow.grad(total))(x, n), 2 * x * (np.arange(4) < n[:, None]))
    assert_array_equal(ow.vmap(total, (0, 0))(x[:, :3], n // 2), [5, 0, 81])


def test_loops_and_branches_in_each_other():
    def collatz(n):
        def step(state):
            n, steps = state
            return ow.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return ow.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    starts, steps = np.array([1, 6, 7, 27]), [0, 8, 16, 111]
    assert ow.scan(lambda _, n: (None, collatz(n)), None, starts)[1].tolist() == steps
    assert ow.vmap(collatz)(np.tile(starts, 20)).tolist() == steps * 20


@pytest.mark.parametrize("size", [9, 2000])
def test_writes_into_a_carried_array(size):
    def series(a):
        def step(i, y):
            return ow.cond(i > 0, lambda: ow.index_set(y, i, a * y[i - 1] + 1), lambda: y)

        return ow.fori_loop(0, size, step, ow.ones(size, "float64"))

    powers = np.arange(size)
    assert_allclose(ow.jit(series)(0.999), np.cumsum(0.999**powers), rtol=1e-10)
    slope = np.cumsum(powers * 0.999 ** (powers - 1.0)).sum()
    assert_allclose(ow.grad(lambda a: ow.sum(series(a)))(0.999), slope, rtol=1e-10)


@pytest.mark.parametrize("size", [6, 300, 3000])
def test_a_read_of_the_old_array_after_the_write_sees_the_old_values(rng, size):
    start = rng.normal(size=size)

    def step(carry, i):
        a, b = carry
        new = ow.index_set(a, i, b[i] + 1)
        return (ow.index_set(b, i, a[i] + new[i]), new), a[i] * 2

    (a, b), ys = ow.scan(step, (start, -start), np.array([1, 1, 4, 1]))
    p, q, wanted = start.copy(), -start, []
    for i in (1, 1, 4, 1):
        wanted.append(2 * p[i])
        p[i], q[i] = q[i] + 1, p[i] + q[i] + 1
        p, q = q, p
    assert_allclose(np.r_[a, b, ys], np.r_[p, q, wanted], rtol=1e-14)


def test_a_table_is_filled_by_nested_loops():
    def row(i, table):
        return ow.fori_loop(1, 30, lambda j, t: ow.index_set(t, (i, j), t[i - 1, j] + t[i, j - 1]), table)

    table = ow.fori_loop(1, 30, row, np.ones((30, 30), "int64"))
    assert table[29, 29] == 30067266499541040  # 58 choose 29


def test_numbers_take_the_dtype_that_the_body_gives_them():
    (a, t, n), _ = ow.scan(lambda c, x: ((c[0] + x, c[1] + 0.1, c[2] + 1), None), (0, 0, 0), np.ones(3, "f"))
    assert (a.dtype, type(t), t, n) == (np.float32, float, 0.1 + 0.1 + 0.1, 3)
    late = ow.scan(
        lambda c, x: ((ow.where(x > 0, c[0] + c[1], c[0]), c[1] + x), None), (0.1, 0.0), np.ones(3)
    )
    assert late[0] == (0.1 + 1 + 2, 3)
    assert ow.fori_loop(0, 5, lambda i, c: c + i, np.int8(0)).dtype == np.int8
    with pytest.raises(OverflowError, match="does not fit"):
        ow.fori_loop(0, 200, lambda i, c: c * 0 + i, np.int8(0))


def test_a_long_float32_gradient_keeps_its_digits():
    def loss(a):
        return ow.scan(lambda c, _: (c + a * np.float32(0.1), None), np.float32(0), length=1_000_000)[0]

    assert_allclose(ow.grad(loss)(np.float32(1)), 1e5, rtol=1e-6)


def test_a_branch_of_where_that_is_not_taken_adds_no_nan_through_a_loop():
    def loss(x):
        y = ow.fori_loop(0, 2, lambda _, c: ow.sqrt(c), x)
        return ow.sum(ow.where(x > 0, y, 0))

    assert_array_equal(ow.grad(loss)(np.array([16.0, -1, 0])), [1 / 32, 0, 0])


@pytest.mark.parametrize("width", [(), ("width",)])
def test_each_step_draws_anew_and_the_gradient_sees_that_draw(width):
    x, seen = ow.input("x", width, "float64"), []
    for checkpoints in (None, 3):
        ow.seed(1)

        def step(c, _):
            noise = ow.random.normal(ow.zeros_like(c))
            return c + noise * x, noise

        last, draws = ow.scan(step, ow.zeros_like(x), length=11, checkpoints=checkpoints)
        f = ow.compile([x], [draws, ow.gradients(last, x)])
        (one, slope), (two, _) = (f(np.ones((2,) * len(width))) for _ in range(2))
        assert len(np.unique([one, two])) == 2 * one.size
        assert_allclose(slope, one.sum(0), rtol=1e-12)
        seen.append(one)
    assert_array_equal(*seen)


def test_print_runs_once_a_step_also_under_a_gradient(capsys):
    assert ow.grad(lambda a: ow.fori_loop(0, 3, lambda _, c: ow.print(c * a, "c"), a))(2.0) == 32
    assert capsys.readouterr().out.split() == ["c:", "4.0", "c:", "8.0", "c:", "16.0"]


def test_a_host_op_that_raises_ends_the_loop_and_changes_nothing():
    w, x = ow.Variable(np.float32(0)), ow.input("x", ())
    y = ow.while_loop(lambda _: True, lambda c: ow.check_numerics(c * c, "too large"), x)
    with pytest.raises(FloatingPointError, match="too large"):
        ow.compile([x], y, {w: w + 1})(2.0)
    assert w.numpy() == 0


@pytest.mark.parametrize("size", [3, 3000])
def test_a_bad_index_ends_a_loop_that_would_not_end(size):
    f = ow.jit(lambda x: ow.while_loop(lambda _: True, lambda s: (s[0] + 1, s[1] * x[s[0]]), (0, x)))
    with pytest.raises(IndexError, match=f"index {size} is out of range for size {size}, at test_loops"):
        f(np.ones(size))


def test_a_derivative_refuses_to_repeat_an_effect():
    @ow.op(effectful=True)
    def noisy(x):
        return x.spec

    noisy.host(lambda x: x + 1)
    noisy.gradient(lambda dy, _y, _x: dy)
    assert ow.fori_loop(0, 3, lambda _, c: noisy(c), np.float64(0)) == 3
    with pytest.raises(ow.GradientError, match="noisy has an effect"):
        ow.grad(lambda a: ow.fori_loop(0, 3, lambda _, c: noisy(c) * a, a))(np.float64(1))


def test_check_numerics_names_the_op_and_the_iteration():
    x = ow.input("x", (2,))
    y = ow.scan(lambda c, _: (ow.fori_loop(0, 2, lambda _, d: ow.log(d), c), None), x, length=9)[0]
    with pytest.raises(ow.NumericsError) as caught:
        ow.compile([x], y, check_numerics=True)([1e9, 2])
    assert "log gives nan at index (1,)" in str(caught.value)
    assert "in iteration 0 of fori_loop, in iteration 1 of scan, at test_loops.py" in str(caught.value)
    assert caught.value.iterations == (1, 0)


def test_check_numerics_finds_the_step_of_a_gradient():
    x = ow.input("x", ())
    y = ow.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] + ow.sqrt(abs(x - s[0]))), (0, x))[1]
    with pytest.raises(ow.NumericsError, match=r"the gradient of sqrt gives inf.*iteration 3 of while_loop"):
        ow.compile([x], ow.gradients(y, x), check_numerics=True)(3.0)


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (
            lambda: ow.scan(lambda c, x: ({"h": ow.stack([x, x])}, x), {"h": np.ones(3)}, np.ones(4)),
            ow.ShapeError,
            r"scan: carry\['h'\] goes in as \(3,\) float64 and comes out as \(2,\) float64",
        ),
        (
            lambda: ow.fori_loop(0, 2, lambda _, c: (c[0], c[1] * 0.5), (1.0, np.int32(1))),
            TypeError,
            r"carry\[1\] goes in as \(\) int32 and comes out as \(\) float32",
        ),
        (
            lambda: ow.while_loop(lambda _: False, lambda c: (c, c), 1.0),
            TypeError,
            r"gives carry\[0\], carry\[1\]",
        ),
        (lambda: ow.while_loop(lambda c: c > 0, lambda c: c, np.ones(2)), ow.ShapeError, "must be a scalar"),
        (lambda: ow.scan(lambda c, _: c, 1.0, length=2), TypeError, r"a pair \(carry, y\)"),
        (
            lambda: ow.scan(lambda c, x: (c, x), 0, [np.ones(2), np.ones(3)]),
            ow.ShapeError,
            r"2 steps, but xs\[1\]",
        ),
        (lambda: ow.scan(lambda c, x: (c, x), 0), TypeError, "needs xs or a length"),
        (lambda: ow.scan(lambda c, x: (c, x), 0, length=-1), ValueError, "must not be negative"),
        (lambda: ow.scan(lambda c, x: (c, x), 0, length=3, checkpoints=0), ValueError, "positive integer"),
        (lambda: ow.fori_loop(0, 2.5, lambda _, c: c, 0), TypeError, "upper must be an integer"),
        (lambda: ow.fori_loop(0, 2, lambda _, c: c, "a"), TypeError, "carry must be a tensor"),
        (
            lambda: ow.fori_loop(0, 2, lambda i, c: c + ow.sum(ow.ones(4)[i : i + 2]), 0.0),
            ValueError,
            "use ow.dynamic_slice",
        ),
        (
            lambda: ow.fori_loop(0, 2, lambda _, c: c + ow.sum(c[c > 0]), np.ones(2)),
            ValueError,
            "use ow.where",
        ),
        (
            lambda: ow.fori_loop(0, 2, lambda _, c: ow.with_update(c, ow.Variable(0.0, "n"), abs), 1.0),
            ValueError,
            "its body updates n",
        ),
    ],
)
def test_mistakes_are_named_on_the_users_line(build, kind, message):
    with pytest.raises(kind, match=f"{message}.*at test_loops.py"):
        build()


def test_a_carry_that_changes_shape_only_with_its_feed():
    x, y = ow.input("x", ("n",)), ow.input("y", ("m",))
    f = ow.compile([x, y], ow.fori_loop(0, 2, lambda _, c: [c[0] + y], [x]))
    assert f([1, 2], [3])[0].tolist() == [7, 8]
    with pytest.raises(ow.ShapeError, match=r"carry\[0\] goes in as \(1,\) float32 and comes out as \(2,\)"):
        f([1], [2, 3])


def test_a_tensor_that_leaks_from_a_body_and_pythons_own_if():
    leaked = []
    ow.fori_loop(0, 2, lambda _, c: leaked.append(c + 1) or c, np.float32(1))
    with pytest.raises(ValueError, match="is used outside it"):
        ow.evaluate(leaked[0])
    with pytest.raises(TypeError, match=r"ow.cond, and loop with ow.while_loop"):
        ow.jit(lambda x: x if x > 0 else -x)(np.float32(1))


def test_nesting_has_a_limit():
    def nested(depth, x):
        return ow.fori_loop(0, 1, lambda _, c: nested(depth - 1, c), x) if depth else x + 1

    assert nested(32, np.float32(0)) == 1
    with pytest.raises(ValueError, match="at most 32 deep"):
        nested(33, np.float32(0))


def test_loops_branches_and_their_gradients_are_saved(rng, tmp_path):
    xs, w = ow.input("xs", ("steps", None), "float64"), ow.Variable(rng.uniform(1, 2, 3))

    def step(h, x):
        h = ow.cond(ow.sum(x) > 0, lambda: ow.vmap(newton)(h * h + w), lambda: h * ow.random.uniform(size=3))
        return h, ow.checkpoint(ow.sin)(h * x)

    loss = ow.sum(ow.scan(step, w, xs, checkpoints=2)[1])
    f, data = ow.compile([xs], [loss, ow.gradients(loss, w)]), rng.normal(size=(5, 3))
    ow.save(f, tmp_path / "f.safetensors")
    loaded = ow.load(tmp_path / "f.safetensors")
    again = ow.gradients(loaded.outputs[0], loaded.variables[0])
    slope = loaded.probe(again, data)
    for a, b in zip(loaded(data), wanted := f(data), strict=True):
        assert_array_equal(a, b)
    assert_array_equal(slope, wanted[1])


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("step", [0, 7, 22])
def test_check_numerics_counts_iterations_through_checkpoints(step, reverse, symbolic):
    x = ow.input("x", ("n" if symbolic else 23,))
    y = ow.scan(lambda c, e: (c + ow.sqrt(e), None), 0.0, x, reverse=reverse, checkpoints=2)[0]
    for result, value in (y, -1), (ow.gradients(y, x), 0):
        with pytest.raises(ow.NumericsError, match=f"sqrt.*, in iteration {step} of scan, at") as caught:
            ow.compile([x], result, check_numerics=True)(np.where(np.arange(23) == step, value, 1.0))
        assert caught.value.iterations == (step,)


def test_a_first_carry_must_fit_the_dtype_that_it_gets():
    def delayed(first):
        return ow.scan(lambda c, x: (x, c), first, np.arange(3, dtype="int8"))[1]

    for f in delayed, ow.jit(delayed):
        assert f(100).tolist() == [100, 0, 1]
        with pytest.raises(OverflowError, match="300"):
            f(300)


def test_a_carry_of_numbers_alone_keeps_its_digits():
    total = ow.scan(lambda c, x: (c + ow.where(x > 0, 0.1, 0.2), None), 0.0, np.ones(10**6))[0]
    assert total == pytest.approx(1e5, rel=1e-10)


@pytest.mark.parametrize(
    "total",
    [
        lambda x, n: ow.fori_loop(0, n, lambda i, c: c + x[i], 0.0),
        lambda x, n: ow.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + x[c[0]]), (0, 0.0))[1],
        lambda x, n: ow.sum(ow.scan(lambda c, i: (c, x[i]), None, ow.arange(n))[1]),
        lambda x, n: ow.sum(ow.vmap(lambda i: x[i])(ow.arange(n))),
        lambda x, n: ow.cond(ow.constant(n) > 1, lambda: x[0] + x[1], lambda: ow.sum(x)),
    ],
)
def test_a_body_that_never_runs_may_index_past_the_end(total):
    x = ow.input("x", ("n",))
    y = total(x, x.shape[0])
    f = ow.compile([x], [y, ow.gradients(y, x)])
    for n in 2, 0, 1:
        assert [result.tolist() for result in f(np.full(n, 3.0))] == [3 * n, [1] * n]


def test_a_body_that_runs_may_not_index_an_empty_tensor():
    x, n = ow.input("x", ("n",)), ow.input("n", (), "int64")
    f = ow.compile([x, n], ow.fori_loop(0, n, lambda i, c: c + x[i], 0.0))
    assert f(np.zeros(0), 0) == 0
    with pytest.raises(IndexError, match="empty"):
        f(np.zeros(0), 1)


ENDLESS = """
def settle(c):
    return ow.while_loop(lambda c: c[0] > 0, lambda c: ow.tanh(c) + 1, c)

for size in 1, 50_000:
    x, v = ow.input("x", (size,)), ow.Variable(np.zeros(size, "float32"))
    for y in settle(x), ow.fori_loop(0, 2, lambda _, c: settle(c), x):
        f = ow.compile([x], y, {v: v + 1})
        f(np.zeros(size))
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            f(np.ones(size))
        except KeyboardInterrupt:
            f(np.zeros(size))
    print(v.numpy().max())
"""


def test_ctrl_c_stops_a_loop_that_never_ends_and_no_variable_changes():
    assert output(ENDLESS) == ["4.0", "4.0"]


@pytest.mark.parametrize("size", [2, 5000])
def test_a_stack_that_outgrows_memory_raises_and_the_function_lives_on(monkeypatch, size):
    monkeypatch.setattr("opweave_cpu.runtime.stacks.most_bytes", lambda: 1 << 20)
    x, n = ow.input("x", (size,), "float64"), ow.input("n", (), "int64")
    f = ow.compile([x, n], ow.gradients(ow.sum(ow.fori_loop(0, n, lambda _, c: ow.sin(c), x)), x))
    with pytest.raises(MemoryError, match=r"bytes for each step.*test_loops\.py"):
        f(np.ones(size), 10**15)
    assert_allclose(f(np.ones(size), 2), np.cos(1) * np.cos(np.sin(1)), rtol=1e-14)


@ow.custom_gradient
def clipped(x):
    return x, lambda dy: ow.clip(dy, -1, 1)


def test_a_custom_gradient_applies_at_each_step_and_to_each_example():
    xs = np.full(3, 5.0)
    assert ow.grad(lambda w: ow.scan(lambda c, x: (c + clipped(w) * x, None), 0.0, xs)[0])(1.0) == 3
    assert ow.grad(lambda w: ow.sum(ow.vmap(lambda x: clipped(w * 2) * x)(xs)))(1.0) == 6


def test_a_jacobian_follows_a_custom_gradient_whatever_its_sizes():
    assert ow.jacobian(lambda x: ow.tile(5 * clipped(x), 2))(np.ones(1)).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    "solve",
    [
        lambda k, dy: ow.while_loop(lambda u: abs(k * u - dy) > 1e-13, lambda u: u + 0.1 * (dy - k * u), dy),
        lambda k, dy: ow.where(dy != 0, dy / k, 0),
        lambda k, dy: ow.fori_loop(0, 1, lambda _, u: ow.cond(dy != 0, lambda: dy / k, lambda: u), 0 * k),
    ],
)
def test_forward_mode_refuses_a_rule_that_branches_on_its_upstream(solve):
    @ow.custom_gradient
    def root(a):
        return ow.sqrt(a), lambda dy: solve(2 * ow.sqrt(a), dy)

    assert ow.grad(root)(np.float64(4)) == pytest.approx(0.25)
    with pytest.raises(ow.GradientError, match="branches on its upstream"):
        ow.jacfwd(root)(np.float64(4))


@pytest.mark.parametrize("rule", [lambda t: (t, t), lambda t: ow.stack([t, t]), lambda t: t[:2]])
def test_a_tangent_must_be_like_its_result(rule):
    double = ow.custom_gradient(lambda x: (x * 2, lambda dy: dy * 2, rule))
    with pytest.raises((TypeError, ow.ShapeError), match="the tangent rule of"):
        ow.jvp(double, (np.ones(3),), (np.ones(3),))


@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize("checkpoints", [None, 2])
def test_padding_that_is_masked_after_a_scan_may_hold_anything(rng, width, checkpoints):
    def gradient(xs):
        def loss(w):
            step = lambda h, x: (ow.tanh(x @ w + h @ w),) * 2  # noqa: E731
            ys = ow.scan(step, np.ones((3, width)), xs, checkpoints=checkpoints)[1]
            return ow.sum(ow.where(valid, ys, 0))

        return ow.grad(loss)(np.full((width, width), 0.01))

    xs, valid = rng.normal(size=(7, 3, width)), (np.arange(7)[:, None] < [7, 2, 4])[..., None]
    assert_allclose(gradient(np.where(valid, xs, np.nan)), gradient(xs), rtol=1e-12)


def test_forward_mode_through_the_gradient_of_a_while_loop():
    assert ow.jacfwd(ow.grad(newton))(np.float64(4)) == pytest.approx(-1 / 32)
