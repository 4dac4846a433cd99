"""Ops given by one scalar function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, overload

import numpy as np

from opweave.dtypes import FLOAT32, is_bool, is_complex, is_inexact, is_integer
from opweave.graph.dynamic import Dynamic
from opweave.graph.leaves import INPUT, as_tensor, as_tensors, constant, widest
from opweave.graph.memo import memoised
from opweave.graph.sizes import Symbolic
from opweave.graph.spec import Spec, broadcast_shapes
from opweave.graph.tensor import Tensor
from opweave.graph.weak import SINGLE, WIDE, Weak, is_number
from opweave.kinds.arguments import regroup
from opweave.kinds.op import Attrs, Declared, Inputs, Op, decorator
from opweave.kinds.ownership import refuse_to_replace
from opweave.registry import core_ops

# From the inputs' dtypes and the attributes: the dtype that each input is cast to, then the result's.
TypeRule = Callable[..., Sequence[Any]]
# One step of differentiation: the input's position, and whether it is the upstream gradient's imaginary unit.
Partial = tuple[int, bool]
PARTIALS = "#partials"  # among a `Derivative`'s attributes
_MAX_ORDER = 16


def floating(*dtypes: np.dtype, **_attrs: Any) -> Sequence[np.dtype]:
    """The default type rule: NumPy's promotion, with integers computed as float32."""
    common = np.result_type(*dtypes)
    return [common if is_inexact(common) else FLOAT32] * (len(dtypes) + 1)


def promoted(*dtypes: np.dtype, **_attrs: Any) -> Sequence[np.dtype]:
    """The type rule of an op that keeps integers as they are."""
    return [np.result_type(*dtypes)] * (len(dtypes) + 1)


def type_rule(types: TypeRule | np.ufunc) -> TypeRule:
    if not callable(types):
        raise TypeError(f"types= takes a NumPy ufunc or a function of dtypes, not {types!r}")
    if not isinstance(types, np.ufunc):
        return types

    @functools.cache
    def resolve(*dtypes: np.dtype) -> Sequence[np.dtype]:
        try:
            return types.resolve_dtypes((*dtypes, None))
        except TypeError:
            raise TypeError(f"is not defined for {' and '.join(map(str, dtypes))}") from None

    return lambda *dtypes, **_attrs: resolve(*dtypes)


