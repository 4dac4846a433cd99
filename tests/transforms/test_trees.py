"""Dataclasses, registered classes and the standard containers go wherever a list of arrays goes."""

import collections
import dataclasses
import functools
import subprocess
import sys
import typing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow

W, B = np.array([1.0, 2.0]), np.array(3.0)


@dataclasses.dataclass
class Plain:
    w: np.ndarray
    b: np.ndarray


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Strict:
    w: np.ndarray
    b: np.ndarray

    def __post_init__(self):
        assert (self.w > 0).all()  # neither a tensor nor a gradient would pass


@dataclasses.dataclass(frozen=True)
class WithSettings:
    w: np.ndarray
    b: np.ndarray
    name: str = "model"
    flag: bool = True
    sizes: tuple[int, ...] = (2, 3)
    activation: typing.Any = ow.tanh
    rate: float = dataclasses.field(default=0.5, metadata={"static": True})

    @functools.cached_property
    def twice(self):
        return 2 * self.w


class Named(typing.NamedTuple):
    w: np.ndarray
    b: np.ndarray


class Registered:
    def __init__(self, w, b, tag="tag"):
        self.w, self.b, self.tag = w, b, tag


ow.register_tree_node(Registered, lambda r: ((r.w, r.b), r.tag), lambda tag, both: Registered(*both, tag))

MAKERS = {
    "dataclass": Plain,
    "strict": lambda w, b: Strict(w=w, b=b),
    "settings": WithSettings,
    "named tuple": Named,
    "registered": Registered,
    "OrderedDict": lambda w, b: collections.OrderedDict(w=w, b=b),
    "defaultdict": lambda w, b: collections.defaultdict(list, w=w, b=b),
    "deque": lambda w, b: collections.deque([w, b], maxlen=2),
}


@pytest.fixture(params=MAKERS.values(), ids=MAKERS)
def tree(request):
    return request.param(W, B)


def loss(tree):
    w, b = ow.tree_leaves(tree)
    return ow.sum(w * w) * b


def like(tree, *leaves):
    return ow.tree_unflatten(ow.tree_flatten(tree)[1], leaves)


def doubled(tree):
    return ow.tree_map(lambda x: 2 * x, tree)


def check(found, tree, *expected):
    leaves, structure = ow.tree_flatten(found)
    assert (type(found), structure) == (type(tree), ow.tree_flatten(tree)[1])
    assert [np.asarray(leaf).tolist() for leaf in leaves] == list(expected)


def test_derivatives(tree):
    check(ow.grad(loss)(tree), tree, [6, 12], 5)
    check(ow.jit(ow.grad(loss))(tree), tree, [6, 12], 5)
    assert ow.jvp(loss, (tree,), (tree,)) == (15, 45)
    check(ow.vjp(doubled, tree)[1](tree)[0], tree, [2, 4], 6)
    blocks = ow.tree_leaves(ow.hessian(loss)(tree))
    assert [block.tolist() for block in blocks] == [[[6, 0], [0, 6]], [2, 4], [2, 4], 0]


def test_loops_branches_and_vmap(tree):
    check(ow.fori_loop(0, 2, lambda _, c: doubled(c), tree), tree, [4, 8], 12)
    check(ow.while_loop(lambda c: loss(c) < 100, doubled, tree), tree, [2, 4], 6)
    check(ow.cond(False, lambda t: t, doubled, tree), tree, [2, 4], 6)
    check(ow.scan(lambda c, _: (doubled(c), c), tree, length=2)[1], tree, [[1, 2], [2, 4]], [3, 6])
    axes = like(tree, 0, None)
    check(ow.vmap(doubled, (axes,), axes)(tree), tree, [2, 4], 6)


def test_a_gradient_of_your_own(tree):
    reversed_ = ow.custom_gradient(lambda t: (loss(t), lambda dy: ow.tree_map(lambda x: -dy * x, t)))
    check(ow.grad(reversed_)(tree), tree, [-1, -2], -3)


