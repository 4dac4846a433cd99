"""Ops that pass their input on unchanged."""

import builtins
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


@ow.composite(any_rank=True)
def identity(x: Tensor) -> Tensor:
    return x


@ow.composite(any_rank=True)
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, as a constant to every gradient."""
    return x


stop_gradient.no_gradient()


@ow.op(name="print", effectful=True)
def _print(x: Tensor, *, label: str, gradient: bool) -> ow.Spec:
    return x.spec


@_print.host
def _(x: np.ndarray, *, label: str, gradient: bool) -> np.ndarray:
    builtins.print(f"{label}: {x.shape} {x.dtype}\n{x}" if x.ndim else f"{label}: {x}", flush=True)
    return x


@_print.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, label: str, gradient: bool) -> Tensor:
    return _print(dy, f"gradient of {label}", False) if gradient else dy


def print(x: Any, label: str | None = None, *, gradient: bool = False) -> Tensor:
    """`x`, printed at each call that computes the result; with `gradient`, its gradient is printed too."""
    x = ow.as_tensor(x)
    return _print(x, x.name if label is None else str(label), gradient)
