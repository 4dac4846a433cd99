"""The graph's one kind of node."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from opweave.errors import UnknownSizeError
from opweave.graph.sizes import Measured, Named, Size, unknowns_in
from opweave.graph.source_info import SourceInfo, here
from opweave.graph.spec import Spec
from opweave.graph.values import HasValue
from opweave.registry import core_ops

if TYPE_CHECKING:
    from opweave.graph.node_type import NodeType

CHECKS = "#checks"  # an attribute of a tensor with a body: size checks that wait for the feeds
ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
next_serial = itertools.count().__next__


def _forward(name: str) -> Callable[..., Tensor]:
    return lambda *args, **attrs: getattr(core_ops, name)(*args, **attrs)


def _both_ways(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _forward(name), lambda self, other: getattr(core_ops, name)(other, self)


def _equality(name: str) -> Any:
    """Beside None, Python's own answer, so that `t == None` and `t in [None]` are False."""
    return lambda self, other: NotImplemented if other is None else getattr(core_ops, name)(self, other)


class _UfuncHook:
    """NumPy finds this on the class. A masked array asks the instance, and defers only if that has None."""

    def __get__(self, instance: Any, _owner: Any = None) -> Any:
        return core_ops.call_ufunc if instance is None else None


class Tensor(HasValue):
    """The result of `op` on `inputs` with `attrs`. What it stands for never changes.

    An op with several results is one tensor with `specs`, and one more per result that picks from it.
    `body`, where set, is an equal tensor in terms of simpler ops. `serial` counts up as tensors are
    built, so sorting by it puts every tensor after all that it reads.
    """

    __slots__ = "__weakref__ _sources attrs body dtype inputs known label op info serial shape specs".split()
    shape: Any  # a tuple of ints and Sizes, or None where the rank is unknown
    dtype: np.dtype
    specs: tuple[Spec, ...] | None

    def __init__(
        self,
        op: NodeType,
        inputs: tuple[Tensor, ...],
        attrs: Mapping[str, Any],
        spec: Spec | tuple[Spec, ...],
        *,
        body: Tensor | None = None,
        label: str | None = None,
    ) -> None:
        self.op, self.inputs, self.attrs, self.body, self.label = op, inputs, attrs, body, label
        self.info: SourceInfo = here()
        self.serial = next_serial()
        self._sources = None if body is not None or (attrs and op.has_symbolic_attrs) else inputs
        self.known: Any = None  # its value, if that has been asked for
        if isinstance(spec, tuple):
            self.specs, self.dtype, self.shape = spec, np.dtype(bool), ()
            return
        self.specs, self.dtype, self.shape = None, spec.dtype, spec.shape
        if self.shape and None in self.shape:
            sizes = enumerate(self.shape)
            self.shape = tuple(Size.of(Measured(self, axis)) if n is None else n for axis, n in sizes)

    @property
    def name(self) -> str:
        """The scopes and then the given name, or the op's with a number that makes it unique."""
        return "/".join((*self.info.scope, self.label or f"{self.op.name}_{self.serial}"))

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        if self.shape is None:
            raise UnknownSizeError(f"the rank of {self.name} is not known until the graph is fed")
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape) if self.shape is not None else self.ndim  # which raises

    def sources(self) -> tuple[Tensor, ...]:
        """The tensors whose values or shapes are needed to compute this one."""
        if self._sources is None:
            values = self.inputs if self.body is None else (self.body,)
            waiting = tuple(self.attrs.values()) if self.body is None else self.attrs.get(CHECKS)
            unknowns = unknowns_in(waiting) if waiting else ()
            self._sources = (*values, *[u.tensor for u in unknowns if not isinstance(u, Named)])
        return self._sources

    def named(self, name: str) -> Tensor:
        """An equal tensor under a name, for `probe` and the inspector."""
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a string, not {name!r}")
        return Tensor(core_ops.identity, (self,), {}, self.spec, body=self, label=name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op.kind != "constant":
            raise TypeError(
                f"{self!r} is part of a graph, which cannot be copied or pickled: "
                "build it again, or keep a compiled function with ow.save"
            )
        return core_ops.identity, (self.attrs["value"],)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError(f"{self!r} is a scalar, which has no length")
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    @property
    def at(self) -> Any:
        """`x.at[key].set(v)` is `x` with `v` in the place of `x[key]`. Likewise `add`, `max` and more."""
        return core_ops.At(self)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        assign = "; a variable takes a new value from x.assign(array)" if self.op.kind == "variable" else ""
        raise TypeError(
            "a tensor cannot be changed in place: for x[i] = v write x = x.at[i].set(v), "
            f"and for x[i] += v write x = x.at[i].add(v){assign}, at {here().source}"
        )

    def sort(self, *_args: Any, **_options: Any) -> NoReturn:
        raise TypeError(f"a tensor cannot be sorted in place: write x = ow.sort(x), at {here().source}")

    def fill(self, _value: Any) -> NoReturn:
        raise TypeError(
            f"a tensor cannot be filled in place: write x = ow.full_like(x, v), at {here().source}"
        )

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> str | None:
        """The device that this tensor was placed on, or None if that is left to `ow.compile`."""
        return self.info.device

    def to_device(self, device: str | None, /, *, stream: None = None) -> Tensor:
        if stream is not None:
            raise ValueError("to_device: there are no streams to choose from")
        return core_ops.to_device(self, device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *ARRAY_API_VERSIONS):
            raise ValueError(
                f"opweave follows the array API standard {ARRAY_API_VERSIONS}, not {api_version!r}"
            )
        return sys.modules["opweave"]

    def __contains__(self, value: Any) -> bool:
        return core_ops.any(self == value).item()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(core_ops.round(self).item()) if ndigits is None else core_ops.round(self, ndigits)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        return core_ops.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Tensor:
        return core_ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    __hash__ = object.__hash__
    __array_ufunc__, __array_function__ = _UfuncHook(), _forward("call_function")
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__: Any = _equality("equal")
    __ne__: Any = _equality("not_equal")
    __neg__, __pos__ = _forward("negative"), _forward("positive")
    __abs__, __invert__ = _forward("abs"), _forward("bitwise_invert")
    __getitem__, astype = _forward("getitem"), _forward("astype")
    sum, mean, max, min = _forward("sum"), _forward("mean"), _forward("max"), _forward("min")
    prod, std, var, all, any = map(_forward, "prod std var all any".split())
    argmax, argmin, argsort, nonzero = map(_forward, "argmax argmin argsort nonzero".split())
    cumsum, cumprod, clip, round, dot = map(_forward, "cumsum cumprod clip round dot".split())
    conj, conjugate, ravel, flatten, copy = map(_forward, "conj conj ravel ravel copy".split())
    squeeze, swapaxes, take, repeat = map(_forward, "squeeze swapaxes take repeat".split())
    diagonal, trace, searchsorted = map(_forward, "diagonal trace searchsorted".split())
    real, imag, flat = property(_forward("real")), property(_forward("imag")), property(_forward("ravel"))
    T, mT = property(_forward("transpose")), property(_forward("matrix_transpose"))  # noqa: N815


def walk(
    roots: Iterable[Tensor], sources: Callable[[Tensor], Iterable[Tensor]] = Tensor.sources
) -> list[Tensor]:
    """`roots` and all that `sources` reaches from them, in the order they were built."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for source in sources(stack.pop()):
            if source not in seen:
                seen.add(source)
                stack.append(source)
    return sorted(seen, key=operator.attrgetter("serial"))


def walk_since(
    first: int, roots: Iterable[Tensor], sources: Callable[[Tensor], Iterable[Tensor]] = Tensor.sources
) -> list[Tensor]:
    """`walk`, but not through tensors from before the serial `first`, which can read nothing after it."""
    return walk(roots, lambda tensor: sources(tensor) if tensor.serial >= first else ())
