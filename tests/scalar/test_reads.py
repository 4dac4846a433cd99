"""What an op's code reads from outside is in its fingerprint or keeps it off the disk, and has one value."""

import enum
import os
import subprocess
import sys
from collections import namedtuple
from types import ModuleType

import numba
import numpy as np
import pytest
from oracles import run

import opweave as ow
from opweave.scalar.reads import fingerprint_of

EXTENSIONS = """
import ctypes, operator, numba, numpy as np
from numba import extending, types
from numba.experimental import jitclass
EDITED = {edited}

@jitclass([("x", numba.float64)])
class Box:
    def __init__(self, x):
        self.x = x
    def shifted(self):
        return self.x + {edited}

def stub(x):
    raise NotImplementedError
extending.overload(stub)(lambda x: lambda x: x + EDITED)
extending.overload(np.i0.__wrapped__, inline="always")(lambda x: lambda x: x + EDITED)
bessel = np.i0.__wrapped__
extending.overload_method(types.Float, "shifted", inline="always")(lambda x: lambda x: x + EDITED)
extending.overload_attribute(types.Float, "more")(lambda x: lambda x: x + EDITED)

@extending.overload(operator.matmul)
def _(a, b):
    if isinstance(a, types.Float):
        return lambda a, b: a + EDITED

@extending.intrinsic
def emitted(typing, x):
    return x(x), lambda context, builder, signature, args: builder.fadd(args[0], args[0].type(EDITED))

@extending.register_jitable
def jitable(x):
    return x + EDITED

native = numba.cfunc("float64(float64)")(lambda x: x + EDITED)
pointer = native.ctypes
lifted = numba.vectorize(lambda x: x + EDITED)
jitted = numba.njit(lambda x: x + EDITED)
"""
USES = """
import numpy as np, opweave as ow
from extensions import *
class Refused(Exception):
    pass
uses = {
    "jitclass": lambda x: Box(x).shifted(),
    "overload": lambda x: stub(x),
    "overload of NumPy's": lambda x: bessel(x),
    "method": lambda x: x.shifted(),
    "attribute": lambda x: x.more,
    "operator": lambda x: x @ x,
    "intrinsic": lambda x: emitted(x),
    "jitable": lambda x: jitable(x),
    "cfunc": lambda x: native(x),
    "ctypes": lambda x: pointer(x),
    "vectorize": lambda x: lifted(x),
}
found = {name: ow.evaluate(ow.elementwise(f)(np.ones(1))) for name, f in uses.items()}
found["passed"] = ow.evaluate(ow.elementwise(lambda x, *, f: f(x))(np.ones(1), f=jitted))
whole = ow.op(lambda x: x.spec)
@whole.cpu
def _(x, out):
    out[0] = Box(x[0]).shifted()
found["kernel"] = ow.evaluate(whole(np.ones(1)))
assert not (stale := [name for name, value in found.items() if value != 1 + EDITED]), stale

@ow.elementwise
def refuses(x):
    if x > 0:
        raise Refused("positive")
    return x
try:
    ow.evaluate(refuses(np.ones(1)))
except Refused:
    print("caught")

# Last, as it keeps every function off the disk.
extending.overload(operator.invert, inline="always")(
    lambda x: (lambda x: x + EDITED) if isinstance(x, types.Float) else None
)
assert ow.evaluate(ow.elementwise(lambda x: ~x)(np.ones(1))) == 1 + EDITED
"""


@pytest.mark.slow
def test_numbas_extensions_that_are_edited_between_processes(tmp_path):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    (tmp_path / "uses.py").write_text(USES)
    for edited in (2.0, 3.0):
        (tmp_path / "extensions.py").write_text(EXTENSIONS.format(edited=edited))
        output = subprocess.check_output([sys.executable, "uses.py"], cwd=tmp_path, env=environment)
        assert output.split() == [b"caught"]


def module_with(value):
    outer, outer.inner = ModuleType("outer"), ModuleType("inner")
    outer.inner.value = value
    return outer


def by_another_name(module):
    def reader(x):
        alias = module
        return x + alias.inner.value

    return reader


