"""A jitted function gives what the plain one gives, whatever happens to the objects that it takes."""

import collections
import dataclasses
import enum
import functools
import logging
import operator
import threading
import types
import weakref

import numpy as np
import pytest

import opweave as ow

X = np.float32([1, 2])


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def scaled(self, x):
        return x * self.w

    __call__ = scaled


class Slotted:
    __slots__ = ("w",)

    def __init__(self, w):
        self.w = w


class AllEqual(Box):
    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class Forgetful(Box):
    def __getstate__(self):
        return {}


class Proxy(Box):
    def __getattr__(self, name):
        return getattr(self.inner, name)


@dataclasses.dataclass(unsafe_hash=True)
class Settings:
    w: float


@dataclasses.dataclass(frozen=True)
class Frozen:
    w: object


def replace_w(value):
    return lambda m: setattr(m, "w", value)


def heir():
    class Base:
        w, _box = 1, Box(w=1)

    class Heir(Base):
        @classmethod
        def of_class(cls):
            return cls.w

        def of_base(self):
            return super().w

    return Heir()


def set_in_base(instance):
    type(instance).__base__.w = 2


def read_w(m, x):
    return x * m.w


def read_inner(m, x):
    return x * m.w.w


def closing_over(m):
    return lambda x: set_2(m) if x is None else m(x)


set_2 = replace_w(2)

# How to make an object, use it, and change it.
CHANGES = {
    "number": (lambda: Box(w=1.0), read_w, replace_w(3.0)),
    "array": (lambda: Box(w=X), read_w, replace_w(X + 1)),
    "in place": (lambda: Box(w=np.ones(1 << 18)), lambda m, x: x * m.w[-1], lambda m: m.w.put(-1, 5)),
    "variable": (lambda: Box(w=ow.Variable(X)), read_w, lambda m: setattr(m, "w", ow.Variable(-X))),
    "slots": (lambda: Slotted(1), read_w, set_2),
    "always equal": (lambda: AllEqual(w=1), read_w, set_2),
    "own pickling": (lambda: Forgetful(w=1), read_w, set_2),
    "proxy": (lambda: Proxy(inner=Box(w=1)), read_w, lambda m: set_2(m.inner)),
    "dataclass": (lambda: Settings(1.0), read_w, replace_w(2.0)),
    "frozen": (lambda: Frozen(Box(w=1)), lambda m, x: m.w(x), lambda m: setattr(m.w, "w", 2)),
    "absent": (Box, lambda m, x: x * getattr(m, "w", 1), set_2),
    "of the class": (lambda: type("Own", (), {"w": 1})(), read_w, lambda m: set_2(type(m))),
    "a class": (lambda: type("Config", (), {"w": 1}), read_w, set_2),
    "by type()": (heir, lambda m, x: x * type(m).w, set_in_base),
    "by __class__": (heir, lambda m, x: x * m.__class__.w, set_in_base),
    "by a classmethod": (heir, lambda m, x: x * m.of_class(), set_in_base),
    "by super()": (heir, lambda m, x: x * m.of_base(), set_in_base),
    "newly in the class": (heir, lambda m, x: x * type(m).w, lambda m: set_2(type(m))),
    "an object in the class": (heir, lambda m, x: x * type(m)._box.w, lambda m: set_2(m._box)),
    "a class's base": (lambda: type(heir()), read_w, lambda kind: set_2(kind.__base__)),
    "of a function": (
        lambda: Box(f=lambda: None),
        lambda m, x: x * getattr(m.f, "w", 1),
        lambda m: set_2(m.f),
    ),
    "a variable's array": (
        lambda: Box(w=ow.Variable(1.0)),
        lambda m, x: x * m.w.numpy(),
        lambda m: m.w.assign(2.0),
    ),
    "a module": (lambda: types.ModuleType("config"), lambda m, x: x * getattr(m, "w", 1), set_2),
    "all attributes": (lambda: Box(a=1), lambda m, x: x * sum(vars(m).values()), set_2),
    "set": (lambda: Box(w={1}), lambda m, x: x * len(m.w), lambda m: m.w.add(2)),
    "deque": (lambda: Box(w=collections.deque([1])), lambda m, x: x * m.w[-1], lambda m: m.w.append(2)),
    "namespace": (lambda: Box(w=types.SimpleNamespace(w=1)), read_inner, lambda m: set_2(m.w)),
    "method": (lambda: Box(w=1).scaled, operator.call, lambda f: set_2(f.__self__)),
    "partial": (lambda: functools.partial(read_w, Box(w=1)), operator.call, lambda f: set_2(*f.args)),
    "closure": (lambda: closing_over(Box(w=1)), operator.call, lambda f: f(None)),
    "dict key": (lambda: {Box(w=1): 2}, lambda d, x: next(iter(d))(x), lambda d: set_2(next(iter(d)))),
}


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("make", "function", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_seen_and_nothing_else_traces_again(make, function, change, static):
    traces, model = [], make()
    static = static and not isinstance(model, dict)
    jitted = ow.jit(lambda m, x: traces.append(1) or function(m, x), static_argnums=(0,) * static)
    before = jitted(model, X)
    np.testing.assert_array_equal(jitted(model, X), before)
    change(model)
    expected = ow.evaluate(function(model, ow.constant(X)))
    assert not np.array_equal(expected, before)
    np.testing.assert_array_equal([jitted(model, X), jitted(model, X)], [expected] * 2)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: m.scaled, lambda m: functools.partial(read_w, m), ow.jit, ow.jacobian]
)
def test_the_object_of_a_jitted_callable_counts_too(wrap):
    model = Box(w=1.0)
    jitted = ow.jit(wrap(model))
    assert jitted(np.float32(1)) == 1
    model.w = 3.0
    assert jitted(np.float32(1)) == 3