def test_compiled_and_saved_results(tree, tmp_path):
    x = ow.input("x", (), "float64")
    function = ow.compile([x], ow.tree_map(lambda leaf: x * leaf, tree))
    check(function(2), tree, [2, 4], 6)
    ow.save(function, tmp_path / "f")
    found = ow.load(tmp_path / "f")(2)
    assert [leaf.tolist() for leaf in ow.tree_leaves(found)] == [[2, 4], 6]
    if dataclasses.is_dataclass(tree):
        assert (found.b, function.output_names) == (6, ["w", "b"])
    if isinstance(tree, WithSettings):
        assert (found.name, found.flag, found.sizes, found.activation) == ("model", True, (2, 3), None)


@pytest.mark.parametrize("leaf", [np.array, ow.Variable])
def test_weights(tree, leaf, tmp_path):
    ow.save_weights(ow.tree_map(leaf, tree), tmp_path / "w")
    blank = ow.tree_map(lambda x: leaf(0 * x), tree)
    ow.load_weights(blank, tmp_path / "w")
    check(ow.evaluate(blank), tree, [1, 2], 3)


def test_weights_that_cannot_be_loaded_in_place(tmp_path):
    ow.save_weights(Plain(W, 3.0), tmp_path / "w")
    with pytest.raises(TypeError, match="cannot load b in place"):
        ow.load_weights(Plain(W.copy(), 0.0), tmp_path / "w")
    with pytest.raises(ValueError, match="two places"):
        ow.load_weights(Plain(W, W), tmp_path / "w")


def test_a_layer_owns_the_variables_in_a_dataclass():
    layer = ow.train.Dense(1)
    layer(np.ones((1, 1)))
    layer.extra = WithSettings(ow.Variable(W), ow.Variable(B))
    assert list(layer.named_variables()) == ["weights", "bias", "extra_w", "extra_b"]


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_the_bridges(peer):
    library = pytest.importorskip(peer)
    bridge, array = (ow.to_torch, library.tensor) if peer == "torch" else (ow.to_jax, library.numpy.array)
    scaled = bridge(lambda p: ow.tree_map(lambda x: x * len(p.name), p))
    for name in ("ab", "abc"):
        found = scaled(WithSettings(array([1.0]), array(2.0), name))
        assert (found.name, float(found.b)) == (name, 2 * len(name))


def test_what_post_init_adds_is_kept_and_what_a_property_caches_is_not():
    @dataclasses.dataclass
    class Derived:
        w: np.ndarray

        def __post_init__(self):
            self.count, self.w = len(self.w), self.w + 1

    assert ow.grad(lambda p: ow.sum(p.w**2) / p.count)(Derived(W)).w.tolist() == [2, 3]
    model = WithSettings(W, B)
    assert model.twice.tolist() == [2, 4]
    assert ow.grad(lambda p: ow.sum(p.twice))(model).w.tolist() == [2, 2]


@dataclasses.dataclass(frozen=True)
class Rates:
    beta: float
    gamma: float


@dataclasses.dataclass
class State:
    x: np.ndarray
    step: int = 0
    done: bool = False
    mode: str = "up"


def test_an_integer_in_the_place_of_a_float_is_not_passed_over():
    with pytest.raises(TypeError, match="dtype int64"):
        ow.grad(lambda p: p.beta * p.gamma)(Rates(1, 2.0))


def test_numbers_that_change_are_fed():
    traces = []

    @ow.jit
    def descend(rates, state):
        traces.append(1)
        slopes = ow.grad(lambda p: p.beta * p.gamma)(rates)
        return ow.tree_map(lambda p, g: p - 0.5 * g, rates, slopes), State(state.x + 1, state.step + 1)

    rates, state = Rates(1.0, 1.0), State(W)
    for _ in range(5):
        rates, state = descend(rates, state)
    assert (rates, state.step, state.x.tolist(), len(traces)) == (Rates(2.0**-5, 2.0**-5), 5, [6, 7], 2)


def test_numbers_that_python_needs_stay_numbers():
    repeated = ow.jit(lambda s: sum(s.x for _ in range(s.step)) * (-1 if s.done else len(s.mode)))
    cases = [State(W, 1), State(W, 2), State(W, 3, True), State(W, 1, mode="down")]
    assert [repeated(state)[0] for state in cases] == [2, 4, -3, 4]
    larger = ow.jit(lambda p, x: x * (p.beta if p.beta > p.gamma else p.gamma))
    assert [larger(Rates(beta, 2.0), W)[0] for beta in (1.0, 3.0, 4.0)] == [2, 3, 4]


