"""Programs from JAX's libraries, as their manuals write them. The solvers and samplers are in float64.

Each builder imports its own library, so that the other suites need none of them.
"""

# ruff: noqa: PLC0415

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.engines.engine import Array
from benchmarks.models import Draw
from benchmarks.suites.workload import Program


def adaptive(draw: Draw, species: int, saves: int) -> Program:
    """Tsit5 with a step-size controller on pairs of predators and prey, and the gradient of a fit."""
    import diffrax
    import jax
    import jax.numpy as jnp

    times = np.linspace(0, 20, saves)

    def field(_t: Array, y: Array, rates: Array) -> Array:
        prey, predators = y
        met = prey * predators
        return jnp.stack([rates[0] * prey - rates[1] * met, rates[2] * met - rates[3] * predators])

    def misfit(rates: Array, start: Array, observed: Array) -> Array:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            0.0,
            20.0,
            0.1,
            start,
            rates,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        )
        return jnp.mean((solution.ys - observed) ** 2)

    rates, start, observed = (
        1 + draw.normal(*shape, scale=0.1, dtype=np.float64)
        for shape in [(4, species), (2, species), (saves, 2, species)]
    )
    return Program(jax.value_and_grad(misfit), [rates, start * [[2], [1]], observed])


def stiff(_draw: Draw, saves: int) -> Program:
    """Robertson's reactions by Kvaerno5, whose stages are Newton iterations on an LU factorisation."""
    import diffrax
    import jax.numpy as jnp

    times = np.geomspace(1e-4, 100, saves)

    def field(_t: Array, y: Array, k: Array) -> Array:
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    def solve(rates: Array, start: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Kvaerno5(),
            0.0,
            100.0,
            2e-4,
            start,
            rates,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys

    return Program(solve, [np.array([0.04, 3e7, 1e4]), np.array([1.0, 0, 0])])


def _regression(draw: Draw, rows: int, features: int, groups: int) -> Callable[[], None]:
    """Return a NumPyro model: a logistic regression with an intercept for each group."""
    import numpyro
    from numpyro import distributions

    x, group = draw.normal(rows, features, dtype=np.float64), draw.integers(groups, rows)
    y = (x[:, 0] + draw.normal(rows) > 0).astype(np.int64)

    def model() -> None:
        spread = numpyro.sample("spread", distributions.HalfNormal(1.0))
        with numpyro.plate("groups", groups):
            intercepts = numpyro.sample("intercepts", distributions.Normal(0.0, 1.0))
        slopes = numpyro.sample("slopes", distributions.Normal(0.0, 1.0).expand([features]))
        logits = (spread * intercepts)[group] + x @ slopes
        numpyro.sample("y", distributions.Bernoulli(logits=logits), obs=y)

    return model


def _density(model: Callable[[], None]) -> Program:
    import jax
    from numpyro.infer.util import initialize_model

    found = initialize_model(jax.random.PRNGKey(0), model)
    return Program(jax.value_and_grad(found.potential_fn), [found.param_info.z])


def regression(draw: Draw, rows: int, features: int, groups: int) -> Program:
    """The log density of a hierarchical regression, and its gradient."""
    return _density(_regression(draw, rows, features, groups))


def volatility(draw: Draw, days: int) -> Program:
    """The log density of a stochastic volatility model, and its gradient."""
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions

    returns = draw.normal(days, dtype=np.float64)

    def model() -> None:
        pace = numpyro.sample("pace", distributions.Exponential(50.0))
        level = numpyro.sample("level", distributions.GaussianRandomWalk(pace, days))
        freedom = numpyro.sample("freedom", distributions.Exponential(0.1))
        numpyro.sample("returns", distributions.StudentT(freedom, 0.0, jnp.exp(level)), obs=returns)

    return _density(model)


def nuts(draw: Draw, rows: int, features: int, groups: int) -> Program:
    """One transition of the No-U-Turn sampler on the hierarchical regression."""
    import jax
    from numpyro.infer import NUTS

    kernel = NUTS(_regression(draw, rows, features, groups), step_size=0.02, adapt_step_size=False)
    state = kernel.init(jax.random.PRNGKey(0), 0, None, (), {})
    return Program(lambda state: kernel.sample(state, (), {}), [state])


def equinox(draw: Draw, batch: int, features: int, width: int) -> Program:
    """The loss and the gradient of an Equinox perceptron, which is written for one example and mapped."""
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    net = eqx.nn.MLP(features, 1, width, 3, jax.nn.gelu, dtype=np.float32, key=jax.random.PRNGKey(0))
    weights, rest = eqx.partition(net, eqx.is_array)

    def loss(weights: Any, x: Array, y: Array) -> Array:
        return jnp.mean((jax.vmap(eqx.combine(weights, rest))(x) - y) ** 2)

    return Program(jax.value_and_grad(loss), [weights, draw.normal(batch, features), draw.normal(batch, 1)])


def _encoder(draw: Draw, batch: int, tokens: int, width: int) -> tuple[Callable[..., Array], list[Any]]:
    """Return the loss of a Flax transformer of two layers, and its weights and data."""
    import jax
    import optax
    from flax import linen

    class Encoder(linen.Module):
        @linen.compact
        def __call__(self, words: Array) -> Array:
            x = linen.Embed(64, 4 * (width // 4))(words)
            for _ in range(2):
                x += linen.MultiHeadDotProductAttention(4)(linen.LayerNorm()(x))
                x += linen.Dense(x.shape[-1])(linen.gelu(linen.Dense(4 * width)(linen.LayerNorm()(x))))
            return linen.Dense(64)(x)

    def loss(weights: Any, words: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(
            Encoder().apply(weights, words), targets
        ).mean()

    words, targets = draw.integers(64, 2, batch, tokens)
    return loss, [jax.jit(Encoder().init)(jax.random.PRNGKey(0), words), words, targets]


def flax(draw: Draw, batch: int, tokens: int, width: int) -> Program:
    """The loss and the gradient of a Flax transformer."""
    import jax

    loss, arguments = _encoder(draw, batch, tokens, width)
    return Program(jax.value_and_grad(loss), arguments)


def optax(draw: Draw, batch: int, layers: int, width: int) -> Program:
    """A training step of a perceptron, with clipping, a schedule and AdamW."""
    import jax
    import jax.numpy as jnp
    import optax

    schedule = optax.warmup_cosine_decay_schedule(1e-4, 1e-3, 100, 1000)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))
    weights = [{"w": draw.weights(width, width), "b": draw.bias(width)} for _ in range(layers)]

    def loss(weights: Any, x: Array, y: Array) -> Array:
        for layer in weights:
            x = jnp.tanh(x @ layer["w"] + layer["b"])
        return jnp.mean((x - y) ** 2)

    def step(weights: Any, state: Any, x: Array, y: Array) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        updates, state = optimiser.update(gradients, state, weights)
        return value, optax.apply_updates(weights, updates), state

    data = [draw.normal(batch, width) for _ in range(2)]
    return Program(step, [weights, optimiser.init(weights), *data])
