import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
checks = pytest.importorskip("from_jax_checks")
io_callback = pytest.importorskip("jax.experimental").io_callback
jnp, lax = jax.numpy, jax.lax
X = np.float32([0.5, -1.25, 2.0])
SCALAR = jax.ShapeDtypeStruct((), "float32")


def test_a_pure_callback_takes_and_gives_trees():
    def f(x):
        shapes = {"low": SCALAR, "order": jax.ShapeDtypeStruct((3,), "int32")}
        host = lambda x, *, by: {"low": x.at[0].set(9).min() * by, "order": np.argsort(x).astype("i")}  # noqa: E731
        return jax.pure_callback(host, shapes, x, by=2.0, vmap_method="sequential")

    checks.check(f, X)
    checks.check_transformed(lambda library, f: library.vmap(f), f, np.outer(X, X))


def test_a_callback_must_give_what_it_has_declared():
    with pytest.raises(RuntimeError, match=r"must give float32\[\], not int32\[\]"):
        ow.from_jax(lambda x: jax.pure_callback(lambda _: np.int32(1), SCALAR, x))(X)


def test_callbacks_run_in_order_at_each_call_and_only_in_the_branch_taken():
    log = []

    def note(label):
        return lambda *values: log.append((label, *map(float, values)))

    def never():
        raise AssertionError

    def f(x):
        def step(total, v):
            jax.debug.callback(note("step"), v, ordered=True)
            lax.cond(v < 0, lambda: io_callback(note("negative"), None, v, ordered=True), lambda: None)
            return lax.cond(v > 9, lambda: jax.pure_callback(never, SCALAR), lambda: total + v), None

        io_callback(note("start"), None, ordered=True)
        total = lax.scan(step, 0.0, x)[0]
        jax.debug.callback(note("end"), total, ordered=True)

    g = ow.jit(ow.from_jax(f))
    assert g(X) is g(X) is None
    steps = [("step", 0.5), ("step", -1.25), ("negative", -1.25), ("step", 2.0)]
    assert log == 2 * [("start",), *steps, ("end", 1.25)]


@pytest.mark.parametrize("rule", [False, True])
def test_a_derivative_prints_once(capsys, rule):
    identity = jax.custom_vjp(lambda v: v)
    identity.defvjp(lambda v: (v, None), lambda _, dy: (jax.debug.print("back {}", dy) or dy,))

    def f(x):
        def step(total, v):
            jax.debug.print("{v:.2f}", v=v)
            return total * v, None

        total = lax.scan(step, 1.0, x)[0]
        return identity(total) if rule else total

    assert ow.jit(ow.grad(ow.from_jax(f)))(X).tolist() == [-2.5, 1, -0.625]
    assert capsys.readouterr().out.splitlines() == ["0.50", "-1.25", "2.00"] + ["back 1.0"] * rule


def test_a_callback_needs_no_rule_where_no_gradient_passes():
    f = lambda x: (jax.pure_callback(np.sin, x, lax.stop_gradient(x)) * x).sum()  # noqa: E731
    checks.check_transformed(checks.value_and_grad, f, X)


def test_a_call_with_named_sizes_keeps_its_effects(capsys):
    x, show = ow.input("x", ("count",)), ow.from_jax(lambda v: jax.debug.print("{}", v.sum()) or v)
    ow.evaluate(show(x), {x: X})
    assert capsys.readouterr().out == "1.25\n"


def test_a_callback_with_a_rule_has_a_gradient():
    @jax.custom_jvp
    def sine(x):
        return jax.pure_callback(np.sin, x, x)

    sine.defjvp(lambda xs, ts: (sine(*xs), sine(xs[0] + np.pi / 2) * ts[0]))
    checks.check_transformed(checks.second_gradient, lambda x: sine(x).sum(), X)


def test_error_if_raises_from_compiled_code():
    eqx = pytest.importorskip("equinox")

    def f(x, limit):
        def step(total, v):
            total = eqx.error_if(total + v, total + v < limit, "too low")
            return eqx.branched_error_if(total, v > 5, (v > 9).astype(int), ["high", "far too high"]), None

        return lax.scan(step, 0.0, x)[0]

    g = ow.jit(ow.from_jax(f))
    assert g(X, -1.0) == 1.25
    for x, message in [(X - 1, "too low"), (X + 4, ": high"), (X + 9, "far too high")]:
        with pytest.raises(RuntimeError, match=f"{message}, at test_callbacks.py"):
            g(x, -1.0)
    with pytest.raises(RuntimeError, match="too low"):
        ow.value_and_grad(ow.from_jax(f))(X, 0.0)
    graph = ow.walk([ow.from_jax(f)(ow.input("x", (3,)), 0.0)])
    assert "host" not in {tensor.op.kind for tensor in ow.within(graph)}


def test_error_if_is_silent_in_a_branch_not_taken():
    eqx = pytest.importorskip("equinox")
    f = lambda v: lax.cond(v > 9, lambda: eqx.error_if(v, jnp.array(1) > 0, "taken"), lambda: -v)  # noqa: E731
    assert ow.from_jax(f)(1.0) == -1
    assert ow.vmap(ow.from_jax(f))(X).tolist() == (-X).tolist()


def test_checkify_gives_its_error_as_a_result():
    checkify = pytest.importorskip("jax.experimental.checkify")
    g = ow.jit(ow.from_jax(checkify.checkify(lambda x: checkify.check(x > 0, "{x} is negative", x=x) or x)))
    assert g(1.0)[0].get() is None
    assert "-1.0 is negative" in g(-1.0)[0].get()
