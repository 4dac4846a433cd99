"""Random graphs give the same results fused, unfused and in NumPy."""

import itertools
import math

import numpy as np
import oracles
import pytest

import opweave as ow

SMALL, LARGE = (0, 1, 1, 2, 3, 4, 6, 17), (1, 2, 3, 12, 32, 45, 130, 256)


def factors(rng, size):
    shape = []
    for _ in range(rng.integers(3)):
        shape.append(int(rng.choice([n for n in range(1, min(size, 300) + 1) if size % n == 0] or [2])))
        size //= shape[-1]
    return (*shape, size)


def random_step(rng, a, b):
    """A function of the module and of two values shaped like `a` and `b`. It may not fit them."""
    if not a.ndim:
        return lambda m, a, b: a * b
    axis = int(rng.integers(a.ndim))
    axes, keep = tuple(i for i in range(a.ndim) if rng.random() < 0.5), bool(rng.integers(2))
    order, shape = tuple(map(int, rng.permutation(a.ndim))), factors(rng, a.size)
    cut = tuple(slice(*rng.choice([None, None, 1, -2], 2), rng.choice([None, None, 2, -1])) for _ in a.shape)
    ids = rng.integers(-a.shape[axis], a.shape[axis], rng.choice([1, 5])) if a.shape[axis] else [0]
    pads = [tuple(map(int, rng.integers(0, 3, 2))) for _ in a.shape]
    steps = [
        lambda m, a, b: a + b,
        lambda m, a, b: a * m.tanh(b),
        lambda m, a, b: a - 0.5 * b,
        lambda m, a, b: a / (1 + b * b),
        lambda m, a, b: m.where(b > 0.1, a, 0.25),
        lambda m, a, b: m.tanh(a) + 1,
        lambda m, a, b: -a,
        lambda m, a, b: m.sum(a, axes, keepdims=keep) / math.sqrt(a.size + 1),
        lambda m, a, b: a - m.max(a, axis, keepdims=True),
        lambda m, a, b: m.cumsum(a, axis) / (a.shape[axis] + 1),
        lambda m, a, b: m.transpose(a, order),
        lambda m, a, b: m.reshape(a, shape),
        lambda m, a, b: a[cut],
        lambda m, a, b: m.broadcast_to(a[..., None], (2, *a.shape, 3)),
        lambda m, a, b: m.take(a, ids, axis=axis),
        lambda m, a, b: m.pad(a, pads),
        lambda m, a, b: m.concatenate([a, m.tanh(a), b if b.shape == a.shape else a], axis),
        lambda m, a, b: m.tanh(a @ b),
        lambda m, a, b: m.tanh(m.matrix_transpose(a) @ m.tanh(a) / (a.shape[-2] + 1)),
    ]
    return steps[rng.integers(len(steps))]


def _affordable(a, b):
    sizes = itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)
    return math.prod(map(max, sizes)) <= 2_000_000 and max(a.shape, default=1) <= 2000


def random_graph(rng, sizes):
    full = rng.choice(sizes, 3)
    while full.prod() > 200_000:
        full = rng.choice(sizes, 3)
    shapes = [
        full[rng.integers(2) :],
        full[rng.integers(3) :],
        np.where(rng.random(3) < 0.5, full, 1),
        full[:0:-1],
    ]
    values, program = [rng.normal(size=shape) for shape in shapes], []
    while len(program) < 12:
        i, j = max(rng.integers(len(values), size=3)), rng.integers(len(values))
        step = random_step(rng, values[i], values[j])
        try:
            if not _affordable(values[i], values[j]):
                continue
            value = np.asarray(step(np, values[i], values[j]))
        except (ValueError, IndexError, TypeError):
            continue
        if value.size <= 400_000 and value.ndim <= 5:
            values.append(value)
            program.append((step, i, j))
    return values, program


def check(seed, sizes):
    rng = np.random.default_rng(seed)
    values, program = random_graph(rng, sizes)
    shown = [*rng.choice(len(values), 2), len(values) - 1]
    direction = [rng.normal(size=value.shape) for value in values[:4]]

    def replay(module, leaves):
        found = list(leaves)
        for step, i, j in program:
            found.append(step(module, found[i], found[j]))
        return [found[n] for n in shown]

    def loss(module, leaves):
        return sum(module.sum(module.tanh(value)) for value in replay(module, leaves))

    gradients = []
    for fuse in (True, False):
        inputs = [ow.input(f"x{n}", value.shape, "float64") for n, value in enumerate(values[:2])]
        variables = [ow.Variable(value) for value in values[2:4]]
        found = ow.gradients(loss(ow, inputs + variables), inputs + variables)
        updates = {v: v - g for v, g in zip(variables, found[2:], strict=True)}
        got, fed = ow.compile(inputs, [replay(ow, inputs + variables), found[:2]], updates, fuse=fuse)(
            *values[:2]
        )
        for result, n in zip(got, shown, strict=True):
            oracles.assert_close(result, values[n], 1e-11)
        gradients.append([*fed, *(old - v.numpy() for old, v in zip(values[2:4], variables, strict=True))])
    for fused, unfused in zip(*gradients, strict=True):
        oracles.assert_close(fused, unfused, 1e-10)
    if sizes is SMALL:  # among many elements, some lie too near a kink for differences
        terms = np.concatenate([(g * d).ravel() for g, d in zip(gradients[0], direction, strict=True)])
        slope = oracles.slope(lambda *leaves: loss(np, leaves), values[:4], direction, 1e-7)
        assert abs(terms.sum() - slope) <= 1e-5 * max(1, np.abs(terms).sum())


@pytest.mark.parametrize(("seed", "sizes"), [(n, SMALL if n % 3 else LARGE) for n in range(24)])
def test_fused_equals_unfused_and_numpy(seed, sizes):
    check(seed, sizes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 200))
def test_many_more(seed):
    check(seed, SMALL if seed % 2 else LARGE)