def test_a_layer_is_built_and_then_followed():
    traces, model, x = [], ow.train.Sequential(ow.train.Dense(1, use_bias=False)), X[None]
    forward = ow.jit(lambda m, x: traces.append(1) or m(x))
    np.testing.assert_array_equal(forward(model, x), forward(model, x))
    dense, count = model.layers[0], len(traces)
    dense.weights.assign([[1], [1]])
    assert (forward(model, x), len(traces)) == (3, count)
    dense.weights = ow.Variable([[2.0], [2.0]])
    assert forward(model, x) == 6
    dense.activation = ow.negative
    assert forward(model, x) == -6


def test_what_is_not_read_does_not_trace_again():
    traces = []

    class Trainer(Box):
        @ow.jit
        def step(self, x):
            traces.append(1)
            self.last = x * self.w
            return self.last

    trainer = Trainer(w=2, steps=0, lock=threading.Lock(), log=logging.getLogger("t"), batches=(n for n in X))
    trainer.itself = trainer
    for _ in range(5):
        trainer.steps += 1
        assert trainer.step(X).tolist() == [2, 4]
    assert len(traces) == 2  # the first trace adds an attribute
    assert "__getattribute__" not in vars(Trainer)


def test_equal_values_share_a_trace():
    traces, mode = [], enum.Enum("Mode", "A B")
    jitted = ow.jit(lambda x, m, *_: traces.append(1) or x * m.w)
    found = [jitted(X, Frozen(w), mode.A, np.dtype("f"), ow.tanh, range(3))[0] for w in (2, 3, 2, 3)]
    assert (found, len(traces)) == ([2, 3, 2, 3], 2)


def test_a_function_that_changes_what_it_reads_runs_each_time():
    def counted(m, x):
        m.w += 1
        return x * m.w

    def numbers():
        yield 2
        yield 3

    jitted, drawn, model, source = (
        ow.jit(counted),
        ow.jit(lambda m, x: x * next(m.w)),
        Box(w=0),
        Box(w=numbers()),
    )
    assert [jitted(model, X)[0] for _ in range(4)] == [1, 2, 3, 4]
    assert [drawn(source, X)[0] for _ in range(2)] == [2, 3]


def test_objects_behind_a_weak_reference_and_arrays_of_other_libraries():
    torch, traces = pytest.importorskip("torch"), []
    inner = Box(w=torch.ones(2))
    jitted, reference = ow.jit(lambda r, x: traces.append(1) or x * r().w), weakref.ref(inner)
    assert jitted(reference, X).tolist() == jitted(reference, X).tolist() == [1, 2]
    inner.w += 1
    assert (jitted(reference, X).tolist(), len(traces)) == ([2, 4], 2)


def test_equal_keys_of_other_types_get_their_own_traces():
    jitted = ow.jit(lambda d: [x * key for key, x in d.items()])
    assert [jitted({key: np.int8(1)})[0].dtype for key in (1, 1.0)] == ["int8", "float32"]


def test_an_overridden_gradient_gets_its_own_trace():
    slope = ow.jit(ow.grad(ow.sin))
    zero = np.zeros((), "float32")
    assert slope(zero) == 1
    with ow.override_gradient(ow.sin, lambda dy, y, x: 5 * dy):
        assert slope(zero) == 5
    assert slope(zero) == 1


@pytest.mark.parametrize("value", [{1.0}, types.SimpleNamespace(w=1)])
def test_an_unhashable_argument_is_refused(value):
    with pytest.raises(TypeError, match="unhashable"):
        ow.jit(lambda m: 1)(value)


def test_a_variable_that_was_read_out_is_traced_again_only_after_it_changes():
    w, traces = ow.Variable(1.0), []
    scaled = ow.jit(lambda x: traces.append(x) or x * w.numpy())
    assert [scaled(X)[0], scaled(X)[0], len(traces)] == [1, 1, 1]
    ow.compile([], [], {w: w + 2})()
    assert [scaled(X)[0], scaled(X)[0], len(traces)] == [3, 3, 2]
