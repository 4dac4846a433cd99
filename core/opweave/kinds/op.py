"""What all declared ops share: calling, errors, gradient rules and samples."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opweave import registry
from opweave.errors import AxisError, PluginError, ShapeError, UnknownSizeError
from opweave.graph.effects import Collecting, keep_if_observing, with_effects
from opweave.graph.leaves import as_tensors, is_python, stacked
from opweave.graph.node_type import NodeType, results
from opweave.graph.sizes import Computed, Size, undecided_checks
from opweave.graph.source_info import SourceInfo, here
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.weak import strong
from opweave.kinds.arguments import Parameters, regroup, require_signature
from opweave.kinds.ownership import refuse_to_replace
from opweave.kinds.pinning import in_pinned_call, pinned
from opweave.kinds.trials import spec_by_trial
from opweave.kinds.weak_calls import among_numbers, has_only_weak_floats, with_wide_twin

Declared = TypeVar("Declared", bound=Callable[..., Any])
Inputs = tuple[Tensor, ...]
Attrs = Mapping[str, Any]
DECLARED: weakref.WeakKeyDictionary[Op, None] = weakref.WeakKeyDictionary()  # every live op, oldest first


class Sample:
    """Arguments on which an op is checked: arrays, attributes, and maybe the result to expect."""

    def __init__(self, *args: Any, expect: Any = None, **attrs: Any) -> None:
        self.args, self.attrs, self.expect = args, attrs, expect


class Conflict(NamedTuple):
    """The `conflict` of an error from building or specialising a graph: the node that could not be made."""

    op: NodeType
    inputs: Inputs  # while specialising, each has the user's tensor in `info.written`, and so has `info`
    info: SourceInfo

    def __reduce__(self) -> tuple[Any, ...]:
        """The error goes to another process without it."""
        return type(None), ()


class Op(NodeType):
    """An op declared with one of the decorators. Call it to add it to a graph."""

    any_rank = False  # if so, its functions are called even while a rank is unknown
    reference_function: Callable[..., Any] | None = None
    tangent_rule: Callable[..., Any] | None = None
    variant_function: Callable[..., Any] | None = None
    variant_keywords: tuple[str, ...] = ()
    variant_below = 0  # a call with fewer arguments than this goes to the variant
    checked_order, checked_in_float32 = sys.maxsize, True

    def __init__(self, function: Callable[..., Any], *, name: str | None = None, version: int = 1) -> None:
        if isinstance(function, np.ufunc) or not (name or hasattr(function, "__name__")):
            raise TypeError(f"an op is declared by a Python function, not by {function!r}")
        functools.update_wrapper(self, function)
        self.function, self.name, self.version = function, name or function.__name__, version
        self.parameters = Parameters(function)
        self.gradient_rule: Callable[..., Any] | None = None
        self.sampler: Callable[[np.random.Generator], Iterable[Any]] | None = None
        self._is_local = in_pinned_call()  # to another op's function, whose locals it may read
        DECLARED[self] = None

    def __reduce__(self) -> str:
        """Like a function, an op is pickled by its name and is its own copy."""
        return getattr(self, "__qualname__", self.name)

    @property
    def __signature__(self) -> inspect.Signature:
        """How the op is called, where its attributes may be given by position too."""
        keywords = dict.fromkeys(("dtype",) * (self.kind == "reduction") + self.variant_keywords)
        return self.parameters.signature(keywords)

    @property
    def plugin(self) -> str | None:
        return registry.plugin_of(self.function.__module__)

    def gradient(self, rule: Declared) -> Declared:
        """Declare `rule(upstream, output, *arguments)`, which gives one gradient per tensor parameter."""
        hint = ": use ow.override_gradient"
        derived = self.kind == "elementwise" and self.gradient_rule is None  # any package may supply a rule
        if (self.differentiable and not derived) or self.kind == "composite":
            refuse_to_replace(self.gradient_rule or self.function, rule, f"the gradient of {self.name}", hint)
        self.gradient_rule = self.checked_rule(rule)
        return rule

    def tangent(self, rule: Declared) -> Declared:
        """Declare `rule(tangents, output, *arguments)`, the derivative of the result along `tangents`.

        They are a tuple with one entry per tensor parameter. Without a rule, the gradient is transposed.
        """
        refuse_to_replace(self.tangent_rule, rule, f"the tangent of {self.name}")
        positional = ["tangents", "y", *self.parameters.tensors]
        require_signature(rule, f"the tangent of {self.name}", positional, self.parameters.attributes)
        self.tangent_rule = rule
        return rule

    def checked_rule(self, rule: Declared) -> Declared:
        keywords = ["axis"] if self.kind == "reduction" else self.parameters.attributes
        require_signature(
            rule, f"the gradient of {self.name}", ["dy", "y", *self.parameters.tensors], keywords
        )
        return rule

    def no_gradient(self) -> None:
        """Declare that the result is piecewise constant, so that its gradient is zero."""

        def rule(_dy: Any, _y: Any, *args: Any, **_attrs: Any) -> list[None]:
            return [None] * len(args)

        rule.__module__ = sys._getframe(1).f_globals.get("__name__", "")
        self.gradient(rule)

    def reference(self, function: Declared) -> Declared:
        """Declare `function(*arrays, **attrs)`, the same results in plain NumPy, for `ow.check`."""
        require_signature(
            function, f"the reference of {self.name}", self.parameters.tensors, self.parameters.attributes
        )
        self.reference_function = function
        return function

    def check_only(self, *, order: int = sys.maxsize, float32: bool = True) -> None:
        """Have `ow.check` stop at a lower derivative, or not compare float32 with float64."""
        self.checked_order, self.checked_in_float32 = order, float32

    def upgrade(self, version: int) -> Callable[[Declared], Declared]:
        """Declare `rule(**attrs)`, which gives today's attributes for those that an earlier version saved."""

        def register(rule: Declared) -> Declared:
            self.upgrades = {**self.upgrades, version: rule}
            return rule

        return register

    def variant(self, function: Declared) -> Declared:
        """Declare a function that takes the op's arguments and more, and stands in when a call gives those.

        It builds the result from ops, usually from this one. That is how `ow.sum` takes `where=`.
        If it has defaults for arguments that the op needs, it also stands in when a call leaves those out.
        """
        refuse_to_replace(self.variant_function or self.function, function, f"the variant of {self.name}")
        parameters = inspect.signature(function).parameters.values()
        self.variant_function = function
        self.variant_keywords = tuple(
            p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in self.parameters.names
        )
        needed = len(self.parameters.names) - len(self.parameters.defaults)
        self.variant_below = needed if sum(p.default is p.empty for p in parameters) < needed else 0
        return function

    def samples(self, sampler: Declared) -> Declared:
        """Declare `sampler(rng)`, which yields tuples of arguments or `Sample`s."""
        self.sampler = sampler
        return sampler

    def draw_samples(self, rng: np.random.Generator) -> Iterator[Sample]:
        for item in self.sampler(rng) if self.sampler else ():
            yield (
                item if isinstance(item, Sample) else Sample(*(item if isinstance(item, tuple) else (item,)))
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return keep_if_observing(self._built(args, kwargs))

    def _built(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        inputs: Inputs = ()
        attrs: Attrs = {}

        def call(values: Sequence[Any]) -> Any:
            nonlocal inputs
            inputs = tuple(map(strong, self.convert(values, attrs)))
            return self.apply(inputs, attrs)

        try:
            if self.variant_function and (
                len(args) + len(kwargs) < self.variant_below
                or not kwargs.keys().isdisjoint(self.variant_keywords)
            ):
                return self.variant_function(*args, **kwargs)
            values, attrs = self.parameters.bind(args, kwargs)
            if all(type(value) is Tensor for value in values):
                return _with_static_shapes(call(values), inputs)
            values = list(map(stacked, values))
            if all(map(is_python, values)):
                return among_numbers(call, self, values, attrs)
            found = _with_static_shapes(call(values), inputs)
            return (
                with_wide_twin(call, self, values, found) if has_only_weak_floats(values, inputs) else found
            )
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise explained(error, self, inputs, attrs) from None

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        return tuple(as_tensors(values))

    def apply(self, inputs: Inputs, attrs: Attrs) -> Any:
        token = undecided_checks.set(None)  # this op's own checks are not its caller's
        try:
            if self.any_rank or not waits_for_feeds(inputs, attrs):
                with contextlib.suppress(UnknownSizeError):
                    return self.build(inputs, attrs)
            return results(Tensor(self, inputs, attrs, self.infer_unknown(inputs, attrs)))
        finally:
            undecided_checks.reset(token)

    def build(self, inputs: Inputs, attrs: Attrs) -> Any:
        return NodeType.apply(self, inputs, attrs)

    def infer_unknown(self, inputs: Inputs, attrs: Attrs) -> Spec | tuple[Spec, ...]:
        """What can be said of the result while the shape rule has to wait."""
        return spec_by_trial(self.infer, inputs, attrs)

    def invoke(self, function: Callable[..., Any], inputs: Sequence[Any], attrs: Attrs, *first: Any) -> Any:
        """Call one of the author's functions with this op's arguments."""
        args, keywords = regroup(inputs, attrs)
        with Collecting() as effects:
            found = self.pinned(function)(*first, *args, **keywords)
        return with_effects(found, effects) if effects else found

    def pinned(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` with the globals that it had in the first plan of the function being compiled."""
        return function if self._is_local else pinned(function)

    @property
    def differentiable(self) -> bool:
        return self.gradient_rule is not None

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        if self.gradient_rule is None:
            return super().backward(node, upstream)
        found = self.invoke(self.gradient_rule, node.inputs, node.attrs, upstream, results(node))
        return self.per_input(found, node)

    def per_input(self, found: Any, node: Tensor) -> list[Any]:
        """A rule's result, with one entry per tensor parameter, as one entry per input."""
        args, _ = regroup(node.inputs, node.attrs)
        if not isinstance(found, list | tuple):
            found = [found]
        elif len(args) == 1 and isinstance(args[0], list):  # its gradients may come without an outer list
            found = found if len(found) == 1 and isinstance(found[0], list | tuple | None) else [found]
        if len(found) != len(args):
            raise TypeError(
                f"the gradient of {self.name} must give one result for each of "
                f"{', '.join(self.parameters.tensors)} (None where there is none), not {len(found)}"
            )
        flat: list[Any] = []
        for gradient, arg in zip(found, args, strict=True):
            if not isinstance(arg, list):
                flat += [] if arg is None else [gradient]
            elif gradient is None or len(gradient) == len(arg):
                flat.extend([None] * len(arg) if gradient is None else gradient)
            else:
                raise TypeError(
                    f"the gradient of {self.name} must give one result for each tensor of a list "
                    f"of {len(arg)}, not {len(gradient)}"
                )
        return flat


def _with_static_shapes(found: Any, inputs: Inputs) -> Any:
    """`found`, with numbers for the sizes that data decides, where that data is constant."""
    for y in found if isinstance(found, tuple) else (found,):
        if not _is_static(y) and all(map(_is_static, inputs)) and (value := y.fixed_value()) is not None:
            y.shape = value.shape
    return found


def _is_static(tensor: Tensor) -> bool:
    return tensor.shape is not None and Size not in map(type, tensor.shape)


def waits_for_feeds(inputs: Inputs, attrs: Attrs) -> bool:
    """Whether an input's rank, or the length of an attribute, is unknown."""
    return any(tensor.shape is None for tensor in inputs) or any(map(_is_pending, attrs.values()))


def _is_pending(value: Any) -> bool:
    return any(map(_is_pending, value)) if type(value) is tuple else isinstance(value, Computed)


def explained(error: Exception, op: NodeType, inputs: Inputs, attrs: Attrs) -> Exception:
    """`error` with the op, its inputs' shapes and the user's line. The outermost op names itself."""
    cause = getattr(error, "cause", str(error))
    args, _ = regroup(inputs, attrs) if inputs else ([], {})
    names = op.parameters.tensors if isinstance(op, Op) else "abcdefgh"

    def show(arg: Any) -> str:
        if isinstance(arg, list):
            return f"[{', '.join([*map(show, arg[:8]), *['...'] * (len(arg) > 8)])}]"
        shape = "any shape" if arg.shape is None else str(arg.shape)
        return f"{shape} {arg.dtype}" if isinstance(error, TypeError) else shape

    shapes = ", ".join(f"{n}: {show(arg)}" for n, arg in zip(names, args, strict=False) if arg is not None)
    name = op.name if here().within in (None, op.name) else f"{here().within} ({op.name})"
    kinds = (AxisError, TypeError, IndexError, OverflowError)
    kind = next((k for k in kinds if isinstance(error, k)), ShapeError)
    result = kind(f"{name}: {cause}{f' ({shapes})' if shapes else ''}, at {here().source}")
    vars(result).update(cause=cause, conflict=Conflict(op, inputs, here()))
    return result.with_traceback(error.__traceback__)


def decorator(kind: Callable[..., Any], function: Any, options: Mapping[str, Any]) -> Any:
    """Serves both `@ow.kind` and `@ow.kind(option=...)`."""
    return functools.partial(kind, **options) if function is None else kind(function, **options)


def published_ops(module: ModuleType) -> dict[str, Op]:
    """The ops that a plugin's module and its imported submodules hold, by name; not other plugins'."""
    found: dict[str, Op] = {}
    modules, prefix, own = [module], f"{module.__name__}.", registry.plugin_of(module.__name__)
    for current in modules:
        for value in vars(current).values():
            if isinstance(value, Op) and value.plugin in (None, own):
                if found.setdefault(value.name, value) is not value:
                    raise PluginError(f"{module.__name__} has two ops named {value.name}: give one a name=")
            elif isinstance(value, ModuleType) and value.__name__.startswith(prefix) and value not in modules:
                modules.append(value)
    return dict(sorted(found.items()))
