"""Special functions: each on many numbers, and the common ones on a few and in float64."""

import operator
from dataclasses import replace
from typing import Any

from benchmarks.sweep.case import Case, Spelled
from benchmarks.sweep.inputs import Input, double

_ANY, _POSITIVE, _UNIT = (-6.0, 6.0), (0.1, 12.0), (0.01, 0.99)
_SAME = ""  # a peer's name for a function that it calls as SciPy does
# By name: the range of each argument, and the names in JAX's, PyTorch's and TensorFlow's modules.
_FUNCTIONS: dict[str, tuple[Any, str | None, str | None, str | None]] = {
    "gammaln": ([_POSITIVE], _SAME, _SAME, "lgamma"),
    "gamma": ([(0.1, 6.0)], _SAME, None, None),
    "digamma": ([_POSITIVE], _SAME, _SAME, _SAME),
    "betaln": ([_POSITIVE, _POSITIVE], _SAME, None, None),
    "beta": ([_POSITIVE, _POSITIVE], _SAME, None, None),
    "poch": ([_POSITIVE, (0.1, 3.0)], _SAME, None, None),
    "zeta": ([(1.5, 6.0), _POSITIVE], _SAME, _SAME, _SAME),
    "gammainc": ([_POSITIVE, _POSITIVE], _SAME, _SAME, "igamma"),
    "betainc": ([_POSITIVE, _POSITIVE, _UNIT], _SAME, None, _SAME),
    "erfcx": ([(-2.0, 9.0)], None, _SAME, None),
    "erfinv": ([(-0.99, 0.99)], _SAME, _SAME, _SAME),
    "ndtr": ([_ANY], _SAME, _SAME, None),
    "log_ndtr": ([_ANY], _SAME, _SAME, None),
    "ndtri": ([_UNIT], _SAME, _SAME, _SAME),
    "expit": ([_ANY], _SAME, _SAME, "sigmoid"),
    "logit": ([_UNIT], _SAME, _SAME, None),
    "xlogy": ([_ANY, _POSITIVE], _SAME, _SAME, _SAME),
    "xlog1py": ([_ANY, _POSITIVE], _SAME, _SAME, _SAME),
    "entr": ([_POSITIVE], _SAME, _SAME, None),
    "rel_entr": ([_POSITIVE, _POSITIVE], _SAME, None, None),
    "kl_div": ([_POSITIVE, _POSITIVE], _SAME, None, None),
    **{name: ([_ANY], _SAME, _SAME, f"special.bessel_{name}") for name in ("i0", "i1", "i0e", "i1e")},
    **{name: ([_POSITIVE], None, None, f"special.bessel_{name}") for name in ("j0", "y1", "k0", "k1e")},
}
_COMMON = ("gammaln", "digamma", "erfinv", "log_ndtr", "gammainc")
# Peers that lack the derivative in some argument.
_NO_GRADIENT = {"zeta": ("jax", "torch", "tf"), "betainc": ("jax", "tf"), "gammainc": ("torch",)}


def _uniform(low: float, high: float, *shape: int) -> Input:
    return Input(shape, lambda rng, count: rng.uniform(low, high, count))


def _calling(path: str) -> Any:
    return lambda library, *args: operator.attrgetter(path)(library)(*args)


def _case(name: str, *shape: int) -> Case:
    ranges, *names = _FUNCTIONS[name]
    modules = {"jax": "scipy.special", "torch": "special", "tf": "math"}
    peers = {
        peer: _calling(f"{module}.{theirs or name}")
        for (peer, module), theirs in zip(modules.items(), names, strict=True)
        if theirs is not None
    }
    differentiable = {peer: f for peer, f in peers.items() if peer not in _NO_GRADIENT.get(name, ())}
    function = Spelled(_calling(f"special.{name}"), **(differentiable or peers))
    return Case(f"special {name}", function, [_uniform(*r, *shape) for r in ranges], bool(differentiable))


def _variants(name: str) -> list[Case]:
    few, many = _case(name, 100), _case(name, 256, 256)
    wide = replace(many, name=f"{many.name} float64", inputs=list(map(double, many.inputs)))
    return [few, wide]


CASES = [*(_case(name, 256, 256) for name in _FUNCTIONS), *(c for name in _COMMON for c in _variants(name))]
