"""Programs that need `scan`, `vmap`, linear algebra or an FFT. All but the neural networks are in float64."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from benchmarks.engines.engine import Array
from benchmarks.models import Draw
from benchmarks.suites.engines.primitives import Transforming
from benchmarks.suites.workload import Problem

State = tuple[Array, ...]


def orbit(draw: Draw, bodies: int, steps: int) -> Problem:
    """Leapfrog steps of a star and its planets, differentiated for the masses."""
    dt, softening = 1e-3, 0.1

    def value(e: Transforming, parameters: Sequence[Array], places: Array, speeds: Array) -> Array:
        (masses,) = parameters

        def advance(state: State, _: None) -> tuple[State, Array]:
            places, speeds = state
            apart = places[None] - places[:, None]
            pull = masses * (e.xp.sum(apart * apart, axis=-1) + softening) ** -1.5
            speeds = speeds + dt * e.xp.sum(apart * pull[..., None], axis=1)
            return (places + dt * speeds, speeds), places[0, 0]

        _, track = e.scan(advance, (places, speeds), None, steps)
        return e.xp.mean(track**2)

    start = [draw.normal(bodies, 3, scale=scale, dtype=np.float64) for scale in (1, 0.3)]
    return Problem(value, [np.array([1] + [1e-3] * (bodies - 1), np.float64)], start)


def kalman(draw: Draw, states: int, sensors: int, steps: int) -> Problem:
    """The likelihood of a linear state-space model, differentiated for its dynamics and its sensors."""

    def value(e: Transforming, parameters: Sequence[Array], readings: Array) -> Array:
        (move, sense), linalg = parameters, e.xp.linalg

        def advance(state: State, reading: Array) -> tuple[State, Array]:
            mean, spread = move @ state[0], move @ state[1] @ move.T + 0.1 * np.eye(states)
            expected, residual = sense @ spread @ sense.T + np.eye(sensors), reading - sense @ mean
            gain = linalg.solve(expected, sense @ spread).T
            cost = residual @ linalg.solve(expected, residual) + linalg.slogdet(expected)[1]
            return (mean + gain @ residual, spread - gain @ expected @ gain.T), cost

        _, costs = e.scan(advance, (np.zeros(states), np.eye(states)), readings)
        return e.xp.mean(costs)

    move = 0.8 * np.eye(states) + draw.normal(states, states, scale=0.02, dtype=np.float64)
    sense, readings = (
        draw.normal(*shape, dtype=np.float64) for shape in [(sensors, states), (steps, sensors)]
    )
    return Problem(value, [move, sense], [readings])


def hmm(draw: Draw, states: int, steps: int) -> Problem:
    """The log likelihood of a hidden Markov model with Gaussian emissions, by the forward algorithm."""

    def value(e: Transforming, parameters: Sequence[Array], observed: Array) -> Array:
        logits, means = parameters
        transitions = e.log_softmax(logits)

        def advance(belief: Array, seen: Array) -> Array:
            return e.logsumexp(belief[:, None] + transitions, 0) - (seen - means) ** 2 / 2

        return e.logsumexp(e.fold(advance, np.zeros(states), observed), 0) / steps

    parameters = [draw.normal(states, states, dtype=np.float64), draw.normal(states, dtype=np.float64)]
    return Problem(value, parameters, [draw.normal(steps, dtype=np.float64)])


def cable(draw: Draw, parts: int, steps: int) -> Problem:
    """A chain of a neuron's compartments with two gated channels, differentiated for their conductances."""

    def value(e: Transforming, parameters: Sequence[Array], currents: Array) -> Array:
        sodium, potassium = parameters

        def advance(state: State, current: Array) -> tuple[State, Array]:
            v, fast, slow = state
            axial = e.xp.concatenate([v[:1], v[:-1]]) + e.xp.concatenate([v[1:], v[-1:]]) - 2 * v
            inflow = current + 0.5 * axial - sodium * fast**3 * (v - 0.5) - potassium * slow**4 * (v + 0.8)
            fast = fast + 0.1 * (e.nn.sigmoid(8 * v + 2) - fast)
            slow = slow + 0.01 * e.xp.cosh(v) * (e.nn.sigmoid(6 * v + 1) - slow)
            return (v + 0.02 * (inflow - 0.3 * (v + 0.5)), fast, slow), v[-1]

        _, at_the_end = e.scan(advance, (np.full(parts, -0.6), np.zeros(parts), np.zeros(parts)), currents)
        return e.xp.mean(at_the_end**2)

    conductances = [mean + draw.normal(parts, scale=0.1, dtype=np.float64) for mean in (1, 3)]
    return Problem(value, conductances, [draw.normal(steps, dtype=np.float64)])


