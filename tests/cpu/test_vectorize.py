"""These tests say which scalar functions become vector code, and why the others run lane by lane."""

import contextlib
import itertools
import math
import re
from typing import NamedTuple

import numpy as np
import pytest
from oracles import run

import opweave as ow
from opweave.dtypes import DTYPES, computed_as
from opweave.scalar.functions import Bound, ScalarFunctions
from opweave_cpu.codegen import scalar_ir, scalar_reader, vectorize
from opweave_cpu.codegen.scalar_ir import Cause, Reason


class Exempt(NamedTuple):
    ops: str
    dtypes: str
    cause: Cause
    callee: str | None = None  # checked where given; what Numba's complex functions call is its own affair


REAL, COMPLEX = "float32 float64", "complex64 complex128"
SIGNED, UNSIGNED = "int8 int16 int32 int64", "uint8 uint16 uint32 uint64"

# Every published op that is not pure vector code.
LANE_BY_LANE = [
    # Only lanes with a huge argument make the call, for libm's exact range reduction.
    Exempt("sin", REAL, Cause.LIBRARY_CALL, "sin"),
    Exempt("cos", REAL, Cause.LIBRARY_CALL, "cos"),
    Exempt("tan", REAL, Cause.LIBRARY_CALL, "tan"),
    # So do lanes with a huge quotient, whose exact remainder takes a loop.
    Exempt("floor_divide fmod remainder", REAL, Cause.LIBRARY_CALL, "fmod"),
    # No vector body has been written for it.
    Exempt("nextafter", REAL, Cause.LIBRARY_CALL, "nextafter"),
    # Integer powers square in a loop over the exponent's bits, and a negative exponent is an error.
    Exempt("pow", UNSIGNED, Cause.LOOP),
    Exempt("pow", SIGNED, Cause.RAISE),
    # Euclid's algorithm takes as many steps as its numbers need.
    Exempt("gcd", f"{SIGNED} {UNSIGNED}", Cause.LOOP),
    # So do series, continued fractions and quadratures. Numba's whole power of a float64 can also raise.
    Exempt("betainc gammainc gammaincc polygamma_difference", REAL, Cause.LOOP),
    Exempt("exprel_derivative tail_ratio i0_derivative j0_derivative", REAL, Cause.LOOP),
    Exempt("beta_moment gamma_moment ie_derivative ke_derivative", "float32", Cause.LOOP),
    Exempt("beta_moment gamma_moment ie_derivative ke_derivative", "float64", Cause.RAISE),
    # These are SciPy's functions, for all arguments or for the hard ones.
    Exempt("betaincinv gammaincinv gammainccinv binom poch", REAL, Cause.LIBRARY_CALL),
    # They are built on pow, sin and cos.
    Exempt("any_polygamma hurwitz_zeta riemann_zeta j0 j1 j1_slope y0 y1", REAL, Cause.LIBRARY_CALL),
    # These samplers try until a draw is accepted, and the first try of a gamma takes a cosine.
    Exempt("random_binomial random_gamma_retry random_poisson", "float64", Cause.LOOP),
    Exempt("random_gamma_attempt", "float64", Cause.LIBRARY_CALL),
    # Raising is these ops' whole purpose.
    Exempt("require", "bool", Cause.RAISE),
    Exempt("within_limits", "int64", Cause.RAISE),
    Exempt("random_checked_bound random_guard", f"bool {SIGNED} {UNSIGNED} {REAL} {COMPLEX}", Cause.RAISE),
    # Complex functions are built on libm's real ones.
    Exempt("abs sign", COMPLEX, Cause.LIBRARY_CALL, "hypot"),
    Exempt("cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh", COMPLEX, Cause.LIBRARY_CALL),
    # They are built on Numba's complex functions, whose divisions may raise ZeroDivisionError.
    Exempt("acos acosh asin asinh atan atanh rsqrt sigmoid sigmoid_slope sqrt", COMPLEX, Cause.RAISE),
    # Numba's complex power passes its operands to a C helper through the stack.
    Exempt("pow", COMPLEX, Cause.MEMORY),
]
EXEMPT = {(op, dtype): row for row in LANE_BY_LANE for op in row.ops.split() for dtype in row.dtypes.split()}

OPS = {
    name: op
    for plugin in ow.registry.entries(ow.registry.PLUGINS)
    for name, op in ow.published_ops(getattr(ow, plugin)).items()
    if op.kind in ("elementwise", "reduction")
}
# These are parts of other ops. They compare their operands, though their type rules admit complex ones.
REAL_ONLY = {"above", "argmax_of", "finite_peak", "saturated", "sort_key"}


