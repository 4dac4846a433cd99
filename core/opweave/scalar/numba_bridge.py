"""Has Numba compile an author's function, and wraps the result in a plain C function.

Only this module, `retype`, `intrinsics` and `foreign_calls` import Numba, and a warm cache needs none.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, rewrites
from numba.core import ir as numba_ir
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.core.ir_utils import get_definition, guard
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import models, register_model

from opweave.errors import KernelError
from opweave.graph.keys import hash_key
from opweave.scalar import cache
from opweave.scalar.extensions import is_foreign_module
from opweave.scalar.functions import Array, Bound, Compiled
from opweave.scalar.optimiser import host_machine, optimised
from opweave.scalar.retype import Retyper

_WORD, _POINTER = ir.IntType(64), ir.IntType(8).as_pointer()
_NAME = "opweave_function"  # until the code is known, and gives it its own
_pointed_into: list[Any] = []  # dispatchers whose arrays compiled code reads by address


class _Exactly(types.Omitted):
    """Numba keeps one type for all equal values, and would compile in `(1,)` where `(1.0,)` was given."""

    @property
    def key(self) -> Any:
        return hash_key(self.value)


register_model(_Exactly)(models.OmittedArgDataModel)


@rewrites.register_rewrite("before-inference")
class _BoundMessages(rewrites.Rewrite):
    """`raise ValueError(message)` for an argument that is compiled in. Only constants reach the user."""

    def __init__(self, state: Any) -> None:
        self.types = state.args

    def match(self, function: Any, block: Any, *_: Any) -> bool:
        last = block.terminator
        if not isinstance(last, numba_ir.Raise) or last.exception is None:
            return False
        call = guard(get_definition, function, last.exception)
        if isinstance(call, numba_ir.Expr) and call.op == "call" and len(call.args) == 1:
            message = guard(get_definition, function, call.args[0])
            bound = self.types[message.index] if isinstance(message, numba_ir.Arg) else None
            if isinstance(bound, _Exactly):
                kind = function.infer_constant(call.func)
                block.body[-1] = numba_ir.StaticRaise(kind, (bound.value,), last.loc)
        return False  # the block is changed in place


def load_runtime() -> None:
    """Make Numba's helper symbols known to LLVM."""
    cpu_target.target_context.refresh()
    rtsys.initialize(cpu_target.target_context)


def compile_function(
    op: str, function: Callable[..., Any], dtype: np.dtype, signature: Sequence[Any]
) -> Compiled:
    """`void name(arguments..., ptr results..., ptr fault)`, with everything flattened into numbers.

    An array is its address and then its sizes. `fault` receives Numba's record of an exception, or 0.
    """
    takes_arrays = any(isinstance(item, Array) for item in signature)
    arguments = tuple(map(_numba_type, signature))
    try:
        dispatcher = Retyper(dtype, integers=not takes_arrays).compiled(function)
        dispatcher.compile(arguments)
    except (NumbaError, UnsupportedBytecodeError, TypeError, ValueError) as error:
        raise KernelError(short_message(op, function, error)) from error
    built = dispatcher.overloads[arguments]
    returned = built.signature.return_type
    result = () if takes_arrays else _description(returned)
    if result is None:
        raise KernelError(
            f"{op}: the function must return a number on every path, not {returned}, at {_line(function)}"
        )
    library = built.library.get_llvm_str()
    # Without Numba's environment, this code returns while it holds the GIL, and the process hangs.
    if "the print() function" in library:
        raise KernelError(f"{op}: compiled code can print only constant strings, at {_line(function)}")
    if not takes_arrays:
        library = re.sub(r"\bnoinline\b", "inlinehint", library)
    wrapper = _wrapper(built, _NAME, with_results=not takes_arrays)
    module = optimised([str(wrapper), library], _NAME, host_machine(), flat=not takes_arrays)
    _rename_values(module)
    name = f"function_{cache.digest(source := str(module))}"
    if by_address := built.library.has_dynamic_globals:
        _pointed_into.append(dispatcher)
    cacheable = not by_address and not _links_foreign_code(library)
    return Compiled(name, source.replace(f"@{_NAME}(", f"@{name}("), result, cacheable)


def _links_foreign_code(library: str) -> bool:
    """Say whether Numba linked in code that no fingerprint sees, such as another package's overload of `+`.

    Each function has a global with its module's name, in which every part follows its length.
    """
    found = re.findall(r"^@\"?_ZN08NumbaEnv(\d+)(\w+)", library, re.MULTILINE)
    return any(is_foreign_module(rest[: int(length)]) for length, rest in found)


def _numba_type(item: Any) -> Any:
    if isinstance(item, Bound):
        return _Exactly(item.value)
    if isinstance(item, Array):
        return types.Array(numba.from_dtype(item.dtype), item.rank, "C", readonly=not item.writable)
    return types.Tuple(list(map(_numba_type, item))) if isinstance(item, tuple) else numba.from_dtype(item)


