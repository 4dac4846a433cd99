"""A call on tensors with named or open sizes. JAX traces it for each set of shapes that is fed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import export

import opweave as ow
from opweave_jax.avals import spec_of
from opweave_jax.signatures import Traced, aval_of, trace
from opweave_jax.sources import current_line
from opweave_jax.trees import Keys

_TRIAL_SIZES = (12, 840, 2, 1)  # a reshape may need a size to have certain factors
Build = Callable[[Traced, Sequence[Any]], list[ow.Tensor]]


def _tensor_in(leaf: Any) -> ow.Tensor | None:
    data = leaf.data if isinstance(leaf, Keys) else leaf
    return data if isinstance(data, ow.Tensor) else None


def has_unknown_sizes(leaves: Sequence[Any]) -> bool:
    shapes = [x.shape for x in map(_tensor_in, leaves) if x is not None]
    if None in shapes:
        raise ow.UnknownSizeError(f"from_jax: the ranks of the arguments must be known, at {current_line()}")
    return any(isinstance(size, ow.Size) for shape in shapes for size in shape)


@dataclass(frozen=True, eq=False, repr=False)
class _Call:
    function: Callable[..., Any]
    leaves: Sequence[Any]
    tree: Any
    build: Build
    first: Traced  # for sizes that stand in, to learn the nesting and the dtypes of the results
    specs: Sequence[ow.Spec]

    def results(self, xs: Sequence[ow.Tensor]) -> list[ow.Tensor]:
        if has_unknown_sizes(xs):
            raise ow.UnknownSizeError
        given, leaves, weak = iter(xs), list(self.leaves), set()
        for n, leaf in enumerate(leaves):
            if _tensor_in(leaf) is not None:
                x = next(given).named("argument")  # one tensor may be passed both weak and not
                leaves[n] = Keys(x, leaf.dtype) if isinstance(leaf, Keys) else x
                weak.update([id(x)] if ow.importing.is_number(leaf) else [])

        def type_of(leaf: Any) -> Any:
            return aval_of(leaf).update(weak_type=True) if id(leaf) in weak else aval_of(leaf)

        with jax.enable_x64(self.first.flat.x64):
            traced = trace(self.function, leaves, self.tree, type_of)
            if _form(traced) != _form(self.first):
                raise ow.ShapeError("the nesting, ranks or dtypes of the function's results depend on a size")
            return [*self.build(traced, leaves), ow.constant(False)]  # which stands for the effects

    def __repr__(self) -> str:
        return f"<the JAX function {self.first.flat.name}, which is imported only once its sizes are known>"


def _form(traced: Traced) -> Any:
    return traced.structure, [(aval.ndim, aval.dtype) for aval in traced.jaxpr.out_avals]


@functools.cache
def _waiting_op() -> Any:
    """The plugin does not publish this op, since no file can hold a Python function."""

    @ow.composite(name="from_jax")
    def op(xs: list[ow.Tensor], *, call: _Call) -> list[ow.Tensor]:
        return call.results(xs)

    @op.shape
    def _(_xs: list[ow.Tensor], *, call: _Call) -> Sequence[ow.Spec]:
        return [*call.specs, ow.Spec((), bool)]

    return op


def when_fed(
    function: Callable[..., Any], leaves: Sequence[Any], tree: Any, build: Build
) -> tuple[Traced, list[ow.Tensor]]:
    """Return a trace that tells how the results nest, and results whose graph `build` makes for each plan."""
    tensors = [x for x in map(_tensor_in, leaves) if x is not None]
    unknown = list({str(n): n for x in tensors for n in x.shape if isinstance(n, ow.Size)}.values())
    first, specs = _result_types(function, leaves, tree, unknown)

    def results() -> list[ow.Tensor]:
        *ys, token = _waiting_op()(tensors, _Call(function, leaves, tree, build, first, specs))
        ow.importing.keep([token] if first.jaxpr.effects else [])
        return ys

    return first, ow.importing.keeping_effects(results)


def _result_types(
    function: Callable[..., Any], leaves: Sequence[Any], tree: Any, unknown: Sequence[ow.Size]
) -> tuple[Traced, list[ow.Spec]]:
    """JAX's shape polymorphism tells the results' sizes where it can. Else a trial tells their ranks."""

    def traced_with(sizes: Sequence[Any]) -> Traced:
        stand_ins = dict(zip(map(str, unknown), sizes, strict=True))

        def type_of(leaf: Any) -> Any:
            if _tensor_in(leaf) is None or not has_unknown_sizes([leaf]):
                return aval_of(leaf)
            shape = [stand_ins[str(n)] if isinstance(n, ow.Size) else int(n) for n in leaf.shape]
            return jax.core.ShapedArray(shape, jax.dtypes.canonicalize_dtype(leaf.dtype, True))

        return trace(function, leaves, tree, type_of)

    def specs_of(traced: Traced, size_for: Callable[[Any], Any]) -> list[ow.Spec]:
        avals = traced.jaxpr.out_avals
        elements = (spec_of(aval.update(shape=())) for aval in avals)
        return [
            ow.Spec((*map(size_for, aval.shape), *element.shape), element.dtype)
            for aval, element in zip(avals, elements, strict=True)
        ]

    with contextlib.suppress(Exception):
        names = {f"size{number}": size for number, size in enumerate(unknown)}
        traced = traced_with(export.symbolic_shape(", ".join(names)))
        return traced, specs_of(traced, lambda n: names.get(str(n)) if export.is_symbolic_dim(n) else n)
    errors = []
    for size in _TRIAL_SIZES:
        try:
            traced = traced_with([size] * len(unknown))
            return traced, specs_of(traced, lambda _: None)
        except Exception as error:
            errors.append(error)
    errors[0].add_note(f"ow.from_jax tried {_TRIAL_SIZES} for {unknown}: give the inputs fixed sizes.")
    raise errors[0]
