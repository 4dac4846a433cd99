"""What Numba compiles for `ow.fma` and its kin: single instructions, which cost it next to no time.

Each is the definition that a dialect's `intrinsic` takes.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils

from opweave.kinds import scalar_math
from opweave.scalar import vectors


def _multiply_add(builder: Any, *args: Any) -> Any:
    type = args[0].type
    signature = cgutils.ir.FunctionType(type, [type] * 3)
    name = f"llvm.fmuladd.{type.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    common = typing.unify_types(a, b, c)
    if not isinstance(common, types.Float):
        return None
    return common(common, common, common), lambda _context, builder, _, args: _multiply_add(builder, *args)


def polynomial(_typing: Any, x: Any, coefficients: Any) -> Any:
    if not isinstance(x, types.Float) or not isinstance(coefficients, types.BaseTuple):
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        found = enumerate(coefficients)
        total, *rest = (context.cast(builder, builder.extract_value(args[1], i), t, x) for i, t in found)
        for coefficient in rest:
            total = _multiply_add(builder, total, args[0], coefficient)
        return total

    return x(x, coefficients), emit


def to_bits(_typing: Any, x: Any) -> Any:
    if not isinstance(x, types.Float):
        return None
    bits = types.Integer.from_bitwidth(x.bitwidth)
    return bits(x), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(bits))


def from_bits(_typing: Any, bits: Any, like: Any) -> Any:
    if not isinstance(bits, types.Integer) or not isinstance(like, types.Float):
        return None
    narrow = types.Integer.from_bitwidth(like.bitwidth)
    return like(narrow, like), lambda _context, builder, _, args: builder.bitcast(args[0], args[1].type)


INTRINSICS: dict[Any, Any] = {
    scalar_math.fma: fma,
    scalar_math.polynomial: polynomial,
    scalar_math.to_bits: to_bits,
    scalar_math.from_bits: from_bits,
    **vectors.DEFINITIONS,
}