def operand_dtypes(op):
    """Return every tuple of dtypes in which the op's function can get its operands."""
    if op.name == "astype":
        found = {(dtype,) for dtype in DTYPES}
    else:
        found, defaults = set(), op.parameters.defaults if op.kind == "elementwise" else {}
        for given in itertools.product(DTYPES, repeat=len(op.parameters.tensors)):
            with contextlib.suppress(TypeError):
                found.add(tuple(map(np.dtype, op.types(*given, **defaults)[:-1])))
    if op.name in REAL_ONLY:
        found = {dtypes for dtypes in found if all(dtype.kind != "c" for dtype in dtypes)}
    return {tuple(map(computed_as, dtypes)) for dtypes in found}


def all_cases():
    """Return the ops' operand dtypes, by the op's name and the name of the operands' common dtype."""
    cases = {}
    for name, op in OPS.items():
        for dtypes in operand_dtypes(op):
            cases.setdefault((name, np.result_type(*dtypes).name), []).append(dtypes)
    return cases


CASES = all_cases()


def compiled_functions(op, operands):
    """Yield an elementwise op's function, or a reduction's enter, combine and finish."""
    ow.registry.load_extensions()  # they declare the vector bodies
    functions = ScalarFunctions()
    if op.kind == "elementwise":
        dtype = np.result_type(*operands)
        passed_as = {float: dtype, int: np.dtype(np.int16)}
        attributes = [
            passed_as.get(type(op.parameters.defaults.get(name)), Bound(dtype.name))
            for name in op.parameters.attributes
        ]
        yield functions.get(op.name, op.function, dtype, (*operands, *attributes))
        return
    dtype = state = operands[0]
    if op.enter_function:
        yield (enter := functions.get(op.name, op.enter_function, dtype, operands))
        state = enter.result
    yield functions.get(op.name, op.function, dtype, (state, state))
    if op.finish_function:
        yield functions.get(op.name, op.finish_function, dtype, (state,))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(
            op, dtype, marks=[pytest.mark.slow] * (dtype != "float32" or OPS[op].plugin == "special")
        )
        for op, dtype in sorted(CASES)
    ],
)
def test_a_published_op_vectorizes_unless_the_table_says_why_not(name, dtype):
    row = EXEMPT.get((name, dtype))
    for operands in CASES[name, dtype]:
        bodies = [scalar_reader.read(f.source, f.name) for f in compiled_functions(OPS[name], operands)]
        reasons = set().union(*map(vectorize.lane_by_lane_reasons, bodies))
        assert {reason.cause for reason in reasons} == ({row.cause} if row else set()), (operands, reasons)
        if row and row.callee:
            assert {re.sub(r"^(llvm\.|numba_)|(\.f\d+|f)$", "", r.detail) for r in reasons} == {row.callee}


def test_the_cases_cover_every_op_and_the_whole_table():
    assert {name for name, _ in CASES} == OPS.keys() >= {"exp", "sum", "relu"}
    assert EXEMPT.keys() <= CASES.keys()


def test_ops_that_ran_lane_by_lane_are_listed_with_their_reasons():
    table = np.arange(100.0) ** 2

    @ow.elementwise
    def listed_loop(x):
        while x > 1:
            x = math.sqrt(x) - 0.5
        return x

    @ow.elementwise
    def listed_raise(x):
        if x < 0:
            raise ValueError("negative")
        return x

    @ow.elementwise
    def listed_table(x):
        return table[3 if x > 2 else int(x) & 63]

    @ow.elementwise
    def listed_call(x):
        return np.fmod(x, 1.5)

    @ow.elementwise
    def listed_nowhere(x):
        return math.exp(x) if x < 2 else x

    for op in (listed_loop, listed_raise, listed_table, listed_call, listed_nowhere):
        x = np.arange(5.0)
        np.testing.assert_allclose(run(op, x), [op.function(value) for value in x], rtol=1e-14)
    assert {op: found for op, found in vectorize.lane_by_lane_ops().items() if op.startswith("listed_")} == {
        "listed_loop": {Reason(Cause.LOOP)},
        "listed_raise": {Reason(Cause.RAISE)},
        "listed_table": {Reason(Cause.MEMORY, "getelementptr")},
        "listed_call": {Reason(Cause.LIBRARY_CALL, "fmod")},
    }


