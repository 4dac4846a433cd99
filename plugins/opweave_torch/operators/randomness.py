"""Random numbers. They have PyTorch's distributions and follow its seed, but differ from eager mode's."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import cast, promoted
from opweave_torch.table import expected, operator, random_key


def _key(generator: Any = None, **_placement: Any) -> Tensor:
    if generator is not None:
        raise UnsupportedError("it draws from a generator of its own")
    return random_key()


def _floats(draw: Any, options: dict[str, Any]) -> Tensor:
    """Return standard draws in the shape of the result, which have no gradient."""
    shape, dtype = expected().shape, expected().dtype
    if ow.dtypes.is_complex(dtype):
        pairs = draw((2, *shape), ow.dtypes.real_part(dtype), key=_key(**options))
        return ow.complex_from_parts(pairs[0], pairs[1])
    return draw(shape, dtype if ow.dtypes.is_float(dtype) else np.float32, key=_key(**options))


@operator("aten.rand", "aten.rand_like")
def _(*_shape: Any, **options: Any) -> Tensor:
    return _floats(ow.random.random, options)


@operator("aten.uniform")
def _(x: Tensor, low: float = 0, high: float = 1, **options: Any) -> Tensor:
    return _floats(lambda shape, dtype, key: ow.random.uniform(low, high, shape, dtype, key=key), options)


@operator("aten.randn", "aten.randn_like")
def _standard_normal(*_shape: Any, **options: Any) -> Tensor:
    draws = _floats(ow.random.standard_normal, options)
    return draws * math.sqrt(0.5) if ow.dtypes.is_complex(draws.dtype) else draws


@operator("aten.normal")
def _normal(mean: Any, std: Any = 1, *_size: Any, **options: Any) -> Tensor:
    if isinstance(std, Tensor):
        std = ow.required(std, std >= 0, "normal: std must not be negative")
    mean, std = promoted(mean, std)
    return ow.stop_gradient(mean + std * _standard_normal(**options))


@operator("aten.normal_functional")
def _(x: Tensor, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
    return _normal(mean, std, **options)


@operator("aten.log_normal")
def _(x: Tensor, mean: float = 1, std: float = 2, **options: Any) -> Tensor:
    return ow.exp(_normal(mean, std, **options))


@operator("aten.exponential")
def _(x: Tensor, rate: float = 1, **options: Any) -> Tensor:
    return _floats(ow.random.standard_exponential, options) / rate


@operator("aten.cauchy")
def _(x: Tensor, median: float = 0, sigma: float = 1, **options: Any) -> Tensor:
    return median + sigma * _floats(ow.random.standard_cauchy, options)


@operator("aten.geometric")
def _(x: Tensor, p: float, **options: Any) -> Tensor:
    return ow.random.geometric(p, x.shape, key=_key(**options))


@operator("aten.bernoulli")
def _(x: Tensor, p: Any = None, **options: Any) -> Tensor:
    return ow.random.bernoulli(x if p is None else p, x.shape, key=_key(**options))


def _integers(low: Any, high: Any, options: dict[str, Any]) -> Tensor:
    return ow.random.integers(low, high, expected().shape, key=_key(**options))


operator("aten.randint.default")(lambda high, _size, **options: _integers(0, high, options))
operator("aten.randint.low")(lambda low, high, _size, **options: _integers(low, high, options))
operator("aten.randint_like.default")(lambda _x, high, **options: _integers(0, high, options))
operator("aten.randint_like.low_dtype")(lambda _x, low, high, **options: _integers(low, high, options))


@operator("aten.randperm")
def _(n: Any, **options: Any) -> Tensor:
    return ow.random.permutation(ow.positions(n), key=_key(**options))


@operator("aten.multinomial")
def _(weights: Tensor, count: Any, replacement: bool = False, **options: Any) -> Tensor:
    key, valid = _key(**options), ow.isfinite(weights) & (weights >= 0) & (ow.sum(weights, -1, True) > 0)
    weights = ow.required(weights, valid, "multinomial: weights must be finite, not negative, and not all 0")
    logits = ow.log(cast(ow.stop_gradient(weights), ow.dtypes.computed_as(weights.dtype)))
    if replacement:
        return ow.random.categorical(logits[..., None, :], expected().shape, key=key)
    # The order of the logits plus Gumbel noise is that of draws without replacement.
    _, drawn = ow.top_k(logits + ow.random.gumbel(size=logits.shape, dtype=logits.dtype, key=key), count)
    return drawn


@operator("aten.poisson")
def _(rate: Tensor, generator: Any = None) -> Tensor:
    return ow.random.poisson(rate, key=_key(generator))


@operator("aten._standard_gamma")
def _(shape: Tensor, generator: Any = None) -> Tensor:
    draws = ow.random.standard_gamma(shape, dtype=shape.dtype, key=_key(generator))
    return ow.maximum(draws, float(np.finfo(shape.dtype).tiny))


@operator("aten._standard_gamma_grad")
def _(shape: Tensor, draws: Tensor) -> Tensor:
    return ow.special.gamma_quantile_slope(shape, draws)