def test_a_configuration_stays_whole():
    @dataclasses.dataclass
    class Config:
        sizes: list[int]
        mode: str

    config, seen = Config([1, 2], "sum"), []
    scaled = ow.jit(lambda c, x: seen.append(c) or x * sum(c.sizes))
    assert scaled(config, W)[0] == scaled(config, W)[0] == 3
    config.sizes.append(4)
    assert scaled(config, W)[0] == 7
    ow.grad(lambda x, c: seen.append(c) or ow.sum(x))(W, config)
    ow.vmap(lambda x, c: seen.append(c) or x, (0, None))(W, config)
    assert [c is config for c in seen] == [True] * 4


def test_static_values_that_change_are_seen():
    class Box:
        k = 1

    box, scaled = Box(), ow.jit(lambda p: p.w * p.activation.k * p.rate)
    assert scaled(WithSettings(W, B, activation=box))[1] == 1
    box.k = 2
    assert [scaled(WithSettings(W, B, activation=box, rate=rate))[1] for rate in (0.5, 1.0)] == [2, 4]
    tagged = ow.jit(lambda r: r.w * r.tag)
    assert [tagged(Registered(np.int8(1), B, tag)).dtype for tag in (1, 1.0)] == ["int8", "float32"]
    boxed = ow.jit(lambda r: r.w * r.tag.k)
    assert boxed(Registered(W, B, box))[0] == 2
    box.k = 3
    assert boxed(Registered(W, B, box))[0] == 3


def test_a_static_value_is_handed_back_even_if_nothing_reads_it():
    class Unit:
        def __init__(self, name):
            self.name = name

        def __eq__(self, other):
            return self.name == other.name

        __hash__ = None

    jitted = ow.jit(doubled)
    assert [jitted(WithSettings(W, B, Unit(name))).name.name for name in "msm"] == [*"msm"]


def test_a_dataclass_with_identity_is_an_object_where_a_copy_would_not_do():
    @dataclasses.dataclass(eq=False)
    class Model:
        w: np.ndarray
        calls: int = 0

    def counting(m):
        m.calls += 1
        return ow.constant(m.calls) * m.w

    traces, model = [], Model(W)
    fed, counted = ow.jit(lambda m: traces.append(1) or m.w * 2), ow.jit(counting)
    chosen = ow.jit(lambda m, x: x if m.w[0] > 0 else -x)
    assert ([fed(Model(k * W))[0] for k in (1, 2)], len(traces)) == ([2, 4], 1)
    assert [chosen(Model(k * W), B) for k in (1, -1)] == [3, -3]
    assert ([counted(model)[0] for _ in range(3)], model.calls) == ([1, 2, 3], 3)


def test_variables_may_be_keys():
    a, b = ow.Variable(1.0), ow.Variable(3.0)
    scaled = ow.jit(lambda d: [key * x for key, x in d.items()])
    assert [scaled({key: B}) for key in (a, b, a)] == [[3], [9], [3]]
    assert list(ow.tree_map(lambda x, y: x - y, {a: 5, b: 7}, {b: 1, a: 2}).values()) == [3, 6]


def test_a_dataclass_that_refers_to_itself_is_an_object():
    @dataclasses.dataclass(eq=False)
    class Node:
        k: float
        parent: object = None

    node = Node(2.0)
    node.parent = node
    assert ow.jit(lambda n, x: x * n.parent.k)(node, W).tolist() == [2, 4]


def test_counts_and_flags_that_a_body_changes_are_carried():
    last = ow.while_loop(lambda s: s.done == 0, lambda s: State(s.x * 2, s.step + 1, s.x[0] > 3), State(W))
    assert (last.x.tolist(), last.step, last.done, last.mode) == ([8, 16], 3, True, "up")
    chosen = ow.jit(lambda p: ow.cond(p > 0, lambda: State(W, 1, True), lambda: State(W, 2, True)))
    assert [(chosen(p).step, chosen(p).done) for p in (1.0, -1.0)] == [(1, True), (2, True)]
    with pytest.raises(TypeError, match=r"static carry\['mode'\] is 'down', but 'up' in the first carry"):
        ow.fori_loop(0, 2, lambda _, s: State(s.x, mode="down"), State(W))


