"""Decompositions, least squares and `expm`, on matrices whose values are well apart.

Signs of vectors are free, so each step computes a matrix that does not depend on them. The oracle gets the
same matrix without any decomposition.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from fuzzer.bounded import Link, Value, add, divide, multiply, rounding, total
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, known_as, sqrt, subtract
from fuzzer.steps import step

_SQUARE = ("eigh_square", "eigvalsh_cubes", "eig_square", "eigvals_cubes", "expm")
_TALL = ("svd_cube", "svdvals_fourths", "qr_product", "pinv", "lstsq")
_LARGEST = 6
_TAYLOR_TERMS = 30


@step(3)
def decomposition(b: Builder, x: Ref) -> Ref:
    size, name = b[x].size, b.one_of(_SQUARE + _TALL)
    require(size and b[x].dtype in ("float32", "float64") and not b.nans)
    m = 1 + b.below(_LARGEST)
    n = m if name in _SQUARE else 1 + b.below(m)
    count = min(size // (m * n), 33)
    require(count)
    used = b.call("getitem", b.call("reshape", x, (size,)), slice(count * m * n))
    small = b.call("multiply", b.call("tanh", used), 0.2 / (m * n))
    apart = b.leaf((np.eye(m, n) * np.arange(1, n + 1) / n + np.eye(m, n)).astype(b[x].dtype), "constant")
    a = b.call("add", b.call("reshape", small, (m, n) if count == 1 else (count, m, n)), apart)
    return b.call(f"families.decompositions.{name}", a)


# In opweave


def eigh_square(a: Any) -> Any:
    w, v = ow.linalg.eigh(a + a.mT)
    return v * (w * w)[..., None, :] @ v.mT


def eigvalsh_cubes(a: Any) -> Any:
    return ow.sum(ow.linalg.eigvalsh(a + a.mT) ** 3, -1)[..., None, None]


def eig_square(a: Any) -> Any:
    w, v = ow.linalg.eig(a)
    return ow.real(v * (w * w)[..., None, :] @ ow.linalg.inv(v))


def eigvals_cubes(a: Any) -> Any:
    return ow.real(ow.sum(ow.linalg.eigvals(a) ** 3, -1))[..., None, None]


def svd_cube(a: Any) -> Any:
    u, s, vh = ow.linalg.svd(a, full_matrices=False)
    return u * (s**3)[..., None, :] @ vh


def svdvals_fourths(a: Any) -> Any:
    return ow.sum(ow.linalg.svdvals(a) ** 4, -1)[..., None, None]


def qr_product(a: Any) -> Any:
    q, r = ow.linalg.qr(a)
    signs = ow.sign(ow.linalg.diagonal(r))
    return q * signs[..., None, :] @ (r * signs[..., None]).mT


def lstsq(a: Any) -> Any:
    return ow.linalg.lstsq(a, ow.tanh(a)).solution


def pinv(a: Any) -> Any:
    return ow.linalg.pinv(a)


def expm(a: Any) -> Any:
    return ow.linalg.expm(a)


# In the oracle


def _blurred(x: Value) -> Value:
    """A decomposition's errors, and its gradient's, go by the largest element of each matrix."""
    largest = x.magnitude.max((-2, -1), keepdims=True)
    error = x.error.max((-2, -1), keepdims=True) + 4 * _LARGEST * rounding(x.dtype, largest)
    return Value(x.array, x.dtype, error, [Link(x, _blurred)])


def _oracle(name: str, formula: Callable[[Value], Value]) -> None:
    known_as(f"families.decompositions.{name}")(lambda a: _blurred(formula(_blurred(a))))


def _product(*factors: Value) -> Value:
    return functools.reduce(FUNCTIONS["matmul"], factors)


def _transposed(a: Value) -> Value:
    return FUNCTIONS["transpose"](a, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))


def _identity(n: int, like: Value) -> Value:
    return Value(np.broadcast_to(np.eye(n), (*like.shape[:-2], n, n)), like.dtype)


def _trace(a: Value) -> Value:
    return total(multiply(a, _identity(a.shape[-1], a)), (a.ndim - 2, a.ndim - 1))


def _qr_product(a: Value) -> Value:
    """By Gram and Schmidt."""
    columns: list[Value] = []
    for j in range(a.shape[-1]):
        column = rest = FUNCTIONS["getitem"](a, (..., slice(j, j + 1)))
        for q in columns:
            rest = subtract(rest, multiply(q, total(multiply(q, column), (a.ndim - 2,))))
        columns.append(divide(rest, sqrt(total(multiply(rest, rest), (a.ndim - 2,)))))
    q = _blurred(FUNCTIONS["concatenate"](columns, -1))
    return _product(q, _transposed(a), q)


def _pinv(a: Value) -> Value:
    """For full rank and a smallest singular value of about 1."""

    def pull(dy: Value) -> Value:
        turned, outside = _transposed(x), subtract(_identity(a.shape[-2], a), _product(a, x))
        return subtract(_product(outside, _transposed(dy), x, turned), _product(turned, dy, turned))

    error = 4 * a.error.sum((-2, -1), keepdims=True)
    is_finite = np.isfinite(a.array).all((-2, -1), keepdims=True)
    found = np.linalg.pinv(np.where(is_finite, a.array, 0))
    x = Value(found, a.dtype, np.where(is_finite, error, np.inf), [Link(a, pull)])
    return x


def _expm(a: Value) -> Value:
    identity = found = _identity(a.shape[-1], a)
    for k in range(_TAYLOR_TERMS, 0, -1):
        found = add(identity, divide(_product(a, found), float(k)))
    return found


_oracle("eigh_square", lambda a: _product(*[add(a, _transposed(a))] * 2))
_oracle("eigvalsh_cubes", lambda a: _trace(_product(*[add(a, _transposed(a))] * 3)))
_oracle("eig_square", lambda a: _product(a, a))
_oracle("eigvals_cubes", lambda a: _trace(_product(a, a, a)))
_oracle("svd_cube", lambda a: _product(a, _transposed(a), a))
_oracle("svdvals_fourths", lambda a: _trace(_product(*[_transposed(a), a] * 2)))
_oracle("qr_product", _qr_product)
_oracle("pinv", _pinv)
_oracle("lstsq", lambda a: _product(_pinv(a), FUNCTIONS["tanh"](a)))
_oracle("expm", _expm)
