"""Loops, branches and recurrent nodes are loaded as such, and are unrolled only where shapes change."""

import numpy as np
import pytest
from onnx_plugin.models import assert_agree, floats, model_of

import opweave as ow


def ops(function):
    return [x.op.name for x in ow.walk(function.outputs, lambda x: x.inputs)]


def loop(arguments, nodes, *, stacks=False, shape="n"):
    """A loop whose body makes `on` and `t` from `i`, `go` and `s`. With `stacks` it stacks `t` too."""
    text = f"""g (float[{shape}] x, float[m] z, int64 count, bool flag) =>
        (float[?] y {", float[?, ?] all" * stacks}) {{
        shape = Shape (x) length = Gather (shape, zero)
        y {", all" * stacks} = Loop ({arguments}, x) <body = step (int64 i, bool go, float[?] s) =>
            (bool on, float[?] t {", float[?] each" * stacks}) {{ {nodes} each = Identity (t) }}> }}"""
    return model_of(text, w=[1.5], zero=0, three=3, yes=True, limit=20.0, axes=[0], one=[1])


def feeds(count=3, flag=True, n=3, m=3):
    x, z = np.arange(1, n + 1, dtype="float32"), np.arange(m, dtype="float32")
    return {"x": x, "z": z, "count": np.array(count), "flag": np.array(flag)}


SCALE = "on = Identity (go) t = Mul (s, w)"
UNTIL = "t = Mul (s, w) sum = ReduceSum <keepdims = 0> (t) on = Less (sum, limit)"
COUNTS = "on = Identity (go) k = Cast <to = 1> (i) t = Add (s, k)"
GROWS = "on = Identity (go) t = Concat <axis = 0> (s, w)"
PREFIX = """on = Identity (go) k = Unsqueeze (i, axes) end = Add (k, one) part = Slice (x, axes, end)
    sum = ReduceSum (part) t = Add (s, sum)"""


@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize(
    ("arguments", "nodes"),
    [
        ('three, ""', COUNTS),
        ("length, yes", SCALE),
        ("count, flag", COUNTS),
        ('"", flag', UNTIL),
        ("count, yes", UNTIL),
    ],
    ids=["fixed", "size", "fed", "while", "both"],
)
def test_a_loop_is_one_node_for_any_count(arguments, nodes, stacks):
    model = loop(arguments, nodes, stacks=stacks)
    function = ow.onnx.load(model)
    assert {"scan", "while_loop"} & set(ops(function))
    assert "when_fed" not in ops(function)
    for count in (2, 9):
        assert_agree(function, model, feeds(count))


@pytest.mark.parametrize("nodes", [SCALE, UNTIL], ids=["counted", "while"])
@pytest.mark.parametrize(("count", "flag"), [(0, True), (-2, True), (3, False)])
def test_a_loop_may_take_no_step(nodes, count, flag):
    y, stack = ow.onnx.load(loop("count, flag", nodes, stacks=True))(**feeds(count, flag))
    assert (y.tolist(), stack.shape) == ([1, 2, 3], (0, 3))


@pytest.mark.parametrize("arguments", ['three, ""', "count, flag"])
@pytest.mark.parametrize(
    "nodes", [GROWS, PREFIX, GROWS.replace("w)", "z)")], ids=["grows", "slices", "joins"]
)
def test_a_loop_whose_shapes_change_is_unrolled(arguments, nodes):
    model = loop(arguments, nodes)
    assert_agree(ow.onnx.load(model), model, feeds())


@pytest.mark.parametrize("results", ["t", "t, unused"])
def test_an_inner_loop_may_take_its_count_from_the_outer_one(results):
    stacks = ", float[?] row" * ("," in results)
    nodes = f"""on = Identity (go) {results} = Loop (i, "", s) <body = inner (int64 j, bool c, float[?] u) =>
        (bool d, float[?] v {stacks}) {{ d = Identity (c) v = Mul (u, w) row = Neg (v) }}>"""
    model = loop("count, flag", nodes)
    assert_agree(ow.onnx.load(model), model, feeds(4))


def test_a_random_op_draws_anew_at_each_step():
    model = loop('three, ""', "on = Identity (go) t = RandomNormalLike (s)", stacks=True)
    assert len(np.unique(ow.onnx.load(model)(**feeds())[1])) == 9


