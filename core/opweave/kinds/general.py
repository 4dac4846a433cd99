"""Ops whose author writes the kernel: compiled by Numba, or plain Python on the host."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from opweave import registry
from opweave.dtypes import part_count, real_part
from opweave.errors import ShapeError
from opweave.graph.arrays import cast_within_kind
from opweave.graph.leaves import as_tensor
from opweave.graph.node_type import bundle
from opweave.graph.sizes import same_size
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.kinds.arguments import regroup, require_signature
from opweave.kinds.op import Attrs, Declared, Inputs, Op, decorator
from opweave.kinds.ownership import refuse_to_replace


class General(Op):
    kind = "general"

    def __init__(
        self,
        rule: Callable[..., Any],
        *,
        effectful: bool = False,
        core_axes: int | None = None,
        along: str | None = None,
        flat: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(rule, **options)
        self.effectful, self.core_axes, self.along, self.flat = effectful, core_axes, along, flat
        self.tables_rule: Callable[..., Any] | None = None
        self.lowering_rule: Callable[..., Any] | None = None
        self.cost_rule: Callable[..., Any] | None = None
        self.kernels: dict[str, Callable[..., Any]] = {}
        self.scratch_rule: Callable[..., Any] | None = None
        self.batch_rule: Callable[..., Any] | None = None
        self.batch_shares = False
        self.launches: dict[str, Callable[..., Any] | None] = {}  # by device, like the kernels

    def cpu(self, kernel: Declared) -> Declared:
        """Declare `kernel(*inputs, *tables, *outputs, *scratch, **attrs)`, for Numba. It must fill outputs.

        A kernel with the keyword `part` runs several times at once, and loops over `ow.share(part, n)`.
        """
        self._add("cpu", kernel)
        return kernel

    def kernel(self, device: str, kernel: Any = None, *, launch: Callable[..., Any] | None = None) -> Any:
        """Declare a device's kernel, with the same arguments as the CPU's. `@op.<device>` is short for this.

        On a device with many threads, it gets one for each element of its first output, or as many as
        `launch(*inputs, **attrs)` gives: a number, or `(blocks, threads)`. Each thread is a `part`.
        """
        if kernel is None:
            return lambda kernel: self.kernel(device, kernel, launch=launch)
        self._add(device, kernel)
        self.launches[device] = launch
        return kernel

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in registry.entries(registry.DEVICES):
            raise AttributeError(f"a general op has no attribute {name!r}, and no device has that name")
        return functools.partial(self.kernel, name)

    def scratch(self, rule: Declared) -> Declared:
        """Declare `rule(*inputs, **attrs)`, the `Spec`s of work arrays that follow the kernel's outputs."""
        self.scratch_rule = rule
        return rule

    def tables(self, rule: Declared) -> Declared:
        """Declare `rule(*inputs, **attrs)`, a list of NumPy arrays that follow the kernel's inputs.

        It runs once for each plan, so what depends on sizes alone costs a call nothing.
        """
        self.tables_rule = rule
        return rule

    def cost(self, rule: Declared) -> Declared:
        """Declare `rule(*inputs, **attrs)`, a call's rough cycles, or those and the most parts it can use.

        Threads then share a kernel with `part` only where that pays.
        """
        self.cost_rule = rule
        return rule

    def lowering(self, rule: Declared) -> Declared:
        """Declare `rule(*inputs, **attrs)`, which gives the results from other ops, or else None.

        It runs once sizes are known. Derivatives still come from the op's own rules.
        """
        refuse_to_replace(self.lowering_rule or self.function, rule, f"the lowering of {self.name}")
        self.lowering_rule = rule
        return rule

    def batch(self, rule: Any = None, *, shared: bool = False) -> Any:
        """Declare `rule(*inputs, **attrs)`, the results for tensors with a new first axis of examples.

        Without a rule, `ow.vmap` runs the op in a loop. A tensor that all examples share is repeated for
        each, or with `@op.batch(shared=True)` gets a first axis of size 1.
        """
        if rule is None:
            return functools.partial(self.batch, shared=shared)
        refuse_to_replace(self.batch_rule, rule, f"the batch rule of {self.name}")
        require_signature(
            rule, f"the batch rule of {self.name}", self.parameters.tensors, self.parameters.attributes
        )
        self.batch_rule, self.batch_shares = rule, shared
        return rule

    def host(self, function: Declared) -> Declared:
        """Declare `function(*arrays, **attrs)`, plain Python that returns the results.

        The tape pauses for it, and gives it copies. Its shape rule may leave None a size that data decides.
        """
        require_signature(
            function, f"the host function of {self.name}", self.parameters.tensors, self.parameters.attributes
        )
        refuse_to_replace(self.kernels.get("cpu"), function, f"the kernel of {self.name}")
        if self.core_axes is not None:
            raise TypeError(f"{self.name}: only an op with a compiled kernel can have core_axes")
        self._add("host", function)
        self.kind = "host"
        return function

    def _add(self, device: str, kernel: Callable[..., Any]) -> None:
        """Any package may add a kernel, but only the one that declared it may replace it."""
        refuse_to_replace(self.kernels.get(device), kernel, f"the {device} kernel of {self.name}")
        parameters = inspect.signature(kernel).parameters.values()
        tensors, known = self.parameters.tensors, {*self.parameters.attributes, "part"}
        arrays = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY and p.name not in known]
        unknown = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in known]
        if device != "host" and (unknown or len(arrays) <= len(tensors)):
            raise TypeError(
                f"the {device} kernel of {self.name} must take ({', '.join([*tensors, 'out'])}, ...) and "
                f"then only attributes of the op, not {inspect.signature(kernel)}"
            )
        self.kernels[device] = kernel

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec | tuple[Spec, ...]:
        found = self.invoke(self.function, inputs, attrs)
        specs = tuple(found) if isinstance(found, list | tuple) else (found,)
        if not all(isinstance(spec, Spec) for spec in specs):
            raise TypeError(f"the shape rule must return an ow.Spec or a tuple of them, not {found!r}")
        if rank := self.stack_rank(inputs):
            self._require_one_stack([x.shape for x in (*inputs, *specs)], rank)
        return found if isinstance(found, Spec) else specs

    def stack_rank(self, inputs: Sequence[Tensor]) -> int | None:
        """Return how many leading axes count independent problems, or None if the op does not tell."""
        if self.core_axes is None or inputs[0].shape is None:
            return None
        if inputs[0].ndim < self.core_axes:
            raise ShapeError(f"{self.parameters.tensors[0]} must have at least {self.core_axes} axes")
        return inputs[0].ndim - self.core_axes

    def _require_one_stack(self, shapes: Sequence[Any], rank: int) -> None:
        for shape in shapes:
            if shape is None or len(shape) < rank:
                raise ShapeError(f"every input and result must begin with the axes {shapes[0][:rank]}")
            for size, wanted in zip(shape[:rank], shapes[0], strict=False):
                if size is not None and wanted is not None:
                    same_size(wanted, size, "a stack of {} problems meets one of {}")

    def kernel_shapes(self, inputs: Inputs, specs: Sequence[Spec]) -> list[tuple[int, ...]]:
        """Return the shapes in which a kernel gets the inputs and the results: a stack has one axis."""
        arrays: list[Any] = [*inputs, *specs]
        if self.flat:
            return [(math.prod(x.shape) * part_count(x.dtype),) for x in arrays]
        shapes, rank = [x.shape for x in arrays], self.stack_rank(inputs)
        return shapes if rank is None else [(math.prod(shape[:rank]), *shape[rank:]) for shape in shapes]

    def kernel_dtype(self, dtype: np.dtype) -> np.dtype:
        """Return the dtype in which a kernel gets an input or a result."""
        return real_part(dtype) if self.flat else dtype

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor | None:
        if self.lowering_rule is None:
            return None
        wanted = self.infer(inputs, attrs)
        if (found := self.invoke(self.lowering_rule, inputs, attrs)) is None:
            return None
        lowered = (
            bundle([as_tensor(y) for y in found]) if isinstance(found, list | tuple) else as_tensor(found)
        )
        if (lowered.specs or lowered.spec) != wanted:
            raise TypeError(f"the lowering must give {wanted}, not {lowered.specs or lowered.spec}")
        return lowered

    def scratch_specs(self, inputs: Inputs, attrs: Attrs) -> tuple[Spec, ...]:
        found = self.invoke(self.scratch_rule, inputs, attrs) if self.scratch_rule else ()
        return (found,) if isinstance(found, Spec) else tuple(found)

    def table_arrays(self, inputs: Inputs, attrs: Attrs) -> list[np.ndarray]:
        found = self.invoke(self.tables_rule, inputs, attrs) if self.tables_rule else ()
        return [np.asarray(table, order="C") for table in found]

    def cost_of(self, inputs: Inputs, attrs: Attrs) -> tuple[float, int | None] | None:
        """Return a call's cycles and the most parts that it can use, as far as the op declares them."""
        if self.cost_rule is None:
            return None
        found = self.invoke(self.cost_rule, inputs, attrs)
        return found if isinstance(found, tuple) else (found, None)

    def run_on_host(
        self, arrays: Sequence[np.ndarray], attrs: Attrs, specs: Sequence[Spec]
    ) -> list[np.ndarray]:
        """The host function's results, held to the shape rule."""
        args, keywords = regroup([array.copy() for array in arrays], attrs)
        try:
            found = self.kernels["host"](*args, **keywords)  # plain Python, whose globals are never pinned
        except Exception as error:
            error.add_note(f"It was raised by the host function of {self.name}.")
            raise
        values = found if len(specs) > 1 or (isinstance(found, tuple) and len(found) == 1) else [found]
        if (
            not isinstance(values, list | tuple)
            or len(values) != len(specs)
            or any(v is None for v in values)
        ):
            raise TypeError(f"{self.name}: the host function must return {len(specs)} array(s)")
        checked = []
        for value, spec in zip(values, specs, strict=True):
            try:
                array = cast_within_kind(value, spec.dtype).copy()
            except (TypeError, ValueError) as error:
                raise type(error)(f"{self.name}: in the host function's result, {error}") from None
            fits = spec.shape is None or (
                array.ndim == len(spec.shape)
                and all(
                    n == size or not isinstance(size, int)
                    for n, size in zip(array.shape, spec.shape, strict=True)
                )
            )
            if not fits:
                raise ValueError(f"{self.name}: returned shape {array.shape}, but its rule says {spec.shape}")
            checked.append(array)
        return checked