def _description(type: Any) -> Any:
    if isinstance(type, types.BaseTuple):
        parts = tuple(map(_description, type))
        return None if any(part is None or isinstance(part, tuple) for part in parts) else parts
    return np.dtype(str(types.unliteral(type))) if isinstance(type, types.Number | types.Boolean) else None


def _leaves(context: Any, type: Any) -> list[Any]:
    if isinstance(type, types.Omitted):
        return []
    if isinstance(type, types.Array):
        return [_POINTER, *[_WORD] * type.ndim]
    if isinstance(type, types.BaseTuple):
        return [leaf for part in type for leaf in _leaves(context, part)]
    if isinstance(type, types.Complex):
        return [context.get_value_type(type.underlying_float)] * 2
    return [context.get_value_type(type)]


def _assemble(context: Any, builder: Any, type: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(type, types.Omitted):
        return context.get_constant_null(type)
    if isinstance(type, types.Array):
        array = context.make_array(type)(context, builder)
        data, shape = builder.bitcast(next(leaves), array.data.type), [next(leaves) for _ in range(type.ndim)]
        strides = [_WORD(context.get_abi_sizeof(context.get_data_type(type.dtype)))]
        for size in reversed(shape):
            strides.insert(0, builder.mul(strides[0], size))
        context.populate_array(
            array, data=data, shape=shape, strides=strides[1:], itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()
    if isinstance(type, types.BaseTuple):
        return context.make_tuple(builder, type, [_assemble(context, builder, part, leaves) for part in type])
    if isinstance(type, types.Complex):
        number = context.make_complex(builder, type)
        number.real, number.imag = next(leaves), next(leaves)
        return number._getvalue()
    return next(leaves)


def _take_apart(builder: Any, type: Any, value: Any) -> list[Any]:
    if isinstance(type, types.BaseTuple):
        return [
            leaf
            for i, part in enumerate(type)
            for leaf in _take_apart(builder, part, builder.extract_value(value, i))
        ]
    return [builder.extract_value(value, i) for i in range(2)] if isinstance(type, types.Complex) else [value]


def _wrapper(built: Any, name: str, *, with_results: bool) -> ir.Module:
    context, signature = built.target_context, built.signature
    module = ir.Module()
    inputs = [leaf for type in signature.args for leaf in _leaves(context, type)]
    outputs = [*(_leaves(context, signature.return_type) if with_results else ()), _WORD]
    wrapper = ir.Function(
        module, ir.FunctionType(ir.VoidType(), inputs + [t.as_pointer() for t in outputs]), name
    )
    for place in wrapper.args[len(inputs) :]:
        place.add_attribute("noalias")
    builder, leaves = ir.IRBuilder(wrapper.append_basic_block()), iter(wrapper.args)
    arguments = [_assemble(context, builder, type, leaves) for type in signature.args]
    callee_type = context.call_conv.get_function_type(signature.return_type, signature.args)
    callee = cgutils.get_or_insert_function(module, callee_type, built.fndesc.mangled_name)
    status, value = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    record = builder.select(status.is_user_exc, builder.ptrtoint(status.excinfoptr, _WORD), _WORD(1))
    results = _take_apart(builder, signature.return_type, value) if with_results else []
    for result, place in zip(
        [*results, builder.select(status.is_error, record, _WORD(0))], leaves, strict=True
    ):
        builder.store(result, place)
    builder.ret_void()
    return module


def _rename_values(module: llvm.ModuleRef) -> None:
    """Give the values plain names, the same in every process, so that equal code gives equal text."""
    builder = llvm.create_pass_builder(host_machine(), llvm.create_pipeline_tuning_options())
    passes = llvm.create_new_module_pass_manager()
    passes.add_strip_symbols_pass()
    passes.add_instruction_namer_pass()
    passes.run(module, builder)


def _line(function: Any) -> str:
    return f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"


def short_message(op: str, function: Any, error: Exception) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    cause = (
        " ".join(lines[:2])
        if lines and lines[0].endswith(":")
        else lines[0]
        if lines
        else type(error).__name__
    )
    if call := re.search(r"No implementation of function .*?>>> (\w+\(.*?\))\n", text, re.DOTALL):
        cause = f"it cannot call {call[1].replace('stand_in', 'that function on ')}"
    if misfit := re.search(r"the C function .* cannot take .*", text):
        cause = misfit[0]
    cause = re.sub(r"Module\(<module '([\w.]+)'.*?>\)", r"\1", cause)
    places = re.findall(r'File "([^"]+)", line (\d+)', text)
    places = [place for place in places if not re.search(r"\b(numba|opweave)/", place[0])]
    where = ":".join(places[0]) if places else _line(function)
    return f"{op}: Numba cannot compile {function.__name__}: {cause[:300]}, at {where}"