def test_a_dict_gives_the_axes_of_a_dataclass():
    assert ow.vmap(loss, ({"w": 0, "b": None},))(WithSettings(W, B)).tolist() == [3, 12]
    with pytest.raises(ValueError, match="in the place of a WithSettings"):
        ow.vmap(loss, ({"w": 0},))(WithSettings(W, B))


def test_dicts_keep_their_order_and_match_by_key():
    class Own(dict):
        pass

    assert ow.tree_leaves({"b": 1, "a": None, 3: 2}) == [1, 2]
    total = ow.tree_map(lambda x, y: x - y, {"b": 5, "a": 3}, {"a": 1, "b": 2})
    assert list(total.items()) == [("b", 3), ("a", 2)]
    assert [list(ow.jit(lambda d: d)(dict.fromkeys(keys, W))) for keys in ("ab", "ba")] == [[*"ab"], [*"ba"]]
    assert type(ow.jit(lambda d: d)(Own(a=W))) is dict
    assert ow.jvp(lambda d: d["a"] * 2, (Own(a=1.0),), ({"a": 1.0},)) == (2, 2)


@pytest.mark.parametrize("depth", [101, 5000, None])
@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: Registered(x, 1)])
def test_nesting_has_a_limit(depth, wrap):
    assert ow.tree_leaves(functools.reduce(lambda x, _: wrap(x), range(100), W))[0] is W
    value = functools.reduce(lambda x, _: wrap(x), range(depth or 0), inner := [W])
    if depth is None:
        inner.append(wrap(inner))
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        ow.jit(lambda x: x)(value)


def test_mistakes_are_named():
    structure = ow.tree_flatten([1, 2])[1]
    with pytest.raises(ValueError, match="has 2 leaves, not 3"):
        ow.tree_unflatten(structure, [1, 2, 3])
    with pytest.raises(TypeError, match="structure from tree_flatten first"):
        ow.tree_unflatten([1, 2], structure)
    with pytest.raises(ValueError, match="tree 2 is not nested like the first"):
        ow.tree_map(max, Plain(1, 2), Named(1, 2))
    with pytest.raises(TypeError, match="ndarray already has its place"):
        ow.register_tree_node(np.ndarray, list, list)
    careless = ow.register_tree_node(type("Careless", (), {}), lambda _: (W, B), lambda *_: None)
    with pytest.raises(TypeError, match="flatten function of Careless"):
        ow.tree_leaves(careless())


def test_registering_replaces_the_fields_of_a_dataclass():
    pair = dataclasses.make_dataclass("Pair", ["a", "b"])
    assert ow.tree_leaves(pair(1.0, 2.0)) == [1, 2]
    ow.register_tree_node(pair, lambda p: ([p.a], p.b), lambda b, children: pair(*children, b))
    assert doubled(pair(1.0, 2.0)) == pair(2.0, 2.0)


@pytest.mark.slow
def test_optree_loads_when_it_is_first_needed():
    subprocess.run(
        [sys.executable, "-c", "import opweave, sys; assert 'optree' not in sys.modules"], check=True
    )


def containers(children):
    items = st.lists(children, max_size=3)
    keyed = st.dictionaries(st.sampled_from(["b", "a", 1, None]), children, max_size=3)
    return st.one_of(
        *(items.map(kind) for kind in (list, tuple, collections.deque)),
        *(keyed.map(kind) for kind in (dict, collections.OrderedDict)),
        st.builds(Named, children, children),
        st.builds(State, children, st.integers(), st.booleans(), st.text(max_size=2)),
    )


def floats_in(value):
    if isinstance(value, State):
        return floats_in(value.x)
    if value is None or isinstance(value, float):
        return [] if value is None else [value]
    return [x for item in (value.values() if isinstance(value, dict) else value) for x in floats_in(item)]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.recursive(st.none() | st.floats(-9, 9), containers, max_leaves=12))
def test_any_tree_comes_back_as_it_was(value):
    leaves, structure = ow.tree_flatten(value)
    assert leaves == floats_in(value) == structure.leaves_of(value)
    assert len(set(structure.paths())) == len(leaves)
    assert repr(ow.tree_unflatten(structure, leaves)) == repr(value)
    summed = ow.tree_map(lambda a, b: a + b, value, doubled(value))
    assert (floats_in(summed), ow.tree_flatten(summed)[1]) == ([3 * x for x in leaves], structure)
