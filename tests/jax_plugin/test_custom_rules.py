"""Each rule here differs from its function's derivative, so that only honouring it gives JAX's result."""

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
checks = pytest.importorskip("from_jax_checks")
jnp, lax = jax.numpy, jax.lax
X = np.float32([0.5, -1.25, 2.0])
REVERSE = [
    checks.value_and_grad,
    checks.second_gradient,
    checks.gradient_for_each,
    checks.gradient_of_a_batch,
]


@jax.custom_jvp
def rounded(x):
    return jnp.round(x)


rounded.defjvp(lambda xs, ts: (rounded(*xs), jnp.cos(*xs) * rounded(*xs) * ts[0]))


@jax.custom_vjp
def clipped(x, limit):
    return x


clipped.defvjp(lambda x, limit: (x, limit), lambda limit, dy: (jnp.clip(dy, -limit, limit), None))


def with_jvp(x):
    return lax.scan(lambda c, v: (rounded(c * v) + x.sum(), None), 1.5, x)[0] ** 2


def with_vjp(x):
    return (clipped(jnp.sin(x), 1.5) ** 2 * x).sum()


def with_closure(x, data):
    scale = 2 * data

    @jax.custom_vjp
    def f(v):
        return v * scale

    f.defvjp(lambda v: (f(v), None), lambda _, dy: (dy * scale**2,))
    return (f(x) ** 2).sum()


def with_jax_rules(x):
    return (jax.nn.softplus(x) * jax.nn.relu(x) + jnp.logaddexp(x, x[0]) + jax.nn.relu6(4 * x)).sum()


def with_linear_solve(x):
    solve = lambda _, b: b / x  # noqa: E731
    return (lax.custom_linear_solve(lambda v: x**2 * v, jnp.cos(x), solve, solve) ** 2).sum()


def with_root(x):
    solve = lambda f, y: lax.fori_loop(0, 3, lambda _, y: lax.stop_gradient(y - f(y) / 2), y)  # noqa: E731
    return lax.custom_root(
        lambda y: 2 * y + jnp.sin(y) - x, jnp.zeros(3), solve, lambda g, y: y / g(jnp.ones(3))
    ).sum()


def with_linear_call(x):
    return (jax.custom_derivatives.linear_call(lambda _, v: 2 * v, lambda _, t: 3 * t, (), x) ** 2).sum()


def primitive_with_rules():
    cube = jax.extend.core.Primitive("cube")
    cube.def_impl(lambda x: np.asarray(x) ** 3)
    cube.def_abstract_eval(lambda x: x)
    jax.interpreters.mlir.register_lowering(cube, jax.interpreters.mlir.lower_fun(lambda x: x**3, False))
    jax.interpreters.ad.defjvp(cube, lambda t, x: t * cube.bind(x))
    jax.interpreters.batching.defvectorized(cube)
    return cube


def with_a_primitive(x, cube=primitive_with_rules()):  # noqa: B008
    return cube.bind(jnp.sin(x)).sum()


@pytest.mark.parametrize("transform", [*REVERSE, checks.tangent, checks.hessian])
@pytest.mark.parametrize("function", [with_jvp, with_jax_rules])
def test_forward_rules(function, transform):
    checks.check_transformed(transform, function, X)


@pytest.mark.parametrize("transform", [*REVERSE, checks.hessian])
def test_a_reverse_rule(transform):
    checks.check_transformed(transform, with_vjp, X)


@pytest.mark.parametrize("transform", [checks.value_and_grad, checks.tangent, checks.second_gradient])
@pytest.mark.parametrize("function", [with_linear_solve, with_root, with_linear_call, with_a_primitive])
def test_implicit_rules_and_those_of_primitives(function, transform):
    checks.check_transformed(transform, function, X)


def test_a_rule_may_close_over_another_argument():
    checks.check_transformed(checks.value_and_grad, with_closure, X, X + 1)


@pytest.mark.parametrize("mode", ["jacfwd", "jacrev"])
def test_a_derivative_around_a_gradient_passes_its_forward_rule(mode):
    def outside(library, f):
        return getattr(library, mode)(library.grad(lambda x: f(x) ** 2))

    checks.check_transformed(outside, with_vjp, X)


def test_a_rule_around_relu_replaces_that_of_relu():
    leaky = jax.custom_jvp(jax.nn.relu)
    leaky.defjvps(lambda t, y, x: jnp.where(x > 0, t, t / 8))
    checks.check_transformed(checks.value_and_grad, lambda x: leaky(x).sum(), X)


def test_a_loaded_function_has_no_rule_of_another_call(tmp_path):
    x = ow.input("x", (3,))
    ow.save(ow.compile([x], ow.from_jax(with_vjp)(x)), tmp_path / "model.ow")
    with pytest.raises(ow.GradientError, match="with_vjp"):
        ow.grad(ow.load(tmp_path / "model.ow"))(X)


def test_what_only_a_solver_reads_gets_no_gradient():
    def f(x):
        guess = jnp.sqrt(x - x)  # whose gradient is NaN, even for an upstream of zero
        solve = lambda _, b: b / x + guess * b  # noqa: E731
        return lax.custom_linear_solve(lambda v: x * v, jnp.ones(3), solve, solve).sum()

    assert np.isfinite(jax.grad(f)(X)).all()
    checks.check_transformed(checks.value_and_grad, f, X)


