"""What Numba compiles for `ow.vectors`: LLVM's vector instructions.

Complex numbers lie in a vector as they do in memory, with each real part before its imaginary one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.models import PointerModel
from numba.extending import lower_builtin, models, register_model, type_callable

from opweave import vectors
from opweave.scalar.optimiser import host_processor

_INT, _WORD = ir.IntType(32), ir.IntType(64)
_FUSES = ("contract",)
_ARITHMETIC = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul"}
_IN_PLACE = {operator.iadd: operator.add, operator.isub: operator.sub, operator.imul: operator.mul}


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"vector of {dtype}")
        self.element, self.real = dtype, getattr(dtype, "underlying_float", dtype)
        self.lanes = 8 * vectors.BYTES // dtype.bitwidth
        self.floats = 8 * vectors.BYTES // self.real.bitwidth
        self.parts = self.floats // self.lanes
        self.llvm = ir.VectorType(
            ir.FloatType() if self.real.bitwidth == 32 else ir.DoubleType(), self.floats
        )

    def positions(self, lanes: Sequence[int]) -> list[int]:
        """Return where the floats of these lanes lie."""
        return [lane * self.parts + part for lane in lanes for part in range(self.parts)]


class Pointer(types.CPointer):
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name, self.vector = f"pointer to {dtype}", Vector(dtype)


register_model(Pointer)(PointerModel)
register_model(Vector)(lambda manager, type: models.PrimitiveModel(manager, type, type.llvm))


def _shuffled(builder: Any, a: Any, b: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(order)), list(order)))


def _spread(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(ir.Undefined), number, _INT(0))
    return _shuffled(builder, first, first, [0] * count)


def _accessed(builder: Any, type: Vector, place: Any, count: Any, order: range, stored: Any = None) -> Any:
    """Load, or store, the lanes whose number in `order` is below `count`."""
    place = builder.bitcast(place, type.llvm.as_pointer())
    name = f"llvm.masked.{'store' if stored else 'load'}.v{type.floats}f{type.real.bitwidth}.p0"

    def masked() -> Any:
        least = builder.select(builder.icmp_signed("<", count, _WORD(type.lanes)), count, _WORD(type.lanes))
        numbers = ir.VectorType(_INT, type.floats)([lane for lane in order for _ in range(type.parts)])
        mask = builder.icmp_signed("<", numbers, _spread(builder, builder.trunc(least, _INT), type.floats))
        args = [stored, place, _INT(1), mask] if stored else [place, _INT(1), mask, type.llvm(None)]
        signature = ir.FunctionType(ir.VoidType() if stored else type.llvm, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)

    if "+avx512f" in host_processor()[1]:  # elsewhere a mask costs more than a branch
        return masked()
    with builder.if_else(builder.icmp_signed(">=", count, _WORD(type.lanes)), likely=True) as (whole, ragged):
        with whole:
            plain = builder.store(stored, place, align=1) if stored else builder.load(place, align=1)
            found = [(plain, builder.block)]
        with ragged:
            found.append((masked(), builder.block))
    if stored:
        return None
    either = builder.phi(type.llvm)
    for value, block in found:
        either.add_incoming(value, block)
    return either


def _is_inexact_array(type: Any) -> bool:
    return isinstance(type, types.Array) and isinstance(type.dtype, types.Float | types.Complex)


def pointer(_typing: Any, array: Any, like: Any) -> Any:
    if not (
        (isinstance(array, Pointer) or getattr(array, "layout", None) == "C") and _is_inexact_array(like)
    ):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = (
            args[0]
            if isinstance(array, Pointer)
            else context.make_array(array)(context, builder, args[0]).data
        )
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return Pointer(like.dtype)(array, like), emit


def lanes(_typing: Any, place: Any) -> Any:
    if not isinstance(place, Pointer):
        return None
    return types.int64(place), lambda *_: _WORD(place.vector.lanes)


def load(_typing: Any, place: Any, _count: Any) -> Any:
    if not isinstance(place, Pointer):
        return None
    type = place.vector

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _accessed(builder, type, args[0], args[1], range(type.lanes))

    return type(place, types.int64), emit


def load_backwards(_typing: Any, place: Any, _count: Any) -> Any:
    if not isinstance(place, Pointer):
        return None
    type, order = place.vector, range(place.vector.lanes)[::-1]

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        found = _accessed(builder, type, builder.gep(args[0], [_WORD(1 - type.lanes)]), args[1], order)
        return _shuffled(builder, found, found, type.positions(order))

    return type(place, types.int64), emit


def load_transposed(_typing: Any, place: Any, _stride: Any, _rows: Any, _columns: Any) -> Any:
    if not isinstance(place, Pointer):
        return None
    type, count = place.vector, place.vector.lanes

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, stride, rows, columns = args
        # The last row is read again, since a load whose mask is empty can take a hundred cycles.
        last = builder.sub(rows, _WORD(1))
        picked = (
            builder.select(builder.icmp_signed("<", last, _WORD(n)), last, _WORD(n)) for n in range(count)
        )
        places = [builder.gep(start, [builder.mul(stride, row)]) for row in picked]
        square = [_accessed(builder, type, row, columns, range(count)) for row in places]
        # Each round interleaves the upper rows with the lower, which rotates the bits of an index.
        mixed = type.positions([lane + side for lane in range(count) for side in (0, count)])
        halves = mixed[: type.floats], mixed[type.floats :]
        for _ in range(count.bit_length() - 1):
            pairs = zip(square[: count // 2], square[count // 2 :], strict=True)
            square = [_shuffled(builder, a, b, half) for a, b in pairs for half in halves]
        return context.make_tuple(builder, signature.return_type, square)

    return types.UniTuple(type, count)(place, types.int64, types.int64, types.int64), emit


def store(_typing: Any, place: Any, vector: Any, _count: Any) -> Any:
    if not isinstance(place, Pointer) or vector != place.vector:
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        _accessed(builder, vector, args[0], args[2], range(vector.lanes), args[1])
        return context.get_dummy_value()

    return types.none(place, vector, types.int64), emit


def prefetch(_typing: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        given = [
            builder.bitcast(args[0], cgutils.voidptr_t),
            _INT(0),
            _INT(3),
            _INT(1),
        ]  # to read, kept, data
        signature = ir.FunctionType(ir.VoidType(), [arg.type for arg in given])
        builder.call(cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0"), given)
        return context.get_dummy_value()

    return (types.none(place), emit) if isinstance(place, Pointer) else None


def _from_parts(vector: Any, real: int, imaginary: int) -> Any:
    """Define a function whose results' parts are the real (1) or imaginary (2) ones, with a sign."""
    if not isinstance(vector, Vector) or vector.parts != 2:
        return None
    picks = [abs(pick) - 1 + vector.floats * (pick < 0) for pick in (real, imaginary)]
    order = [2 * lane + pick for lane in range(vector.lanes) for pick in picks]

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _shuffled(builder, args[0], builder.fneg(args[0]), order)

    return vector(vector), emit