@overload
def op(rule: Callable[..., Any], /) -> General: ...
@overload
def op(**options: Any) -> Callable[[Callable[..., Any]], General]: ...
def op(rule: Any = None, /, **options: Any) -> Any:
    """Declare an op by its shape rule, which returns a `Spec` or several. Add `.cpu` or `.host` to it.

    An op with `effectful=True` is never merged with an equal one, folded or reordered.
    With `core_axes=k`, the axes of the first input before its last `k` are a stack of independent problems.
    Every input and result begins with them, and a kernel gets them as one axis, even if there are none.
    `along` names an attribute that holds the only axis along which the op mixes the elements of its input.
    With `flat=True` a CPU kernel gets inputs and results with one axis, and a complex number as two floats.
    """
    return decorator(General, rule, options)


def stack_rank_of(node: Tensor) -> int | None:
    """Return how many leading axes of a node's inputs and results count independent problems, if it tells."""
    return node.op.stack_rank(node.inputs) if isinstance(node.op, General) else None


def mixed_axis_of(node: Tensor) -> int | None:
    """Return the only axis along which a node mixes the elements of its input, if it tells."""
    axis = node.attrs[node.op.along] if isinstance(node.op, General) and node.op.along else None
    return axis if isinstance(axis, int) and node.shape is not None else None


def share(part: tuple[int, int], count: int) -> range:
    """In a CPU kernel, this run's stretch of `range(count)`."""
    number, parts = part
    return range(count * number // parts, count * (number + 1) // parts)
