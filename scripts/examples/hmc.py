"""Hamiltonian Monte Carlo on Rubin's eight schools. All chains, with their warm-up, are one compiled call."""

from typing import NamedTuple

import numpy as np
import typer

import opweave as ow

# The measured effect of coaching in each school, and its standard error.
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
LEAPS, TARGET_ACCEPTANCE = 12, 0.85


def energy(position: ow.Tensor) -> ow.Tensor:
    """Minus the log posterior. The mean effect is normal and the spread half-Cauchy, each of scale 5."""
    mean, log_spread, offsets = 5 * position[0], position[1], position[2:]
    spread = ow.exp(log_spread)
    misfit = (mean + spread * offsets - EFFECTS) / ERRORS
    prior = (position[0] ** 2 + ow.sum(offsets**2)) / 2 + ow.log1p((spread / 5) ** 2) - log_spread
    return prior + ow.sum(misfit**2) / 2


def transition(key: ow.Tensor, start: ow.Tensor, step: ow.Tensor) -> tuple[ow.Tensor, ow.Tensor]:
    """The chain's next position, and the probability with which the proposal was accepted."""
    kick_key, jitter_key, accept_key = ow.random.split(key, 3)
    kick = ow.random.normal(size=start.shape, dtype=start.dtype, key=kick_key)
    step = step * ow.random.uniform(0.7, 1.3, key=jitter_key)  # so that no path keeps closing on itself

    def leapfrog(_: ow.Tensor, state: tuple[ow.Tensor, ow.Tensor]) -> tuple[ow.Tensor, ow.Tensor]:
        position, momentum = state
        midway = position + step / 2 * momentum
        momentum = momentum - step * ow.grad(energy)(midway)
        return midway + step / 2 * momentum, momentum

    end, momentum = ow.fori_loop(0, LEAPS, leapfrog, (start, kick))
    gain = energy(start) - energy(end) + ow.sum(kick**2 - momentum**2) / 2
    acceptance = ow.where(ow.isnan(gain), 0, ow.exp(ow.minimum(gain, 0)))  # a path may diverge
    return ow.where(ow.random.bernoulli(acceptance, key=accept_key), end, start), acceptance


class Warming(NamedTuple):
    position: ow.Tensor
    step: ow.Tensor


def chain(key: ow.Tensor, warmup: int, draws: int) -> tuple[ow.Tensor, ow.Tensor]:
    start_key, warmup_key, draws_key = ow.random.split(key, 3)

    def tune(count: ow.Tensor, now: Warming) -> Warming:
        position, acceptance = transition(ow.random.fold_in(warmup_key, count), *now)
        return Warming(position, now.step * ow.exp((acceptance - TARGET_ACCEPTANCE) / ow.sqrt(count + 10.0)))

    start = ow.random.normal(size=2 + len(EFFECTS), dtype="float64", key=start_key)
    warm = ow.fori_loop(0, warmup, tune, Warming(start, ow.full((), 0.1, "float64")))

    def draw(position: ow.Tensor, key: ow.Tensor) -> tuple[ow.Tensor, tuple[ow.Tensor, ow.Tensor]]:
        position, acceptance = transition(key, position, warm.step)
        return position, (position, acceptance)

    return ow.scan(draw, warm.position, ow.random.split(draws_key, draws))[1]


def main(
    chains: int = 8, warmup: int = 1000, draws: int = 5000, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    sample = ow.jit(ow.vmap(lambda key: chain(key, warmup, draws)))
    positions, acceptances = sample(ow.random.split(ow.random.key(seed), chains))

    means, spreads = 5 * positions[..., 0], np.exp(positions[..., 1])
    print(f"{acceptances.mean():.0%} of the proposals were accepted")
    for name, values in (("mean effect", means), ("spread among schools", spreads)):
        print(f"{name}: {values.mean():.2f} +- {values.std():.2f}; by chain {values.mean(1).round(1)}")
    return means, spreads


if __name__ == "__main__":
    typer.run(main)
