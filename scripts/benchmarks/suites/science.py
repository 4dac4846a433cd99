"""Simulations, statistical models and networks other than those of the training steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from benchmarks.engines.engine import Array
from benchmarks.models import Draw
from benchmarks.suites.engines.primitives import Primitives
from benchmarks.suites.workload import Problem

Pair = tuple[Array, Array]


def forces(draw: Draw, particles: int) -> Problem:
    """The softened Lennard-Jones energy of all pairs, in float64."""

    def value(e: Primitives, parameters: Sequence[Array], same: Array) -> Array:
        (places,) = parameters
        apart = places[:, None, :] - places[None, :, :]
        attraction = 1 / (e.xp.sum(apart * apart, axis=-1) + same + 0.5) ** 3
        return e.xp.sum((attraction * attraction - attraction) * (1 - same))

    return Problem(value, [draw.normal(particles, 3, scale=4, dtype=np.float64)], [np.eye(particles)])


def wave(draw: Draw, side: int, steps: int) -> Problem:
    """A wave on a periodic grid, differentiated for its squared speed at each point."""

    def value(e: Primitives, parameters: Sequence[Array], start: Array, pulses: Array) -> Array:
        def advance(state: Pair, pulse: Array) -> Pair:
            u, before = state
            around = e.xp.roll(u, 1, 0) + e.xp.roll(u, -1, 0) + e.xp.roll(u, 1, 1) + e.xp.roll(u, -1, 1)
            return 2 * u - before + parameters[0] * (around - 4 * u) + pulse, u

        last, _ = e.fold(advance, (start, start), pulses)
        return e.xp.mean(last**2)

    speeds = 0.2 + draw.normal(side, side, scale=0.01)
    return Problem(value, [speeds], [draw.normal(side, side), draw.normal(steps, scale=1e-3)])


def ode(draw: Draw, steps: int) -> Problem:
    """The misfit of Lotka and Volterra's equations to observations, by Runge-Kutta steps in float64."""
    dt = 0.01

    def value(e: Primitives, parameters: Sequence[Array], start: Array, observed: Array) -> Array:
        birth, predation, death, growth = (parameters[0][i] for i in range(4))

        def rate(y: Array) -> Array:
            return e.xp.stack([birth * y[0] - predation * y[0] * y[1], growth * y[0] * y[1] - death * y[1]])

        def advance(state: Pair, seen: Array) -> Pair:
            y, misfit = state
            k1 = rate(y)
            k2 = rate(y + dt / 2 * k1)
            k3 = rate(y + dt / 2 * k2)
            k4 = rate(y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, misfit + e.xp.sum((y - seen) ** 2)

        return e.fold(advance, (start, 0 * e.xp.sum(start)), observed)[1]

    observed = 1 + draw.normal(steps, 2, scale=0.1, dtype=np.float64)
    return Problem(value, [np.array([1.5, 1, 3, 1])], [np.ones(2), observed])


def paths(draw: Draw, count: int, steps: int) -> Problem:
    """The price of an Asian option by Monte Carlo, and its sensitivities."""

    def value(e: Primitives, parameters: Sequence[Array], ones: Array, noise: Array) -> Array:
        spot, interest, volatility = (parameters[0][i] for i in range(3))

        def advance(state: Pair, shock: Array) -> Pair:
            price, total = state
            drift = (interest - volatility * volatility / 2) / steps
            price = price * e.xp.exp(drift + volatility * steps**-0.5 * shock)
            return price, total + price

        _, total = e.fold(advance, (spot * ones, 0 * ones), noise)
        return e.xp.mean(e.nn.relu(total / steps - 1))

    market = np.array([1, 0.03, 0.2], np.float32)
    return Problem(value, [market], [np.ones(count, np.float32), draw.normal(steps, count)])


def posterior(draw: Draw, rows: int, features: int, groups: int) -> Problem:
    """The log density of a hierarchical logistic regression, in float64, as a sampler calls it."""

    def value(e: Primitives, parameters: Sequence[Array], x: Array, group: Array, outcome: Array) -> Array:
        slopes, effects, log_spread = parameters
        logits = x @ slopes + effects[group] * e.xp.exp(log_spread)
        likelihood = e.xp.sum(outcome * logits - e.nn.softplus(logits))
        return likelihood - e.xp.sum(slopes**2) / 2 - e.xp.sum(effects**2) / 2

    parameters = [
        draw.normal(size, scale=scale, dtype=np.float64)
        for size, scale in [(features, 0.1), (groups, 1), (1, 1)]
    ]
    x, group = draw.normal(rows, features, dtype=np.float64), draw.integers(groups, rows)
    return Problem(value, parameters, [x, group, draw.integers(2, rows).astype(np.float64)])


def mixture(draw: Draw, rows: int, features: int, components: int) -> Problem:
    """The log likelihood of a mixture of Gaussians with diagonal covariances."""

    def value(e: Primitives, parameters: Sequence[Array], x: Array) -> Array:
        means, log_scales, log_weights = parameters
        z = (x[:, None, :] - means) * e.xp.exp(log_scales)
        each = log_weights + e.xp.sum(log_scales, axis=-1) - e.xp.sum(z * z, axis=-1) / 2
        return e.xp.mean(e.logsumexp(each, 1))

    means, log_scales = draw.normal(components, features), draw.normal(components, features, scale=0.1)
    return Problem(value, [means, log_scales, draw.normal(components)], [draw.normal(rows, features)])


def graph(draw: Draw, nodes: int, edges: int, width: int) -> Problem:
    """Two rounds of message passing along weighted edges."""

    def value(
        e: Primitives, parameters: Sequence[Array], x: Array, source: Array, target: Array, strength: Array
    ) -> Array:
        for weights in parameters:
            x = e.nn.relu(e.segment_sum((x @ weights)[source] * strength, target, nodes))
        return e.xp.mean(x * x)

    parameters = [draw.weights(width, width) for _ in range(2)]
    data = [draw.normal(nodes, width), *draw.integers(nodes, 2, edges), draw.normal(edges, 1, scale=0.3)]
    return Problem(value, parameters, data)


def attention(draw: Draw, heads: int, tokens: int, width: int) -> Problem:
    """Causal attention on a long sequence, differentiated for the queries, keys and values."""

    def value(e: Primitives, parameters: Sequence[Array]) -> Array:
        return e.xp.mean(e.causal_attention(*parameters) ** 2)

    return Problem(value, [draw.normal(1, heads, tokens, width) for _ in range(3)])


def mobile(draw: Draw, batch: int, side: int, channels: int) -> Problem:
    """Two inverted residual blocks, as in MobileNet."""
    wide = 6 * channels

    def value(e: Primitives, parameters: Sequence[Array], x: Array) -> Array:
        for widen, filters, narrow in (parameters[:3], parameters[3:]):
            x = x + e.nn.silu(e.depthwise_conv(e.nn.silu(x @ widen), filters)) @ narrow
        return e.xp.mean(x * x)

    block = [((channels, wide), 0.2), ((3, 3, 1, wide), 0.3), ((wide, channels), 0.1)]
    parameters = [draw.normal(*shape, scale=scale) for shape, scale in block * 2]
    return Problem(value, parameters, [draw.normal(batch, side, side, channels)])
