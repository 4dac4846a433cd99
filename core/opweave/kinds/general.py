"""Ops whose author writes the kernel: compiled by Numba, or plain Python on the host."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from opweave import registry
from opweave.graph.arrays import cast_within_kind
from opweave.graph.spec import Spec
from opweave.kinds.arguments import regroup, require_signature
from opweave.kinds.op import Attrs, Declared, Inputs, Op, decorator
from opweave.kinds.ownership import refuse_to_replace


class General(Op):
    kind = "general"

    def __init__(self, rule: Callable[..., Any], *, effectful: bool = False, **options: Any) -> None:
        super().__init__(rule, **options)
        self.effectful = effectful
        self.kernels: dict[str, Callable[..., Any]] = {}
        self.scratch_rule: Callable[..., Any] | None = None
        self.batch_rule: Callable[..., Any] | None = None
        self.batch_shares = False
        self.launches: dict[str, Callable[..., Any] | None] = {}  # by device, like the kernels

    def cpu(self, kernel: Declared) -> Declared:
        """Declare `kernel(*inputs, *outputs, *scratch, **attrs)`, for Numba. It must fill its outputs.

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
        return found if isinstance(found, Spec) else specs

    def scratch_specs(self, inputs: Inputs, attrs: Attrs) -> tuple[Spec, ...]:
        found = self.invoke(self.scratch_rule, inputs, attrs) if self.scratch_rule else ()
        return (found,) if isinstance(found, Spec) else tuple(found)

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
    """
    return decorator(General, rule, options)


def share(part: tuple[int, int], count: int) -> range:
    """In a CPU kernel, this run's stretch of `range(count)`."""
    number, parts = part
    return range(count * number // parts, count * (number + 1) // parts)