def read(body):
    """Read a function of `%x` and `%n` whose `body` computes `%y`."""
    source = f"""
        @table = global float 1.0
        declare float @ptr(float)
        declare float @draw()
        declare float @modff(float, ptr)
        declare void @effect(float)
        define float @helper(float %x) {{ ret float %x }}
        define void @f(float %x, i64 %n, ptr %out, ptr %fault) {{
        entry:
          {body}
          store float %y, ptr %out
          store i64 0, ptr %fault
          ret void
        }}"""
    return scalar_reader.read(source, "f")


@pytest.mark.parametrize(
    ("body", "cause", "detail"),
    [
        ("%y = load float, ptr @table", Cause.MEMORY, "load"),
        ("%y = call float @modff(float %x, ptr @table)", Cause.MEMORY, "modff"),
        ("%y = sitofp i64 ptrtoint (ptr @table to i64) to float", Cause.MEMORY, "an address"),
        ("%y = call float @helper(float %x)", Cause.OPAQUE_CALL, "helper"),
        ("%y = call float @draw()", Cause.OPAQUE_CALL, "draw"),
        ("call void @effect(float %x) \n %y = fneg float %x", Cause.OPAQUE_CALL, "effect"),
        ("%y = call float inttoptr (i64 64 to ptr)(float %x)", Cause.OPAQUE_CALL, "an address"),
        ("%w = sext i64 %n to i128 \n %y = sitofp i128 %w to float", Cause.UNSUPPORTED_TYPE, "i128"),
        ("%h = fptrunc float %x to half \n %y = fpext half %h to float", Cause.UNSUPPORTED_TYPE, "half"),
        (
            "%y = extractelement <2 x float> zeroinitializer, i64 %n",
            Cause.UNSUPPORTED_INSTRUCTION,
            "extractelement",
        ),
        ("store i64 %n, ptr %fault \n %y = load float, ptr @table", Cause.RAISE, ""),
        ("br label %top \n top: %y = load float, ptr @table \n br label %top \n end:", Cause.LOOP, ""),
    ],
)
def test_the_reader_names_what_it_cannot_vectorize(body, cause, detail):
    assert read(body) == Reason(cause, detail)


def test_names_and_flags_do_not_mislead_the_reader():
    function = read("""
        %i128 = fcmp nnan ninf ult float %x, 0x7FF4000000000000  ; a signalling NaN, not a <ptr>
        %load.ptr = notail call nsz noundef float @ptr(float noundef %x)
        %y = select fast i1 %i128, float poison, float %load.ptr""")
    compare, call, select, output = function.instructions
    assert (compare.opcode, compare.right.literal) == ("fcmp ult", "0x7FF4000000000000")
    assert (call.callee, call.guard) == ("ptr", scalar_ir.Guard(compare.result, False))
    assert isinstance(select.if_true, scalar_ir.Undefined)
    assert output == scalar_ir.Output(0, select.result)


def test_a_function_that_was_read_before_is_not_parsed_again(monkeypatch):
    first = read("%y = fneg float %x")
    monkeypatch.delattr(scalar_reader.llvm, "parse_assembly")
    assert repr(read("%y = fneg float %x")) == repr(first)


def chosen(n, m):
    if n == 1 or n == 7:
        return m * 3
    if n == -2:
        return m // 5
    return m % 7 if n == 4 else m - n


def bit_length(n, m):
    count, rest = 0, np.uint64(n * m)
    while rest:
        count, rest = count + 1, rest >> np.uint64(1)
    return count


@pytest.mark.parametrize("function", [chosen, bit_length])
def test_integer_idioms_vectorize_and_give_pythons_results(function):
    """LLVM makes a switch of the one and a count of leading zeros of the other."""
    n, m = np.mgrid[-3:9, -20:21].reshape(2, -1)
    if function is bit_length:
        n, m = abs(n), abs(m)
    found = run(ow.elementwise(function, types=ow.promoted), n, m)
    np.testing.assert_array_equal(found, list(map(function, n.tolist(), m.tolist())))
    assert function.__name__ not in vectorize.lane_by_lane_ops()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quotients_whose_last_bit_is_a_half_round_as_in_numpy(rng, dtype):
    y = rng.uniform(-9, 9, 5000).astype(dtype)
    x = (y * 2 ** (np.finfo(dtype).nmant + rng.uniform(-3, 1, y.size))).astype(dtype)
    np.testing.assert_array_equal(run(ow.floor_divide, x, y), x // y)


@pytest.mark.parametrize("dtype", SIGNED.split())
def test_integer_signs_and_quotients_are_exact(dtype):
    """LLVM makes a three-way comparison of the one and a switch of the other."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(edges, edges))
    np.testing.assert_array_equal(run(ow.sign, x), np.sign(x))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(ow.floor_divide, x, y), x // y)