def test_steps_that_depend_on_random_numbers_are_not_counted_and_run_again():
    model = loop("count, yes", UNTIL.replace("Mul (s, w)", "RandomNormalLike (s)"), stacks=True)
    with pytest.raises(ow.onnx.UnsupportedError, match="random scan outputs"):
        ow.onnx.load(model)(**feeds())


def test_nested_loops_count_towards_the_limit_on_nodes(monkeypatch):
    monkeypatch.setattr("opweave_onnx.importing.limits.MAX_ADDED_NODES", 1000)
    nodes = UNTIL
    for _ in range(20):
        nodes = f"""on = Not (flag) t = Loop (count, flag, s) <body = b (int64 i, bool go, float[?] s) =>
            (bool on, float[?] t) {{ {nodes} }}>"""
    with pytest.raises(ow.FileError, match="may add at most"):
        ow.onnx.load(loop("count, flag", nodes))


def test_a_carry_that_may_broadcast_is_decided_for_each_plan():
    model = loop("count, flag", "on = Identity (go) t = Add (s, z)")
    function = ow.onnx.load(model)
    assert_agree(function, model, feeds(n=1))
    assert_agree(function, model, feeds(count=200_000, m=2, n=2))  # too many to unroll


def test_changing_shapes_and_a_condition_on_the_data_are_refused():
    nodes = UNTIL.replace("Mul", "Concat <axis = 0>")
    with pytest.raises(ow.onnx.UnsupportedError, match="Loop with a condition that depends on the data"):
        ow.onnx.load(loop('"", yes', nodes))


@pytest.mark.parametrize("arguments", ['"", ""', '"", yes'])
def test_a_loop_without_an_end_is_refused(arguments):
    with pytest.raises(ow.FileError, match="at most 100,000 nodes"):
        ow.onnx.load(loop(arguments, SCALE))


@pytest.mark.parametrize(
    ("nodes", "steps"),
    [(UNTIL, 3), ("on = Identity (go) u = Add (s, z) t = Mul (u, w)", 5)],
    ids=["while", "waiting"],
)
def test_a_loop_is_saved_and_trained(tmp_path, nodes, steps):
    ow.save(ow.onnx.load(loop("count, flag", nodes, stacks=True)), tmp_path / "loop.safetensors")
    function = ow.load(tmp_path / "loop.safetensors")
    slope = ow.gradients(ow.sum(function.outputs[1][-1]), ow.onnx.trainable(function))
    found = ow.compile(function.inputs, slope)(**feeds(5, m=1))
    np.testing.assert_allclose(found, [[6 * steps * 1.5 ** (steps - 1)]], rtol=1e-5)


def test_a_scan_takes_any_length_axis_and_direction(rng):
    text = """g (float[n] h, float[n, t] x, float[t, n] z) => (float[n] y, float[n, t] all) {
        y, all = Scan <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[n] s, float[n] a, float[n] b) => (float[n] new, float[n] each) {
                p = Mul (s, a) new = Add (p, b) each = Tanh (new) }> (h, x, z) }"""
    function = ow.onnx.load(model := model_of(text))
    assert str(function.outputs[1].shape) == "(n, t)"
    for t in (1, 5):
        assert_agree(function, model, {"h": floats(rng, 2), "x": floats(rng, 2, t), "z": floats(rng, t, 2)})


def test_a_scan_whose_state_grows_is_unrolled():
    text = """g (float[1] h, float[t, 1] x) => (float[?] y) { y = Scan <num_scan_inputs = 1, body =
        step (float[?] s, float[1] a) => (float[?] new) { new = Concat <axis = 0> (a, s) }> (h, x) }"""
    assert ow.onnx.load(model_of(text))([0], [[1], [2]]).tolist() == [2, 1, 0]


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_node_is_a_scan_of_any_length(rng, op, gates):
    text = f"""g (float[t, n, 3] x, float[1, n, 2] start) => (float[t, 1, n, 2] y, float[1, n, 2] h) {{
        y, h = {op} <hidden_size = 2, direction = "reverse"> (x, w, r, "", "", start) }}"""
    model = model_of(text, w=floats(rng, 1, 2 * gates, 3), r=0.3 * floats(rng, 1, 2 * gates, 2))
    function = ow.onnx.load(model)
    assert str(function.outputs[0].shape) == "(t, 1, n, 2)"
    assert (ops(function).count("scan"), len(ow.onnx.trainable(function))) == (1, 2)
    assert_agree(function, model, {"x": floats(rng, 6000, 2, 3), "start": floats(rng, 1, 2, 2)}, 1e-4)