def conjugate(_typing: Any, vector: Any) -> Any:
    return _from_parts(vector, 1, -2)


def times_i(_typing: Any, vector: Any) -> Any:
    return _from_parts(vector, -2, 1)


def _parts(context: Any, builder: Any, type: Vector, given: Any, value: Any) -> list[Any]:
    """Return vectors with each real part in all floats of its lane, and likewise any imaginary part."""
    if given == type:
        picks = ([n - n % type.parts + part for n in range(type.floats)] for part in range(type.parts))
        return [_shuffled(builder, value, value, order) for order in picks]
    if isinstance(given, types.Complex):
        number = context.cast(builder, value, given, type.element)
        return [_spread(builder, builder.extract_value(number, part), type.floats) for part in (0, 1)]
    return [_spread(builder, context.cast(builder, value, given, type.real), type.floats)]


def _alternating(builder: Any, type: Vector, even: Any, odd: Any) -> Any:
    return _shuffled(builder, even, odd, [n + n % 2 * type.floats for n in range(type.floats)])


def _product(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    type = signature.return_type
    own = 0 if signature.args[0] == type else 1
    vector, factors = args[own], _parts(context, builder, type, signature.args[1 - own], args[1 - own])
    straight = builder.fmul(vector, factors[0], flags=_FUSES)
    if len(factors) == 1:
        return straight
    swapped = _shuffled(builder, vector, vector, [n ^ 1 for n in range(type.floats)])
    crossed = builder.fmul(swapped, factors[1])
    less, more = (sum(straight, crossed, flags=_FUSES) for sum in (builder.fsub, builder.fadd))
    return _alternating(builder, type, less, more)


def _summing(instruction: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        type, terms = signature.return_type, []
        for given, value in zip(signature.args, args, strict=True):
            if given == type:
                terms.append(value)
                continue
            number = context.cast(builder, value, given, type.element)
            parts = _parts(context, builder, type, type.element, number)
            terms.append(parts[0] if type.parts == 1 else _alternating(builder, type, *parts))
        return getattr(builder, instruction)(*terms, flags=_FUSES)

    return emit


def _declare(operation: Any, plain: Any) -> None:
    def result(a: Any, b: Any) -> Any:
        if isinstance(a, Pointer):
            return a if plain is operator.add and isinstance(b, types.Integer) else None
        vector, other = (a, b) if isinstance(a, Vector) else (b, a)
        if not isinstance(vector, Vector) or (isinstance(other, types.Complex) and vector.parts == 1):
            return None
        return vector if other == vector or isinstance(other, types.Number) else None

    type_callable(operation)(lambda _context: result)
    emit = _product if plain is operator.mul else _summing(_ARITHMETIC[plain])
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *operands)(emit)


@lower_builtin(operator.add, Pointer, types.Integer)
@lower_builtin(operator.iadd, Pointer, types.Integer)
def _advanced(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.int64)])


for _operation in (*_ARITHMETIC, *_IN_PLACE):
    _declare(_operation, _IN_PLACE.get(_operation, _operation))

DEFINITIONS: dict[Any, Any] = {
    vectors.pointer: pointer,
    vectors.lanes: lanes,
    vectors.load: load,
    vectors.load_backwards: load_backwards,
    vectors.load_transposed: load_transposed,
    vectors.store: store,
    vectors.prefetch: prefetch,
    vectors.conjugate: conjugate,
    vectors.times_i: times_i,
}
