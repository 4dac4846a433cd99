"""What Numba compiles for a call of `ow.c_function` or `ow.c_array`: a use of an external symbol."""

from __future__ import annotations

import functools
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from opweave.kinds.foreign import CData, CType, Prototype

_POINTER = ir.IntType(8).as_pointer()


@functools.cache
def intrinsic_for(name: str, linked: tuple[Prototype, ...] | CData) -> Any:
    return intrinsic(_data(linked) if isinstance(linked, CData) else _call(name, linked))


def _data(data: CData) -> Any:
    vector = types.Array(numba.from_dtype(data.dtype), 1, "C")

    def emit(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        module, array = builder.module, context.make_array(vector)(context, builder)
        start = module.globals.get(data.symbol) or ir.GlobalVariable(module, ir.IntType(8), data.symbol)
        size, step = (context.get_constant(types.intp, n) for n in (data.size, data.dtype.itemsize))
        first = builder.bitcast(start, array.data.type)
        context.populate_array(array, data=first, shape=[size], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return lambda _typing: (vector(), emit)


def _call(name: str, overloads: tuple[Prototype, ...]) -> Any:
    def c_call(_typing: Any, *given: Any) -> Any:
        given = tuple(map(types.unliteral, given))
        fitting = [prototype for prototype in overloads if _fits(prototype, given)]
        if not fitting:
            listed = ", ".join(
                getattr(type, "dtype", type).name + " *" * hasattr(type, "ndim") for type in given
            )
            raise TypingError(f"the C function {name} is {overloads[0]}, and cannot take ({listed})")
        # Only a float of a parameter's own precision tells `sinf` from `sin`.
        chosen = max(
            fitting, key=lambda p: sum(_number(c) == t for c, t in zip(p.parameters, given, strict=False))
        )
        returned = chosen.result if len(given) == len(chosen.parameters) else chosen.parameters[-1]
        return _number(returned)(types.StarArgTuple.from_types(given)), functools.partial(_emit, chosen)

    return c_call


def _number(type: CType) -> Any:
    return (
        types.none
        if type.dtype is None
        else types.int8
        if type.dtype == "S1"
        else numba.from_dtype(type.dtype)
    )


def _fits(prototype: Prototype, given: tuple[Any, ...]) -> bool:
    parameters = prototype.parameters
    if parameters[len(given) :] and prototype.result.dtype is None and parameters[-1].pointer:
        parameters = parameters[:-1] if _number(parameters[-1]) != types.none else parameters
    return len(parameters) == len(given) and all(map(_takes, parameters, given))


def _takes(parameter: CType, given: Any) -> bool:
    wanted = _number(parameter)
    if isinstance(given, types.Number | types.Boolean):
        ranks = (types.Integer | types.Boolean, types.Float, types.Complex)
        return any(isinstance(given, a) and isinstance(wanted, ranks[n:]) for n, a in enumerate(ranks))
    if isinstance(given, types.Array | types.CPointer):
        return parameter.pointer and (parameter.dtype is None or given.dtype == wanted)
    if isinstance(given, types.Omitted):  # an attribute that is compiled in
        given = numba.typeof(given.value)
    return parameter.pointer and (
        given == types.none or (given == types.unicode_type and wanted in (types.none, types.int8))
    )


def _emit(prototype: Prototype, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    given = zip(prototype.parameters, signature.args[0], cgutils.unpack_tuple(builder, args[0]), strict=False)
    values = [_passed(context, builder, *argument) for argument in given]
    written = None
    if len(values) < len(prototype.parameters):
        written = cgutils.alloca_once_value(builder, context.get_constant_null(signature.return_type))
        values.append(builder.bitcast(written, _POINTER))
    is_void = prototype.result.dtype is None
    result = ir.VoidType() if is_void else context.get_value_type(signature.return_type)
    type = ir.FunctionType(result, [value.type for value in values])
    callee = cgutils.get_or_insert_function(builder.module, type, prototype.symbol)
    for parameter, argument in zip(prototype.parameters, callee.args, strict=True):
        if not parameter.pointer and parameter.dtype is not None and parameter.dtype.itemsize < 4:
            argument.add_attribute("signext" if parameter.dtype.kind == "i" else "zeroext")  # as C does
    returned = builder.call(callee, values)
    return (
        builder.load(written) if written is not None else context.get_dummy_value() if is_void else returned
    )


def _passed(context: Any, builder: Any, parameter: CType, type: Any, value: Any) -> Any:
    if isinstance(type, types.Number | types.Boolean):
        value = context.cast(builder, value, type, _number(parameter))
        if not parameter.pointer:
            return value
        address = cgutils.alloca_once_value(builder, value)
    elif isinstance(type, types.Array):
        address = context.make_array(type)(context, builder, value).data
    elif isinstance(type, types.CPointer):
        address = value
    elif type == types.unicode_type:
        address = cgutils.create_struct_proxy(type)(context, builder, value).data
    elif isinstance(getattr(type, "value", None), str):
        address = context.insert_const_string(builder.module, type.value)
    else:
        address = _POINTER(None)
    return builder.bitcast(address, _POINTER)
