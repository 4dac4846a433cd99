"""Compares many small JAX functions with their imports, in one compiled function on each side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import opweave as ow

# Of each element's own size, and of the largest finite element's, where terms cancel. By mantissa bits.
TOLERANCES = {7: (3.2e-2, 1.6e-2), 10: (4e-3, 2e-3), 23: (2e-5, 2e-6), 52: (1e-11, 1e-13)}


@dataclass
class Case:
    name: str
    function: Callable[..., Any]
    arguments: Sequence[Any]
    exact: bool = False  # to the last bit, and the sign of zero


def case(name, function, *arguments, exact=False):
    return Case(name, function, [np.asarray(x) for x in arguments], exact)


def _together(cases):
    return lambda arguments: [c.function(*xs) for c, xs in zip(cases, arguments, strict=True)]


def difference(found, expected, exact=False):
    """Say how two arrays differ, or give None."""
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"{found.shape} {found.dtype} is not {expected.shape} {expected.dtype}"
    if expected.dtype.kind in "biu":
        same = found == expected
    elif exact:
        same = (found == expected) & (np.signbit(found.real) == np.signbit(expected.real))
        same |= np.isnan(found) & np.isnan(expected)
    else:
        own, overall = TOLERANCES[np.finfo(expected.dtype).nmant]
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        same = np.isclose(found, expected, own, overall * float(largest), equal_nan=True)
    if np.all(same):
        return None
    return f"at {np.argwhere(~same)[:4].tolist()}, {found[~same][:4]} is not {expected[~same][:4]}"


def _differences(cases, found, expected):
    for c, ours, theirs in zip(cases, found, expected, strict=True):
        for number, pair in enumerate(zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)):
            if text := difference(*pair, c.exact):
                yield f"{c.name}, result {number}: {text}"


def value_differences(cases):
    function, arguments = _together(cases), [c.arguments for c in cases]
    found = ow.jit(ow.from_jax(function))(arguments)
    return list(_differences(cases, found, jax.jit(function)(arguments)))


def gradient_differences(cases):
    """Compare the gradients, for all inexact arguments, of a sum of the results with fixed weights."""
    inexact = [{n: x for n, x in enumerate(c.arguments) if x.dtype.kind in "fc"} for c in cases]
    others = [{n: x for n, x in enumerate(c.arguments) if x.dtype.kind not in "fc"} for c in cases]

    def total(inexact, others):
        arguments = [
            [{**a, **b}[n] for n in range(len(a) + len(b))] for a, b in zip(inexact, others, strict=True)
        ]
        results = [y for y in jax.tree.leaves(_together(cases)(arguments)) if y.dtype.kind in "fc"]
        return sum((y * _weights(y)).real.sum() for y in results)

    found = ow.jit(ow.grad(ow.from_jax(total)))(inexact, others)
    return list(_differences(cases, found, jax.jit(jax.grad(total))(inexact, others)))


def _weights(y):
    real, imaginary = np.random.default_rng(0).uniform(0.5, 2, (2, *y.shape))
    return np.asarray(real + 1j * imaginary if y.dtype.kind == "c" else real, y.dtype)


def assert_agree(cases, *, values=True, gradients=False):
    cases = list(cases)
    assert cases
    with jax.enable_x64():
        differences = value_differences(cases) if values else []
        differences += [f"gradient of {text}" for text in gradient_differences(cases)] if gradients else []
    assert not differences, "\n".join(differences)
