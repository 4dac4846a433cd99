"""Runs a scalar function on tensors, which turns it into a graph of ops that have gradients.

Both sides of a branch run, and `where` joins them. A short loop of known length is unrolled. Any other loop
becomes a `while_loop`, for which the tensors must stand for a single element.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import marshal
import operator
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path as File
from types import CodeType
from typing import Any

import numpy as np

from opweave.derivation import flow, library
from opweave.derivation.paths import Path, State, Turn, joined, mask_of
from opweave.derivation.values import (
    Arithmetic,
    Cursor,
    NotDerivableError,
    Range,
    cast,
    dtype_of,
    is_known,
    is_number,
    over_numbers,
    truth,
)
from opweave.dtypes import computed_as, is_inexact
from opweave.forks import no_fork
from opweave.graph.leaves import constant
from opweave.graph.tensor import Tensor
from opweave.kinds.elementwise import Elementwise
from opweave.kinds.pinning import is_built_in
from opweave.kinds.scalar_math import fma, from_bits, polynomial, to_bits
from opweave.registry import core_ops
from opweave.scalar import cache
from opweave.scalar.definitions import Definition, Namespace, as_helper, bodies_for, definition_of, helpers_of
from opweave.transforms.branches import cond
from opweave.transforms.loops import while_loop

_MAX_UNROLLED = 48  # iterations of all loops together; beyond that, compiling takes longer than it saves
_MAX_DEPTH = 24  # of calls
# For a run with a neighbour: the iterations for which that can hold a loop open, and after which it gives up.
_MAX_HELD, _MAX_STEPS = 256, 2048
_RETURN = -1
Arrivals = dict[int, list[State]]  # by the block that they go to


class NeedsOneElementError(Exception):
    """The function cannot run on whole tensors."""


class _WiderError(Exception):
    """A loop has to be traced again, since a variable has taken a wider dtype."""


class Interpreter:
    """With `paired`, each input holds an element and a neighbour of it.

    The neighbour takes the element's branches, but a loop goes on until both would leave it.
    """

    def __init__(self, dtype: np.dtype, *, one_element: bool = False, paired: bool = False) -> None:
        self.arithmetic, self.one_element, self.paired = Arithmetic(dtype), one_element, paired
        self.tested_data = False  # whether the inputs have decided when a loop ends
        self.unrolled, self.has_open_loop = 0, False
        self.calls: list[tuple[Callable[..., Any], Path]] = []

    def call(self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any], path: Path = ()) -> Any:
        """Return None if the call can only raise."""
        if isinstance(function, Elementwise) and function.gradient_rule is not None:
            return self._declared(function, args, keywords, path)
        helper = (
            None if any(function is f for f in (fma, polynomial, to_bits, from_bits)) else as_helper(function)
        )
        if helper is None:
            return library.call(self.arithmetic, function, args, keywords)
        helper = bodies_for(helper).get((self.arithmetic.dtype.name, helper.__code__.co_argcount), helper)
        if len(self.calls) > _MAX_DEPTH or any(f is helper and p is not path for f, p in self.calls):
            raise NotDerivableError("calls itself")
        self.calls.append((helper, path))
        try:
            return _Frame(self, definition_of(helper)).run(self._bound(helper, args, keywords), path)
        finally:
            self.calls.pop()

    def _bound(self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value. As in the kernel, keyword-only ones may be given by position."""
        read = definition_of(function)
        count = read.code.co_argcount
        names = read.code.co_varnames[: count + read.code.co_kwonlyargcount]
        defaults = {
            **dict(zip(names[:count][::-1], read.defaults[::-1], strict=False)),
            **read.keyword_defaults,
        }
        given = {name: self.arithmetic.literal(value) for name, value in defaults.items()}
        given |= {**dict(zip(names, args, strict=False)), **keywords}
        if read.code.co_flags & inspect.CO_VARARGS:
            given[read.code.co_varnames[len(names)]] = tuple(args[len(names) :])
        if missing := [name for name in names if name not in given]:
            raise NotDerivableError(f"calls {function.__name__} without {missing[0]}")
        return given

    def _declared(self, op: Elementwise, args: Sequence[Any], keywords: Mapping[str, Any], path: Path) -> Any:
        given = self._bound(op.function, args, keywords)
        values = [given.pop(name) for name in op.parameters.tensors]
        if not is_known(tuple(given.values())):
            raise NotDerivableError(f"gives {op.name} an attribute that depends on its inputs")
        attrs = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()
        }
        tensors = self.arithmetic.tensors(values, floating=is_inexact(self.arithmetic.dtype))
        if not path or not _may_fail(op):
            return op(*tensors, **attrs)
        self.require_one_element()
        blank = core_ops.zeros_like(op(*tensors, **attrs))
        if self.paired:  # the neighbour may be outside the op's domain
            tensors = [x[0] if x.shape else x for x in tensors]
            blank = blank[0] if blank.shape else blank
        return cond(mask_of(path), lambda: op(*tensors, **attrs), lambda: blank)

    def require_one_element(self) -> None:
        if not self.one_element:
            raise NeedsOneElementError


