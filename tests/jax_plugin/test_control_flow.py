"""Loops, branches, calls, references and sharding, against JAX."""

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
checks = pytest.importorskip("from_jax_checks")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec
X = np.float32([0.5, -1.25, 2.0])


def scanned(x):
    def step(carry, item):
        total, count = carry
        return (jnp.sin(total) + item["a"] * x, count + 1), {"y": total.sum() * count}

    (total, _), ys = lax.scan(step, (x, 0), {"a": x}, reverse=True, unroll=2)
    return total.sum() + ys["y"] @ x


def branched(x):
    def step(total, item):
        chosen = lax.switch((item * 3).astype(int), [jnp.sin, jnp.exp, lambda v: v * total], item)
        return lax.cond(item > 0, lambda: total + chosen, lambda: total * chosen), None

    return lax.scan(step, 1.0, x)[0]


def checkpointed(x):
    block = jax.checkpoint(lambda v: jnp.tanh(jax.ad_checkpoint.checkpoint_name(v * x, "product")))
    return (block(block(x)) * lax.stop_gradient(x)).sum()


def with_references(x):
    total = jax.new_ref(jnp.zeros(3))

    def body(i, _):
        total[i] += x[i] * total[(i + 2) % 3] + x[i] ** 2

    lax.fori_loop(0, 3, body, None)
    return jax.freeze(total).sum()


def sharded(x):
    mesh = jax.make_mesh((1,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))

    def local(v):
        gathered = lax.all_gather(v, "i")[0] + lax.ppermute(v, "i", [(0, 0)])
        return lax.psum(jax.nn.softplus(gathered * v).sum() + lax.axis_index("i"), "i")

    x = lax.with_sharding_constraint(jax.device_put(x), jax.NamedSharding(mesh, P("i")))
    return jax.shard_map(local, mesh=mesh, in_specs=P("i"), out_specs=P())(x)


def by_platform(x):
    return lax.platform_dependent(
        x, tpu=lambda v: v.astype("float8_e5m2").sum(dtype=v.dtype), cpu=lambda v: v @ v
    )


def newton(a):
    return lax.while_loop(
        lambda s: abs(s[0] ** 2 - a) > 1e-4 * a, lambda s: ((s[0] + a / s[0]) / 2, s[1] + 1), (a, 0)
    )


@pytest.mark.parametrize("function", [scanned, branched, checkpointed, with_references, sharded, by_platform])
@pytest.mark.parametrize("transform", [checks.value_and_grad, checks.tangent])
def test_derivatives(function, transform):
    checks.check_transformed(transform, function, X)


@pytest.mark.parametrize("function", [scanned, branched, checkpointed])
def test_transforms_inside_the_import(function):
    with jax.enable_x64(True):
        checks.check(checks.gradient_for_each(jax, function), X.astype("float64") / 2)


def test_examples_of_a_while_loop_stop_at_their_own_steps():
    squares = np.float32([[1, 4, 1e4], [9, 2, 0.25]])
    checks.check(jax.vmap(jax.vmap(newton)), squares)
    checks.check_transformed(lambda library, f: library.vmap(f), newton, squares[0])


def test_a_while_loop_has_the_reverse_gradient_that_jax_lacks():
    found = ow.grad(ow.from_jax(lambda a: newton(a)[0]))(np.float32(4))
    np.testing.assert_allclose(found, 0.25, 1e-3)


def test_loops_of_no_steps():
    checks.check(lambda x: lax.scan(lambda c, v: (c + v, c), x, jnp.zeros((0, 3))), X)
    checks.check(lambda x, n: lax.fori_loop(0, n, lambda i, v: v * i, x), X, -2)


def test_collectives_of_a_named_vmap():
    checks.check(jax.vmap(lambda v: v / lax.psum(v, "i") + lax.pmax(v, "i"), axis_name="i"), X)


def random_program(rng, depth):
    """Return a function of three floats, made of nested loops, branches and rules."""
    if not depth:
        c = float(rng.uniform(0.5, 1.5))
        leaves = [jnp.sin, jax.nn.softplus, lambda x: jnp.tanh(c * x[::-1]), lambda x: jax.nn.relu(x) + c]
        return leaves[rng.integers(len(leaves))]
    f, g = random_program(rng, depth - 1), random_program(rng, depth - 1)
    doubled = jax.custom_jvp(f)
    doubled.defjvp(lambda xs, ts: (doubled(*xs), 2 * jax.jvp(f, xs, ts)[1]))
    forms = [
        lambda x: lax.cond(x[0] > x[1], f, g, x),
        lambda x: lax.scan(lambda c, v: (f(c) + v, g(c)[0]), x, x)[1],
        lambda x: lax.fori_loop(0, 2, lambda i, c: c.at[i].add(f(c)[i]), g(x)),
        lambda x: jax.vmap(f)(jnp.stack([x, g(x)])).mean(0),
        lambda x: jax.checkpoint(f)(jax.jit(g)(x)),
        lambda x: doubled(g(x)),
    ]
    return forms[rng.integers(len(forms))]


@pytest.mark.parametrize("seed", range(6))
def test_random_nested_programs(seed):
    rng = np.random.default_rng(seed)
    program = random_program(rng, 3)
    transform = [checks.value_and_grad, checks.tangent, checks.gradient_for_each][seed % 3]
    with jax.enable_x64(True):
        checks.check_transformed(transform, lambda x: (program(x) ** 2).sum(), rng.normal(size=3))
