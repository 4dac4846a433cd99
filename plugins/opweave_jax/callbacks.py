"""JAX's callbacks, as host ops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jax._src import debugging

import opweave as ow
from opweave_jax.avals import from_array, spec_of, to_array
from opweave_jax.errors import UnsupportedError
from opweave_jax.sources import current_line
from opweave_jax.table import primitive

Kind = Literal["callback", "io_callback", "debug_callback"]

_replaying = ContextVar("replaying", default=False)


@contextlib.contextmanager
def replaying() -> Iterator[None]:
    """In this block a derivative repeats work that has had its effects already."""
    token = _replaying.set(True)
    try:
        yield
    finally:
        _replaying.reset(token)


@dataclass(frozen=True, eq=False, repr=False)
class _Callback:
    function: Callable[..., Any]
    operands: Sequence[Any]  # the types of these and of the results
    results: Sequence[Any]
    x64: bool

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with jax.enable_x64(self.x64), jax.ensure_compile_time_eval():
            given = jax.device_put(list(map(to_array, arrays, self.operands)))
            found = jax.tree.leaves(self.function(*given))
            if len(found) != len(self.results):
                raise RuntimeError(f"a callback must give {len(self.results)} result(s), not {len(found)}")
            return list(map(_checked, found, self.results))

    def __repr__(self) -> str:
        return "<a Python callback of JAX's>"


def _checked(value: Any, aval: Any) -> np.ndarray:
    found = jax.typeof(value if hasattr(value, "dtype") else np.asarray(value))
    if (found.shape, found.dtype) != (aval.shape, aval.dtype):
        raise RuntimeError(f"a callback must give {aval.str_short()}, not {found.str_short()}")
    return from_array(value, aval)


@functools.cache
def _host_op(kind: Kind) -> Any:
    """The plugin does not publish these ops, since no file can hold a callback.

    Each passes a token through, so that it has an input and a result whatever the callback has.
    """

    @ow.op(name=kind, effectful=kind != "callback")
    def op(token: ow.Tensor, xs: list[ow.Tensor], *, callback: _Callback) -> Any:
        return (token.spec, *map(spec_of, callback.results)) if callback.results else token.spec

    @op.host
    def _(token: np.ndarray, xs: list[np.ndarray], *, callback: _Callback) -> Any:
        found = callback(xs)
        return (token, *found) if found else token

    op.repeatable = op.observes = kind == "debug_callback"
    return op


def on_the_host(
    equation: Any, xs: Sequence[ow.Tensor], function: Callable[..., Any], kind: Kind = "callback"
) -> list[ow.Tensor]:
    """Return an equation's results from a Python function of JAX's arrays."""
    avals = ([atom.aval for atom in atoms] for atoms in (equation.invars, equation.outvars))
    callback = _Callback(function, next(avals), next(avals), jax.config.jax_enable_x64)
    found = _host_op(kind)(ow.constant(False), list(xs), callback)
    token, *ys = found if isinstance(found, tuple) else (found,)
    if kind == "io_callback":
        ow.importing.keep([token])
    return ys


@primitive("pure_callback")
def _pure_callback(equation: Any, *xs: ow.Tensor) -> Any:
    return on_the_host(equation, xs, equation.params["callback"])


@primitive("io_callback")
def _io_callback(equation: Any, *xs: ow.Tensor) -> Any:
    if not _replaying.get():
        return on_the_host(equation, xs, equation.params["callback"], "io_callback")
    if equation.outvars:
        raise ow.GradientError(
            "io_callback has an effect, and a derivative would have to run it again: "
            f"take the derivative in JAX, inside ow.from_jax, at {current_line()}"
        )
    return []


@primitive("debug_callback", "debug_print")
def _debug_callback(equation: Any, *xs: ow.Tensor) -> Any:
    is_print = equation.primitive.name == "debug_print"
    call = debugging.debug_print_impl if is_print else debugging.debug_callback_impl
    if _replaying.get():
        return []
    return on_the_host(equation, xs, functools.partial(call, **equation.params), "debug_callback")


@primitive("check")
def _check(equation: Any, *_xs: ow.Tensor) -> Any:
    if not equation.params["debug"]:
        raise UnsupportedError("as under jax.jit, the function must be wrapped in checkify.checkify")
    return []


@primitive("create_token", "after_all")
def _token(_equation: Any, *_xs: ow.Tensor) -> Any:
    """Effects run in the order of the program, so a token has nothing to carry."""
    return ow.constant(False)
