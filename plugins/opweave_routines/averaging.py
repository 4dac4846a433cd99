"""Weighted means, covariances and correlations."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import cast, inexact, operand, require_rank, widened


def weights_along(a: Tensor, weights: Tensor, axis: Any) -> Tensor:
    """Weights for each element of `a`, or for its sizes along `axis`, in a shape that broadcasts to it."""
    axes = ow.normalize_axes(None if weights.ndim == a.ndim else axis, a.ndim)
    message = f"weights of shape {weights.shape} fit neither the shape {a.shape} nor its axis {axis}"
    if weights.ndim != len(axes):
        raise ow.ShapeError(message)
    for size, along in zip(weights.shape, axes, strict=True):
        ow.same_size(size, a.shape[along], message)
    shape = [size if k in axes else 1 for k, size in enumerate(a.shape)]
    return ow.reshape(ow.transpose(weights, np.argsort(axes).tolist()), shape)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The mean with `weights`, for each element or along `axis`. With `returned`, their sum too."""
    a = inexact(operand(a))
    weights = ow.ones_like(a) if weights is None else weights_along(a, operand(weights), axis)
    terms = a * weights
    if ow.dtypes.is_half(terms.dtype):  # whose sums would overflow or lose digits
        terms = widened(a) * weights
    total = ow.sum(ow.broadcast_to(cast(weights, terms.dtype), a.shape), axis, keepdims)
    dtype = (a * weights).dtype
    mean = cast(ow.sum(terms, axis, keepdims) / total, dtype)
    return (mean, cast(total, dtype)) if returned else mean


def _variables(x: Tensor, rowvar: bool, name: str) -> Tensor:
    """A matrix with one row for each variable."""
    if x.ndim > 2:
        raise ow.ShapeError(f"cov: {name} must be a vector or a matrix, but has the shape {x.shape}")
    return ow.reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T


def _observation_weights(weights: Any, x: Tensor, name: str) -> Tensor:
    weights = ow.as_tensor(weights, ow.dtypes.real_part(x.dtype))
    require_rank(weights, 1, f"cov: {name}")
    ow.same_size(weights.size, x.shape[1], f"cov: there are {{}} {name} for {{}} observations")
    return ow.required(weights, ~(weights < 0), f"cov: {name} must not be negative")


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    """The covariance matrix of the variables in the rows of `m` and `y`, or without `rowvar` the columns."""
    x = _variables(operand(m), rowvar, "m")
    if y is not None:
        y = operand(y)
        x = ow.concatenate([x, _variables(y, rowvar or y.shape[:1] == (1,), "y")])
    x = inexact(x) if dtype is None else ow.astype(x, dtype)
    x, dtype, ddof = widened(x), x.dtype, int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        deviations = weighted = x - ow.mean(x, 1, True)
        freedom = ow.constant(x.shape[1] - ddof, ow.dtypes.real_part(x.dtype))
    else:
        repeats = 1 if fweights is None else _observation_weights(fweights, x, "fweights")
        trust = 1 if aweights is None else _observation_weights(aweights, x, "aweights")
        weights = repeats * trust
        deviations = x - average(x, 1, weights, keepdims=True)
        weighted = deviations * weights
        freedom = ow.sum(weights) - ddof * ow.sum(weights * trust) / ow.sum(weights)
    conjugate = ow.conj(weighted) if ow.dtypes.is_complex(x.dtype) else weighted
    found = cast(deviations @ conjugate.T / ow.maximum(freedom, 0), dtype)
    return found[0, 0] if found.shape == (1, 1) else found


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    """Pearson's correlation coefficients, for variables as in `cov`."""
    if dtype is None:
        dtype = cov(x, y, rowvar).dtype
    found = cov(x, y, rowvar, dtype=ow.dtypes.computed_as(ow.as_dtype(dtype)))
    if not found.ndim:
        return cast(found / found, dtype)
    spread = ow.sqrt(ow.real(ow.diagonal(found)))
    found = found / spread[:, None] / spread
    if ow.dtypes.is_complex(found.dtype):
        return ow.clip(ow.real(found), -1, 1) + 1j * ow.clip(ow.imag(found), -1, 1)
    return cast(ow.clip(found, -1, 1), dtype)