def gru(draw: Draw, steps: int, batch: int, features: int, units: int) -> Problem:
    """A recurrent layer on a long sequence."""
    update, reset, candidate = (np.s_[:, gate * units : (gate + 1) * units] for gate in range(3))

    def value(e: Transforming, parameters: Sequence[Array], xs: Array) -> Array:
        def advance(hidden: Array, x: Array) -> tuple[Array, Array]:
            a, b = x @ parameters[0], hidden @ parameters[1]
            keep = e.nn.sigmoid(a[update] + b[update])
            new = e.xp.tanh(a[candidate] + e.nn.sigmoid(a[reset] + b[reset]) * b[candidate])
            hidden = keep * hidden + (1 - keep) * new
            return hidden, hidden

        _, outputs = e.scan(advance, np.zeros((batch, units), np.float32), xs)
        return e.xp.mean(outputs**2)

    weights = [draw.weights(rows, 3 * units) for rows in (features, units)]
    return Problem(value, weights, [draw.normal(steps, batch, features)])


def ensemble(draw: Draw, count: int, steps: int) -> Problem:
    """Many Van der Pol oscillators by the midpoint rule: `vmap` over a loop."""
    dt = 0.01

    def value(e: Transforming, parameters: Sequence[Array]) -> Array:
        def last_place(constants: Array) -> Array:
            def rate(y: Array) -> Array:
                return e.xp.stack([y[1], constants[0] * (1 - y[0] ** 2) * y[1] - constants[1] * y[0]])

            last, _ = e.scan(
                lambda y, _: (y + dt * rate(y + dt / 2 * rate(y)), None), np.ones(2), None, steps
            )
            return last[0]

        return e.xp.mean(e.vmap(last_place)(parameters[0]) ** 2)

    return Problem(value, [1 + draw.normal(count, 2, scale=0.1, dtype=np.float64)])


def process(draw: Draw, points: int, dimensions: int) -> Problem:
    """The marginal likelihood of a Gaussian process, differentiated for its length scales and its noise."""

    def value(e: Transforming, parameters: Sequence[Array], places: Array, seen: Array) -> Array:
        scaled = places * parameters[0]
        kernel = e.xp.exp(-e.xp.sum((scaled[:, None] - scaled) ** 2, axis=-1))
        lower = e.xp.linalg.cholesky(kernel + np.eye(points) * parameters[1])
        whitened = e.solve_triangular(lower, seen, lower=True)
        return e.xp.sum(whitened**2) / 2 + e.xp.sum(e.xp.log(e.xp.diagonal(lower)))

    data = [draw.normal(*shape, dtype=np.float64) for shape in [(points, dimensions), (points,)]]
    return Problem(value, [np.full(dimensions, 0.5), np.full(1, 0.1)], data)


def laplacian(draw: Draw, points: int, dimensions: int, width: int) -> Problem:
    """The squared residual of Poisson's equation for a network: `vmap` over a Hessian."""

    def value(e: Transforming, parameters: Sequence[Array], xs: Array) -> Array:
        def u(x: Array) -> Array:
            return e.xp.tanh(e.xp.tanh(x @ parameters[0]) @ parameters[1]) @ parameters[2]

        return e.xp.mean((e.vmap(lambda x: e.xp.trace(e.hessian(u)(x)))(xs) - 1) ** 2)

    parameters = [draw.weights(dimensions, width), draw.weights(width, width), draw.normal(width, scale=0.2)]
    return Problem(value, parameters, [draw.normal(points, dimensions)])


def spectral(_draw: Draw, points: int, steps: int) -> Problem:
    """Viscous Burgers' equation, stepped in Fourier space and differentiated for its initial state."""
    waves, dt, viscosity = np.arange(points // 2 + 1), 1e-3, 0.1

    def value(e: Transforming, parameters: Sequence[Array]) -> Array:
        fft = e.xp.fft

        def advance(modes: Array, _: None) -> tuple[Array, None]:
            flux = fft.rfft(fft.irfft(modes, points) ** 2)
            return (modes - 0.5j * dt * waves * flux) * np.exp(-viscosity * dt * waves**2), None

        last, _ = e.scan(advance, fft.rfft(parameters[0]), None, steps)
        return e.xp.mean(fft.irfft(last, points) ** 4)

    return Problem(value, [np.sin(np.linspace(0, 2 * np.pi, points, endpoint=False))])