CONTAINERS = {
    "number": (float, lambda held: lambda x: x + held),
    "list": (lambda v: [0.0, v], lambda held: lambda x: x + held[1]),
    "array": (lambda v: np.full(3, v), lambda held: lambda x: x + held[1]),
    "strided array": (lambda v: np.full(6, v, int)[::2], lambda held: lambda x: x + held[1]),
    "large array": (lambda v: np.full(300_000, v), lambda held: lambda x: x + held[int(x)]),
    "record": (lambda v: np.array([(v,)], [("a", "f8")]), lambda held: lambda x: x + held[0]["a"]),
    "named tuple": (namedtuple("Pair", "a b", defaults=[0.0]), lambda held: lambda x: x + held.a),
    "enum": (lambda v: enum.Enum("Mode", {"A": v}), lambda held: lambda x: x + held.A.value),
    "member": (lambda v: enum.Enum("Mode", {"A": v}).A, lambda held: lambda x: x + held.value),
    "module": (module_with, lambda held: lambda x: x + held.inner.value),
    "module by another name": (module_with, by_another_name),
    "default": (lambda v: lambda x, by=v: x + by, lambda held: lambda x: held(x)),
    "jitted": (lambda v: numba.njit(lambda x: x + v), lambda held: lambda x: held(x)),
}


@pytest.mark.parametrize(("hold", "reader"), CONTAINERS.values(), ids=CONTAINERS)
def test_equal_code_that_reads_other_values(hold, reader):
    for value in (2.0, 3.0):
        function = reader(hold(value))
        assert run(ow.elementwise(function), np.ones(1)) == 1 + value
        assert fingerprint_of(function) == fingerprint_of(reader(hold(value)))


def test_an_object_is_not_known_by_what_it_prints():
    class Setting:
        def __repr__(self):
            return "Setting()"

    setting = Setting()
    first, second = (fingerprint_of(lambda x: x + setting) for _ in range(2))
    assert not first.portable
    assert first.digest != second.digest


def test_the_built_in_ops_can_all_be_cached():
    ops = [op for plugin in (ow.math, ow.array, ow.nn) for op in ow.published_ops(plugin).values()]
    code = [op.function for op in ops if op.kind in ("elementwise", "reduction")]
    code += [op.kernels["cpu"] for op in ops if op.kind == "general"]
    assert len(code) > 50
    assert not [function for function in code if not fingerprint_of(function).portable]


def test_one_function_sees_one_value_at_every_shape():
    space = {"GAIN": 2.0, "TABLE": np.ones(2), "LARGE": np.ones(300_000, int), "TERMS": [1.0]}
    space["module"], cell = module_with(1.0), 1.0
    exec("def helper(x): return x * GAIN + TABLE[1] + LARGE[7] + TERMS[0] + module.inner.value", space)
    helper = space["helper"]
    each, late = ow.elementwise(lambda x: helper(x) + cell), ow.elementwise(lambda x: cell + helper(x))
    whole = ow.op(lambda x: x.spec)

    @whole.cpu
    def _(x, out):
        out.fill(helper(x.flat[0]) + cell)

    x = ow.input("x", None)
    chosen = ow.composite(lambda x: late(x) if x.ndim > 1 else each(x))
    outputs = [chosen(x), whole(x)]
    function = ow.compile([x], outputs)
    np.testing.assert_array_equal(function(np.ones(1, "f")), 7)

    space["GAIN"] = space["TABLE"][1] = space["LARGE"][7] = space["TERMS"][0] = cell = 10.0
    space["module"].inner.value = 10.0
    for shape in (1, 5, (2, 3)):
        np.testing.assert_array_equal(function(np.ones(shape, "f")), 7)
    np.testing.assert_array_equal(ow.compile([x], outputs)(np.ones(5, "f")), 60)


def test_a_global_that_a_body_reads():
    ow.scalar_body(np.spacing, dtypes=("float32",))(lambda x: x + shift)
    try:
        for shift in (2.0, 3.0):
            assert run(ow.elementwise(lambda x: np.spacing(x)), np.ones(1, "f")) == 1 + shift
    finally:
        del ow.kinds.scalar_math.BODIES[np.spacing]


def test_one_function_sees_one_value_on_cuda():
    pytest.importorskip("numba_cuda")
    gain, x = 2.0, ow.input("x", (None,))
    y = ow.elementwise(lambda x: gain * x)(x)
    function = ow.compile([x], y, device="cuda")
    assert function([1.0]).tolist() == [2]
    gain = 3.0
    assert function([1.0, 1.0]).tolist() == [2, 2]
    assert ow.compile([x], y, device="cuda")([1.0]).tolist() == [3]