def branch(if_true, if_false, shape="n", condition="flag"):
    text = f"""g (float[{shape}] x, float[m] z, int64 count, bool flag) => (float[?] y) {{
        size = Size (x) even = Equal (size, four)
        y = If ({condition}) <then_branch = yes () => (float[?] p) {{ {if_true} }},
            else_branch = no () => (float[?] q) {{ {if_false} }}> }}"""
    return model_of(text, w=[1.5], four=4, square=[2, 2], axes=[0], last=[3])


HALVES = "a = Reshape (x, square) p = ReduceSum <keepdims = 0> (a, axes)"


@pytest.mark.parametrize("shape", ["n", "3"])
def test_a_branch_on_data_is_a_cond(shape):
    function = ow.onnx.load(model := branch("p = Mul (x, w)", "q = Neg (x)", shape))
    assert "cond" in ops(function)
    assert len(ow.onnx.trainable(function)) == 1
    for flag in (False, True):
        assert_agree(function, model, feeds(flag=flag))


@pytest.mark.parametrize("shape", ["n", "3"])
@pytest.mark.parametrize(
    ("if_true", "if_false"),
    [
        (HALVES, "q = Neg (x)"),
        (HALVES, "s = ReduceSum (x) q = Concat <axis = 0> (s, s)"),
        ("p = Gather (x, last)", "q = ReduceSum (x)"),
        ("p = Add (x, z)", "q = Neg (x)"),
        ("p = Concat <axis = 0> (x, x)", "q = Neg (x)"),
    ],
    ids=range(5),
)
def test_a_branch_need_only_suit_the_shapes_for_which_it_is_taken(if_true, if_false, shape):
    function = ow.onnx.load(branch(if_true, if_false, shape))
    model = branch(if_true, if_false)
    assert_agree(function, model, feeds(flag=False, m=2))
    if shape == "n":
        assert_agree(function, model, feeds(flag=True, n=4, m=4))


def test_a_branch_on_a_shape_is_chosen_by_the_plan():
    function = ow.onnx.load(model := branch(HALVES, "q = Neg (x)", condition="even"))
    for n in (3, 4):
        assert_agree(function, model, feeds(n=n))


@pytest.mark.parametrize("other", ["q = Neg (s)", "q = Concat <axis = 0> (s, s)", "q = Softmax (s)"])
def test_a_branch_in_a_loop_may_depend_on_the_step(other):
    nodes = f"""on = Identity (go) first = Equal (i, zero) t = If (first) <
        then_branch = a () => (float[?] p) {{ p = Mul (s, w) }},
        else_branch = b () => (float[?] q) {{ {other} }}>"""
    model = loop("count, flag", nodes)
    assert_agree(ow.onnx.load(model), model, feeds())


def test_a_long_chain_of_branches_is_converted_once():
    nodes = "y0 = Concat <axis = 0> (x, x)"
    for k in range(25):
        nodes = f"""y{k + 1} = If (flag) <then_branch = a () => (float[?] p) {{ p = Neg (x) }},
            else_branch = b () => (float[?] y{k}) {{ {nodes} }}>"""
    function = ow.onnx.load(model_of(f"g (float[1] x, bool flag) => (float[?] y25) {{ {nodes} }}"))
    assert function([1], True).tolist() == [-1]


def test_statistics_inside_a_branch_are_not_trained():
    text = """g (float[2, 2] x, bool flag) => (float[2, 2] y) { y = If (flag) <
        then_branch = a () => (float[2, 2] p) { p = BatchNormalization (x, scale, offset, mean, variance) },
        else_branch = b () => (float[2, 2] q) { q = Neg (x) }> }"""
    model = model_of(text, scale=[1.0, 2], offset=[3.0, 4], mean=[5.0, 6], variance=[7.0, 8])
    assert [v.numpy()[0] for v in ow.onnx.trainable(ow.onnx.load(model))] == [1, 3]
