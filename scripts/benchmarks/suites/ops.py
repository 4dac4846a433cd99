"""Ops that opweave lacks, each before a loss. opweave declares them, and the peers spell them out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from benchmarks.engines.engine import Array
from benchmarks.models import Draw
from benchmarks.suites.engines.primitives import Primitives
from benchmarks.suites.workload import Problem


def _misfit(e: Primitives, y: Array, target: Array) -> Array:
    return e.xp.mean((y - target) ** 2)


def elementwise(draw: Draw, rows: int, columns: int) -> Problem:
    def value(e: Primitives, parameters: Sequence[Array], target: Array) -> Array:
        return _misfit(e, e.mish(*parameters), target)

    return Problem(value, [draw.normal(rows, columns)], [draw.normal(rows, columns)])


def index_map(draw: Draw, batch: int, side: int, channels: int) -> Problem:
    def value(e: Primitives, parameters: Sequence[Array], target: Array) -> Array:
        return _misfit(e, e.pixel_shuffle(*parameters), target)

    images = draw.normal(batch, side, side, 4 * channels)
    return Problem(value, [images], [draw.normal(batch, 2 * side, 2 * side, channels)])


def reduction(draw: Draw, rows: int, columns: int) -> Problem:
    def value(e: Primitives, parameters: Sequence[Array], target: Array) -> Array:
        return _misfit(e, e.cubic_norm(*parameters), target)

    return Problem(value, [draw.normal(rows, columns)], [draw.normal(rows)])


def contraction(draw: Draw, batch: int, time: int, channels: int, taps: int) -> Problem:
    def value(e: Primitives, parameters: Sequence[Array], target: Array) -> Array:
        return _misfit(e, e.filter_bank(*parameters), target)

    parameters = [draw.normal(batch, time + taps - 1, channels), draw.weights(taps, channels)]
    return Problem(value, parameters, [draw.normal(batch, time, channels)])


def general(draw: Draw, batch: int, steps: int, channels: int) -> Problem:
    def value(e: Primitives, parameters: Sequence[Array], target: Array) -> Array:
        return _misfit(e, e.leaky_memory(*parameters), target)

    x, gates, target = (draw.normal(batch, steps, channels) for _ in range(3))
    return Problem(value, [x, 1 / (1 + np.exp(-gates))], [target])