def _may_fail(op: Elementwise) -> bool:
    """Whether an op may raise, or never end, on elements that the kernel would not have given it."""
    if is_built_in(op.function.__module__):  # those take any float
        return False
    flows = [_flow_of(helper.__code__) for helper in helpers_of(op.function)]
    ends = ((found, block.end) for found in flows for block in found.blocks.values())
    return any(found.loops for found in flows) or any(
        isinstance(end, flow.Branch) and not {end.if_true, end.if_false} <= found.blocks.keys()
        for found, end in ends
    )


class _Frame:
    """One call of a Python function."""

    def __init__(self, interpreter: Interpreter, definition: Definition) -> None:
        self.interpreter, self.arithmetic, self.definition = interpreter, interpreter.arithmetic, definition
        self.flow = _flow_of(definition.code)
        self.holds: Any = True  # whether the neighbour may still keep a loop going
        self.line = definition.code.co_firstlineno

    def run(self, arguments: Mapping[str, Any], path: Path) -> Any:
        if not self.flow.blocks:
            return None
        start = State(path, {f"#{name}": value for name, value in arguments.items()})
        with self._placed():
            returned = self._region(next(iter(self.flow.blocks)), start, self.flow.blocks, False)[_RETURN]
            return joined(returned, self.arithmetic).variables[""] if returned else None

    @contextlib.contextmanager
    def _placed(self) -> Iterator[None]:
        try:
            try:
                yield
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                raise NotDerivableError(f"fails on tensors ({type(error).__name__}: {error})") from error
        except NotDerivableError as error:
            error.place = error.place or f"{File(self.definition.code.co_filename).name}:{self.line}"
            raise

    def _region(self, first: int, state: State, labels: Collection[int], is_body: bool) -> Arrivals:
        """Run these blocks once. Return the states that leave them, or come back to the first."""
        arrivals: Arrivals = defaultdict(list, {first: [state]})
        for label in self.flow.blocks:
            if label in labels and label in arrivals:
                state = joined(arrivals.pop(label), self.arithmetic)
                starts_loop = label in self.flow.loops and not (is_body and label == first)
                for target, states in (self._loop if starts_loop else self._block)(label, state).items():
                    arrivals[target] += states
        return arrivals

    def _block(self, label: int, state: State) -> Arrivals:
        block, variables = self.flow.blocks[label], dict(state.variables)
        for target, expression, self.line in block.assignments:
            variables[target] = self._evaluate(expression, variables, state.path)
        ways: list[tuple[int, Path]]
        match block.end:
            case flow.Return(value):
                return {_RETURN: [State(state.path, {"": variables[value]})]}
            case flow.Jump(following):
                ways = [(following, state.path)]
            case flow.Branch(name, if_true, if_false, continues):
                condition = self._decision(truth(variables[name]), continues)
                if isinstance(condition, Tensor):
                    ways = [
                        (n, (*state.path, Turn(condition, way)))
                        for n, way in ((if_true, True), (if_false, False))
                    ]
                else:
                    ways = [(if_true if condition else if_false, state.path)]
        arrivals: Arrivals = defaultdict(list)
        for following, path in ways:
            if following in self.flow.blocks:
                live = self.flow.blocks[following].live
                arrivals[following].append(State(path, {k: v for k, v in variables.items() if k in live}))
        return arrivals

    def _decision(self, condition: Any, continues: bool | None) -> Any:
        if not isinstance(condition, Tensor):
            return condition
        self.interpreter.tested_data |= continues is not None
        if not (self.interpreter.paired and condition.shape):
            return condition
        own, neighbours = condition[0], condition[1]
        if continues is None:
            return own
        return own | (neighbours & self.holds) if continues else own & ~(~neighbours & self.holds)

    def _evaluate(self, expression: flow.Expression, variables: dict[str, Any], path: Path) -> Any:
        arithmetic = self.arithmetic
        match expression:
            case flow.Literal(value):
                return arithmetic.literal(value)
            case flow.Outer(name, is_cell, default):
                space = self.definition.cells if is_cell else self.definition.globals
                if name not in space and default is None:
                    raise NotDerivableError(f"reads {name}, which is not defined")
                return arithmetic.literal(space.get(name, default))
            case flow.Copy(source):
                return variables.get(source)
            case flow.Pack(items):
                return tuple(variables[item] for item in items)
            case flow.Operation(function, (source,)) if function is next:
                cursor = variables[source]
                variables[source] = Cursor(
                    cursor.sequence, arithmetic.operate(operator.add, cursor.position, 1)
                )
                valid = arithmetic.operate(operator.lt, cursor.position, arithmetic.length(cursor.sequence))
                ended = is_known(valid) and not valid
                return None if ended else arithmetic.item(cursor.sequence, cursor.position), valid
            case flow.Operation(function, operands):
                return self._operation(function, [variables[name] for name in operands])
            case flow.Call(function, operands, keywords, starred):
                args = [*(variables[name] for name in operands), *(variables[starred] if starred else ())]
                if isinstance(callee := variables[function], functools.partial):  # a number's method
                    return callee(*args)
                return self.interpreter.call(callee, args, {k: variables[v] for k, v in keywords}, path)
            case flow.Unsupported(reason):
                raise NotDerivableError(reason)

    def _operation(self, function: Any, operands: list[Any]) -> Any:
        first = operands[0]
        if function is iter:
            return Cursor(first, 0)
        if function is operator.getitem:
            return self.arithmetic.item(*operands)
        if function is not getattr:
            return self.arithmetic.operate(function, *operands)
        name = operands[1]
        if isinstance(first, Namespace):
            return self.arithmetic.literal(first.attributes[name])
        if is_number(first) and name == "conjugate":
            return functools.partial(core_ops.conj if isinstance(first, Tensor) else np.conj, first)
        if isinstance(first, Tensor) and name not in ("real", "imag"):
            raise NotDerivableError(f"reads .{name} of a number")
        found = getattr(first, name)
        return self.arithmetic.literal(found) if isinstance(first, enum.Enum) else found

    def _loop(self, head: int, state: State) -> Arrivals:
        interpreter, exits = self.interpreter, defaultdict[int, list[State]](list)
        while True:
            again, left = self._iteration(head, state)
            for target, states in left.items():
                exits[target] += states
            if again is None:
                return exits
            state, interpreter.unrolled = again, interpreter.unrolled + 1
            cursors = [
                v
                for k, v in state.variables.items()
                if isinstance(v, Cursor) and k in self.flow.loops[head].assigned
            ]
            if any(isinstance(c.sequence, tuple) and not isinstance(c.sequence, Range) for c in cursors):
                continue  # a tuple is short, and its items may be of any type
            ahead = [self.arithmetic.length(c.sequence) - c.position for c in cursors]
            if left or not is_known(tuple(ahead)) or interpreter.unrolled + sum(ahead) > _MAX_UNROLLED:
                break
        interpreter.require_one_element()
        interpreter.has_open_loop = True
        for target, states in self._open_loop(head, state).items():
            exits[target] += states
        return exits

    def _iteration(self, head: int, state: State) -> tuple[State | None, Arrivals]:
        """The state of the elements that go round again, and those of the others."""
        left = self._region(head, state, self.flow.loops[head].body, True)
        back = left.pop(head, None)
        return joined(back, self.arithmetic) if back else None, left

    def _open_loop(self, head: int, start: State) -> Arrivals:
        """A `while_loop` stops before the iteration that leaves, which runs after it to find the way out."""
        paired, outer_holds = self.interpreter.paired, self.holds
        names = sorted(self.flow.loops[head].assigned & start.variables.keys())
        first = _numbers([start.variables[name] for name in names])
        dtypes = [computed_as(dtype_of(x)) for x in first]

        def fitted(values: Sequence[Any]) -> list[Tensor]:
            tensors = map(cast, values, dtypes)
            return [core_ops.broadcast_to(x, (2,)) if paired and not x.shape else x for x in tensors]

        def run(step: Tensor, values: Sequence[Tensor], path: Path) -> tuple[State | None, Arrivals]:
            given = iter(values)
            variables = {name: over_numbers(lambda _: next(given), start.variables[name]) for name in names}
            self.holds = step < _MAX_HELD
            return self._iteration(head, State(path, {**start.variables, **variables}))

        def body(carry: Any) -> Any:
            _, step, values = carry
            again, _ = run(step, values, ())
            if again is None:
                return constant(False), step, values
            following = _numbers([again.variables[name] for name in names])
            wider = [self.arithmetic.common(pair) for pair in zip(values, following, strict=True)]
            if wider != dtypes:
                dtypes[:] = wider
                raise _WiderError
            goes_on = cast(mask_of(again.path), bool)
            values = [core_ops.where(goes_on, *pair) for pair in zip(fitted(following), values, strict=True)]
            step = core_ops.where(goes_on, step + 1, step)
            return goes_on & (step < _MAX_STEPS) if paired else goes_on, step, values

        while True:
            with contextlib.suppress(_WiderError):
                initial = cast(mask_of(start.path), bool), constant(0, np.int64), fitted(first)
                _, step, last = while_loop(operator.itemgetter(0), body, initial)
                break
        _, left = run(step, last, start.path)
        self.holds = outer_holds
        return left


def _numbers(values: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    over_numbers(found.append, tuple(values))
    return found


@functools.lru_cache(maxsize=1024)
def _flow_of(code: CodeType) -> flow.Flow:
    """From the disk cache where possible, so that a warm start avoids Numba."""
    key = cache.digest("flow", _toolchain(), marshal.dumps(code, 2))
    if (entry := cache.read(key)) is not None:
        return pickle.loads(entry)
    with no_fork():
        from opweave.derivation.frontend import translated  # noqa: PLC0415

        found = translated(code)
    cache.write(key, pickle.dumps(found))
    return found


@functools.cache
def _toolchain() -> str:
    sources = (File(__file__).with_name(name).read_bytes() for name in ("flow.py", "frontend.py"))
    return cache.digest(version("numba"), sys.version, *sources)