def test_forward_mode_refuses_a_reverse_rule():
    with pytest.raises(ow.GradientError, match="custom_vjp"):
        ow.jvp(ow.from_jax(with_vjp), (X,), (X,))


def test_rules_see_symbolic_zeros_as_in_jax():
    @jax.custom_jvp
    def product(a, b):
        return a * b, a / 0

    def rule(xs, ts):
        assert type(ts[1]) is jax.custom_derivatives.SymbolicZero
        return product(*xs), (3 * ts[0], ts[0] / 0)

    product.defjvp(rule, symbolic_zeros=True)
    checks.check_transformed(
        lambda library, f: library.grad(lambda x, y: f(x, y)[0].sum()),
        lambda x, y: product(x, y + lax.stop_gradient(x)),
        X,
        X,
    )


def test_the_value_of_a_gradient_is_that_of_the_forward_rule():
    f = jax.custom_vjp(lambda x: x.sum())
    f.defvjp(lambda x: (x.sum() + 1, x), lambda x, dy: (x * dy,))
    checks.check_transformed(checks.value_and_grad, f, X)


def test_a_graph_that_is_built_already_has_the_rules():
    x = ow.input("x", (3,))
    found = ow.evaluate(ow.gradients(ow.from_jax(with_vjp)(x), x), {x: X})
    checks.assert_same(found, jax.grad(with_vjp)(X))


def test_rules_hold_in_a_loop_of_ours_and_in_a_compiled_function():
    def looped(library, f):
        scan = ow.scan if library is ow else lax.scan
        return library.grad(lambda x: scan(lambda c, _: (c * f(c) / 4, None), x, None, length=2)[0].sum())

    checks.check_transformed(looped, with_vjp, X)
    with pytest.raises(ow.GradientError, match="custom_vjp"):  # it would need the rule's tangent
        ow.jacrev(looped(ow, ow.from_jax(with_vjp)))(X)
    x = ow.input("x", (3,))
    checks.assert_same(ow.grad(ow.compile([x], ow.from_jax(with_vjp)(x)))(X), jax.grad(with_vjp)(X))


@pytest.mark.parametrize("inside", ["nothing", "a loop"])
def test_vmap_applies_a_custom_rule(inside):
    @jax.custom_batching.custom_vmap
    def f(a, b):
        return a * b

    f.def_vmap(lambda size, batched, a, b: (lax.map(lambda v: v + size * sum(batched), f(a, b)), True))
    g = f if inside == "nothing" else lambda a, b: lax.fori_loop(0, 2, lambda _, v: f(v, f(b, b)), a)
    checks.check(g, X, X)
    checks.check_transformed(lambda library, f: library.vmap(f, (0, None)), g, X, X[0])
    checks.check_transformed(
        lambda library, f: library.vmap(library.vmap(f, (0, None))), g, np.outer(X, X), X
    )


def test_a_primitive_with_only_a_python_implementation_runs_on_the_host():
    median = jax.extend.core.Primitive("median")
    median.def_impl(lambda x: np.median(np.asarray(x)))
    median.def_abstract_eval(lambda x: x.update(shape=()))
    assert ow.from_jax(lambda x: median.bind(2 * x))(X) == 1


def test_a_function_with_rules_is_exported_by_what_it_computes(tmp_path):
    pytest.importorskip("onnx")

    def softmax(x):  # a name that the exporter knows
        return clipped(jax.nn.softplus(x), 1.0)

    x = ow.input("x", (3,))
    ow.onnx.export(ow.compile([x], ow.from_jax(softmax)(x)), tmp_path / "model.onnx")
    checks.assert_same(ow.tree_leaves(ow.load(tmp_path / "model.onnx")(X)), [softmax(X)])


def test_a_loaded_function_keeps_the_rules_of_relu_and_softplus(tmp_path):
    f = lambda v: jax.nn.softplus(v) + jax.nn.relu(v) + jax.nn.log_sigmoid(2 * v)  # noqa: E731
    points, x = np.float32([0, -30, 30, 0.5, np.inf, -np.inf, np.nan]), ow.input("x", (7,))
    ow.save(ow.compile([x], ow.from_jax(f)(x)), tmp_path / "model.ow")
    found, expected = ow.vjp(ow.load(tmp_path / "model.ow"), points), jax.vjp(f, points)
    checks.assert_same(*((y, pullback(np.ones_like(points))) for y, pullback in (found, expected)))


def test_common_rules_fuse_and_are_saved(tmp_path):
    x = ow.input("x", (3,))
    function = ow.compile([x], ow.value_and_grad(ow.from_jax(with_jax_rules))(x))
    ow.save(function, tmp_path / "model.ow")
    checks.assert_same(ow.load(tmp_path / "model.ow")(X), jax.value_and_grad(with_jax_rules)(X))
    chain = ow.compile([x], ow.from_jax(lambda v: jax.nn.softplus(jax.nn.relu(v) - 1) * 2)(x))
    chain.start_timing()
    chain(X)
    assert len(chain.timings().kernels) == 1


def test_a_jacobian_takes_forward_mode_where_jax_refuses_the_other():
    sine = jax.custom_jvp(jnp.sin)
    sine.defjvp(lambda x, t: (sine(x[0]), jnp.cos(x[0]) * t[0]))

    def f(x):
        return jax.lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, sine(c[1])), (0, x))[1].sum()

    x = np.float32([1, 0.5])
    np.testing.assert_allclose(ow.jacobian(ow.from_jax(f))(x), jax.jacfwd(f)(x), rtol=1e-6)
