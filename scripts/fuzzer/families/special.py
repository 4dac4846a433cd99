"""Special functions, and ops whose gradients are derived from their scalar functions.

A step first squeezes its value into a range where the function is smooth. There the oracle is a Chebyshev
series through SciPy's values, whose derivatives are series again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.polynomial import chebyshev

from fuzzer import reference
from fuzzer.bounded import Link, Value, add, alike, multiply, rounding, where
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, greater, known_as
from fuzzer.steps import _partner, step

_DEGREE, _NOISE, _ULPS = 40, 2e-14, 12


class _Section(NamedTuple):
    """A function of one of its arguments, which is None among the others."""

    name: str
    centre: float
    radius: float
    args: tuple[float | None, ...] = (None,)


def _each(names: str, *rest: Any) -> list[_Section]:
    return [_Section(name, *rest) for name in names.split()]


_SECTIONS = [
    *_each("gamma gammaln digamma rgamma zeta entr factorial y0 y1 k0 k1 k0e k1e", 3.5, 1.5),
    *_each("gamma gammaln digamma gammasgn", -1.5, 0.25),
    *_each("erfcx ndtr log_ndtr expit log_expit j0 j1 i0 i1 rgamma", 0.0, 2.0),
    *_each("erfcx log_ndtr j0 j1 y0 y1 i0 i1 i0e i1e", 6.0, 3.0),
    *_each("log_ndtr ndtri_exp i0e i1e", -30.0, 9.0),
    *_each("erfinv erfcinv ndtri logit", 0.5, 0.3),
    *_each("betaln beta poch binom comb gammainc gammaincc zeta", 4.0, 1.5, (None, 2.25)),
    *_each("xlogy xlog1py rel_entr kl_div", 2.0, 1.0, (None, 2.25)),
    *_each("betaln beta poch binom gammainc gammaincc zeta polygamma", 2.0, 1.0, (4.0, None)),
    *_each("xlogy xlog1py rel_entr kl_div", 2.0, 1.0, (2.25, None)),
    *_each("gammaincinv gammainccinv", 3.0, 1.0, (None, 0.25)),
    *_each("gammaincinv gammainccinv", 0.5, 0.3, (2.5, None)),
    *_each("betainc betaincinv", 3.0, 1.0, (None, 2.5, 0.375)),
    *_each("betainc betaincinv", 3.0, 1.0, (2.5, None, 0.375)),
    *_each("betainc betaincinv", 0.5, 0.3, (2.5, 1.5, None)),
    *_each("exprel", 0.0, 2.0),
    *_each("loggamma", 3.5, 1.5),
    *_each("boxcox boxcox1p", 0.0, 1.0, (2.25, None)),
    _Section("multigammaln", 4.0, 1.5, (None, 3)),
]


@functools.cache
def _series(section: _Section, order: int) -> np.ndarray:
    """In the variable that spans the section's range, widened for rounding, from -1 to 1."""
    if order:
        return chebyshev.chebder(_series(section, order - 1)) / (1.05 * section.radius)

    def values(t: np.ndarray) -> np.ndarray:
        x = section.centre + 1.05 * section.radius * t
        return getattr(scipy.special, section.name)(*(x if arg is None else arg for arg in section.args))

    return chebyshev.chebinterpolate(values, _DEGREE)


def _smooth(section: _Section, x: Value, order: int = 0) -> Value:
    sizes = [abs(_series(section, n)).sum() for n in range(order + 2)]
    array = chebyshev.chebval((x.array - section.centre) / (1.05 * section.radius), _series(section, order))
    # A rule may add lower derivatives that cancel, and each derivative of the series magnifies its noise.
    own = _ULPS * 4**order * rounding(x.dtype, sum(sizes[:-1]))
    noise = _NOISE * sizes[0] * (_DEGREE**2 / section.radius) ** order
    error = np.where(x.error < 0.05 * section.radius, sizes[-1] * x.error + own + noise, np.inf)
    return Value(array, x.dtype, error, [Link(x, lambda dy: multiply(dy, _smooth(section, x, order + 1)))])


def _oracle(name: str) -> Callable[..., Value]:
    def oracle(*args: Any) -> Value:
        (x,) = (arg for arg in args if isinstance(arg, Value))
        given = tuple(None if arg is x else arg for arg in args)
        numbers = x.array[np.isfinite(x.array)]
        sections = (section for section in _SECTIONS if (section.name, section.args) == (name, given))
        found = _smooth(min(sections, key=lambda s: abs(numbers - s.centre).max(initial=0) / s.radius), x)
        if name == "comb":  # it makes 0 of a NaN, as SciPy does
            return Value(found.array, x.dtype, np.where(np.isnan(x.array), np.inf, found.error), found.links)
        return Value(found.array, x.dtype, found.error) if name == "gammasgn" else found

    return oracle


FUNCTIONS.update({f"special.{section.name}": _oracle(section.name) for section in _SECTIONS})


@step(3)
def special_function(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in (np.float32, np.float64))
    section = b.one_of(_SECTIONS)
    squeezed = b.call("add", b.call("multiply", b.call("sin", x), section.radius), section.centre)
    return b.call(f"special.{section.name}", *(squeezed if arg is None else arg for arg in section.args))


def _branch(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Where rounding decides the branch, nothing is known of the result."""
    y = where(condition, if_true, if_false)
    return Value(y.array, y.dtype, np.where(condition.error > 0, np.inf, y.error), y.links)


@known_as("custom.derived_branches")
def derived_branches(x: Value, y: Value, slope: float) -> Value:
    x, y = alike(x, y)
    large, positive = greater(x, 0.25), greater(y, 0)
    early = Value(large.array & positive.array, bool, large.error + positive.error)
    first = multiply(reference.sqrt(where(early, x, 1)), reference.log(add(where(early, y, 1), 1)))
    x = _branch(greater(y, x), FUNCTIONS["maximum"](multiply(x, x), y), x)
    return _branch(early, first, multiply(reference.sin(x), slope))


@known_as("custom.derived_steps")
def derived_steps(x: Value, times: int) -> Value:
    for k in range(1, times + 1):
        x = _branch(greater(x, 0.3), reference.tanh(x), add(multiply(x, 0.5), 1 / k))
    return x


@known_as("custom.derived_halving")
def derived_halving(x: Value) -> Value:
    for _ in range(5):
        x = _branch(greater(FUNCTIONS["abs"](x), 0.7), multiply(x, 0.5), x)
    return multiply(x, x)


@step(2)
def derived_gradient(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in (np.float32, np.float64))
    match b.below(5):
        case 0 | 1:
            return b.call("custom.derived_branches", *b.shuffled([x, _partner(b, x)]), slope=-1.5)
        case 2 | 3:
            return b.call("custom.derived_steps", x, times=b.below(4))
    return b.call("custom.derived_halving", x)