class Elementwise(Op):
    kind = "elementwise"
    lowering_rule: Callable[..., Tensor | None] | None = None

    def __init__(
        self, function: Callable[..., Any], *, types: Any = floating, casts: bool = False, **options: Any
    ) -> None:
        super().__init__(function, **options)
        self.types, self.casts = type_rule(types), casts
        if not self.parameters.tensors or self.parameters.lists:
            raise TypeError(f"{self.name}: an elementwise op takes one or more single tensors")

    def lowering(self, rule: Declared) -> Declared:
        """Declare `rule(*inputs, **attrs)`, which gives the result from other ops, or else None.

        Unlike a rewrite, it always applies, so results may depend on it.
        """
        refuse_to_replace(self.lowering_rule or self.function, rule, f"the lowering of {self.name}")
        self.lowering_rule = rule
        return rule

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor | None:
        return self.invoke(self.lowering_rule, inputs, attrs) if self.lowering_rule else None

    def dtypes(self, inputs: Sequence[Tensor], attrs: Attrs) -> list[np.dtype]:
        return [np.dtype(dtype) for dtype in self.types(*(tensor.dtype for tensor in inputs), **attrs)]

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        plain, overflow = all(type(value) is Tensor for value in values), None
        try:
            inputs = list(values) if plain else as_tensors(values, weak_integers=True)
        except OverflowError as error:
            # Comparisons and quotients go by an integer's value, even one beyond the other side's dtype.
            inputs, overflow = as_tensors(values), error
        if self.casts and not overflow:
            return tuple(inputs)
        dtypes = self.dtypes(inputs, attrs)
        # A condition has no say in a number's dtype.
        if not plain and (truths := _conditions(values, inputs, dtypes)):
            return self.convert([truths.get(n, value) for n, value in enumerate(values)], attrs)
        if overflow and self._keeps_integers(inputs, attrs):
            raise overflow
        if is_bool(dtypes[-1]) and not plain and (whole := _computed_integers(values, inputs)):
            return self.convert([whole.get(n, value) for n, value in enumerate(values)], attrs)
        floats = [is_number(value) for value, x in zip(values, inputs, strict=True) if is_inexact(x.dtype)]
        if is_inexact(dtypes[-1]) and floats and all(floats):  # integer tensors and a Python float
            dtypes = [SINGLE.get(dtype, dtype) for dtype in dtypes]
        # A number goes straight to its final dtype, so that it is rounded only once.
        return tuple(
            constant(value, dtype) if is_number(value) and tensor.dtype != dtype else as_tensor(tensor, dtype)
            for value, tensor, dtype in zip(values, inputs, dtypes, strict=False)
        )

    def _keeps_integers(self, inputs: Sequence[Tensor], attrs: Attrs) -> bool:
        """Asked of one integer dtype, since uint64 and int64 together give float64."""
        alike = [WIDE[int] if is_integer(x.dtype) else x.dtype for x in inputs]
        return is_integer(np.dtype(self.types(*alike, **attrs)[-1]))

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        if not attrs:
            return self._spec_for(*[(x.shape, x.dtype) for x in inputs])
        for name, value in attrs.items():
            if not isinstance(value, Hashable):
                raise TypeError(f"{name} is compiled in, so it cannot be a {type(value).__name__}")
        return Spec(broadcast_shapes(*(tensor.shape for tensor in inputs)), self.dtypes(inputs, attrs)[-1])

    @memoised
    def _spec_for(self, *inputs: tuple[Any, np.dtype]) -> Spec:
        shapes, dtypes = zip(*inputs, strict=True)
        return Spec(broadcast_shapes(*shapes), np.dtype(self.types(*dtypes)[-1]))

    def infer_unknown(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return Spec(None, self.dtypes(inputs, attrs)[-1])

    @property
    def differentiable(self) -> bool:
        """Without a declared rule, one is derived from the scalar function."""
        return True

    @functools.cached_property
    def derived(self) -> Mapping[str, Derivative]:  # type: ignore[override]
        return {"derivative": Derivative(self)}

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        if self.gradient_rule is not None:
            return super().backward(node, upstream)
        derivative = self.derived["derivative"]
        derivative.require(node)
        return derivative.backward(node, upstream)


class Derivative(Op):
    """A partial derivative of an elementwise op that declares no gradient.

    It becomes ordinary ops only when a plan is made, and so reads the same globals as the op's kernel.
    """

    kind = "elementwise"
    derive: ClassVar[Callable[..., Tensor]]  # from `derivation`, which needs loops and `vmap`

    def __init__(self, op: Elementwise) -> None:
        super().__init__(op.function, name=f"{op.name}_derivative", version=op.version)
        self.op, self.origin = op, ("derivative", op)
        self._derivable: set[Hashable] = set()

    def require(self, node: Tensor) -> None:
        """Raise at once, and not at the first call, if no gradient can be derived for a node of the op."""
        dtypes = tuple(x.dtype for x in node.inputs)
        if (key := (dtypes, *node.attrs.items())) not in self._derivable:
            stand_ins = tuple(constant(np.ones(2), dtype) for dtype in dtypes)
            first = next(n for n, dtype in enumerate(dtypes) if is_inexact(dtype))
            self.expand(stand_ins, {**node.attrs, PARTIALS: ((first, False),)})
            self._derivable.add(key)

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        return self.op.convert(values, regroup(values, attrs)[1])

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return Spec(broadcast_shapes(*(x.shape for x in inputs)), self.infer_unknown(inputs, attrs).dtype)

    def infer_unknown(self, inputs: Inputs, attrs: Attrs) -> Spec:
        if not 0 < len(attrs[PARTIALS]) <= _MAX_ORDER:
            raise ValueError(f"derived gradients go from order 1 to {_MAX_ORDER}")
        return Spec(None, inputs[attrs[PARTIALS][-1][0]].dtype)

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        found = Derivative.derive(self.op, inputs, regroup(inputs, attrs)[1], attrs[PARTIALS])
        return as_tensor(found, self.infer(inputs, attrs).dtype)

    @property
    def differentiable(self) -> bool:
        return True

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        """`node` is one of this op's or of the declared one's."""

        def partial(*step: Any) -> Tensor:
            return self.apply(node.inputs, {**node.attrs, PARTIALS: (*node.attrs.get(PARTIALS, ()), step)})

        def gradient(position: int) -> Tensor:
            if not is_complex(node.dtype):
                return upstream * partial(position, False)
            # The function need not be holomorphic, so its gradient is linear only over the reals.
            real, imaginary = core_ops.real(upstream), core_ops.imag(upstream)
            return real * partial(position, False) + imaginary * partial(position, True)

        return [gradient(n) if is_inexact(x.dtype) else None for n, x in enumerate(node.inputs)]


def _conditions(
    values: Sequence[Any], inputs: Sequence[Tensor], dtypes: Sequence[np.dtype]
) -> dict[int, Tensor]:
    """By position, as booleans, the tensors that only count as true or false."""
    return {
        n: as_tensor(x, dtypes[n])
        for n, x in enumerate(inputs)
        if dtypes[n].kind == "b" != x.dtype.kind and not is_number(values[n])
    }


def _computed_integers(values: Sequence[Any], inputs: Sequence[Tensor]) -> dict[int, Tensor]:
    """By position, in 64 bits, the computed numbers that a comparison with integers takes by value."""
    return {
        n: widest(value)
        for n, (value, x) in enumerate(zip(values, inputs, strict=True))
        if is_integer(x.dtype)
        and (value.wide.op is not INPUT if isinstance(value, Weak) else isinstance(value, Symbolic | Dynamic))
    }


@overload
def elementwise(function: Callable[..., Any], /) -> Elementwise: ...
@overload
def elementwise(**options: Any) -> Callable[[Callable[..., Any]], Elementwise]: ...
def elementwise(function: Any = None, /, **options: Any) -> Any:
    """Declare an op by its scalar function, which may branch, loop, and call `math.*` and plain helpers.

    `types=` is a NumPy ufunc whose dtypes the op follows, `ow.promoted`, or a function from the inputs'
    dtypes and the attributes to the dtypes of each input and of the result. The default is `ow.floating`.
    With `casts=True` the op itself is the conversion, so no `astype` is put before it.
    Without a `.gradient`, one is derived from the function.
    """
    return decorator(Elementwise, function, options)
