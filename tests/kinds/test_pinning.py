"""A compiled function sees one value of what its ops' Python functions read, whatever shapes it meets."""

import sys
import types

import numpy as np
import pytest

import opweave as ow

GAIN, CALLS, CACHE = 2.0, 0, {}
LIST, DICT, ARRAY, OBJECT = [2.0], {"k": [2.0]}, np.array([2.0]), types.SimpleNamespace(k=2.0)
MODULE = types.ModuleType("settings")
MODULE.k = 2.0
HERE = sys.modules[__name__]


class Config:
    k = 2.0


def gain(depth=1):
    return gain(depth - 1) if depth else GAIN


@ow.index_map
def shifted(x):
    return x.shape, lambda i: x[i - 1].padded(GAIN)


@ow.contraction
def repeated(x, y):
    return x.shape, (int(GAIN),), lambda i, t: x[i] * y[i]


@ow.composite
def scaled(x):
    return x * GAIN * (int(x.shape[0]) > 0)


@ow.op
def filled(x):
    return ow.Spec((int(GAIN),), x.dtype)


@filled.cpu
def _(x, out):
    out[:] = x[0]


@ow.composite
def steep(x):
    return x + 0


@steep.gradient
def _(dy, y, x):
    return dy * GAIN * (int(x.shape[0]) > 0)


@pytest.mark.parametrize(
    "build",
    [
        shifted,
        scaled,
        lambda x: repeated(x, x),
        lambda x: ow.sum(filled(x), keepdims=True),
        lambda x: ow.gradients(ow.sum(steep(x)), x),
    ],
    ids=["index map", "composite", "contraction", "shape rule", "gradient rule"],
)
def test_each_kind_of_function_keeps_its_global(build, monkeypatch):
    x = ow.input("x", None)
    function = ow.compile([x], build(x))
    assert function([1.0])[0] == 2
    monkeypatch.setattr(HERE, "GAIN", 9.0)
    assert function([1.0, 1.0])[0] == 2
    assert ow.compile([x], build(x))([1.0, 1.0])[0] == 9


def waiting(read):
    x = ow.input("x", None)
    return ow.compile([x], ow.composite(lambda x: x * read())(x))


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (gain, lambda patch: patch.setattr(HERE, "GAIN", 9.0)),
        (lambda: LIST[0], lambda _: LIST.__setitem__(0, 9.0)),
        (lambda: DICT["k"][0], lambda patch: patch.setitem(DICT, "k", [9.0])),
        (lambda: float(ARRAY[0]), lambda _: ARRAY.fill(9)),
        (lambda: OBJECT.k, lambda patch: patch.setattr(OBJECT, "k", 9.0)),
        (lambda: MODULE.k, lambda patch: patch.setattr(MODULE, "k", 9.0)),
        (lambda: Config.k, lambda patch: patch.setattr(Config, "k", 9.0)),
    ],
    ids=["helper", "list", "dict", "array", "object", "module", "class"],
)
def test_a_value_is_kept_wherever_it_lies(read, change, monkeypatch):
    function = waiting(read)
    assert function([1.0])[0] == 2
    change(monkeypatch)
    assert (function([1.0, 1.0])[0], read()) == (2, 9)


def test_a_closure_cell_is_kept():
    k = 2.0
    function = waiting(lambda: k)
    assert function([1.0])[0] == 2
    k = 9.0
    assert function([1.0, 1.0])[0] == 2


def test_counts_and_caches_stay_live(monkeypatch):
    log, count = [], 0

    def read():
        global CALLS
        nonlocal count
        CALLS, count = CALLS + 1, count + 1
        log.append(count)
        CACHE[count] = GAIN
        return CACHE[count]

    function = waiting(read)
    function([1.0])
    before = count
    monkeypatch.setattr(HERE, "GAIN", 9.0)
    assert [function(np.ones(n, "float32"))[0] for n in (2, 3)] == [2, 2]
    assert CALLS == len(CACHE) == len(log) == count > before


def test_what_an_op_sets_for_the_ops_inside_it_is_not_pinned():
    setting = {}
    times_setting = ow.composite(lambda x: x * setting["k"])

    @ow.composite
    def product(x):
        times_k = ow.composite(lambda x: x * k)
        for k in (2.0, 3.0):
            setting["k"] = k + int(x.shape[0])
            x = times_setting(times_k(x))
        return x

    x = ow.input("x", None)
    function = ow.compile([x], product(x))
    assert [function([1.0])[0], function([1.0, 1.0])[0]] == [6 * 3 * 4, 6 * 4 * 5]


def test_a_host_function_reads_the_present_value(monkeypatch):
    op = ow.op(lambda x: ow.Spec(x.shape, x.dtype))
    op.host(lambda x: x * GAIN)
    x = ow.input("x", (None,))
    function = ow.compile([x], op(x))
    assert function([1.0])[0] == 2
    monkeypatch.setattr(HERE, "GAIN", 9.0)
    assert function([1.0, 1.0])[0] == 9


def test_jit_lets_an_op_see_the_change_in_an_argument():
    class Model:
        def __init__(self):
            self.fill = 2.0
            self.shift = ow.index_map(lambda x: (x.shape, lambda i: x[i - 1].padded(self.fill)))

    model, run = Model(), ow.jit(lambda model, x: model.shift(x) + model.fill)
    assert run(model, np.ones(1)) == 4
    model.fill = 9.0
    assert run(model, np.ones(1)) == 18
