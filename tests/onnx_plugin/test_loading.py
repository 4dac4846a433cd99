import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_plugin.models import assert_agree, convnet, floats, heads, model_of, programs, runtime

import opweave as ow
from opweave_onnx.importing.table import CONVERTERS


def written(function):
    return ow.walk(function.outputs, lambda tensor: tensor.inputs)


def test_an_image_model_matches_at_any_size_and_is_transposed_once(rng):
    model = convnet(rng)
    function = ow.onnx.load(model)
    for shape in [(2, 3, 8, 8), (1, 3, 5, 11)]:
        assert_agree(function, model, {"x": floats(rng, *shape)})
    moved = [t for t in ow.walk(function.outputs) if t.op is ow.transpose and t.ndim == 4]
    images = [t for t in moved if isinstance(t.shape[0], ow.Size)]
    assert [t.inputs[0] for t in images] == function.inputs
    assert function.named_variables()["stem/conv/stem"].shape == (3, 3, 3, 4)


def test_shape_arithmetic_becomes_symbolic_sizes(rng):
    model = heads(rng)
    function = ow.onnx.load(model)
    assert str(function.outputs[0].shape) == "(batch, 2, length, length)"
    assert {t.op.name for t in written(function)} == set(
        "input variable matmul reshape transpose softmax identity".split()
    )
    assert_agree(function, model, {"x": floats(rng, 2, 5, 6)})


def test_adding_a_slice_of_positions_keeps_the_length(rng):
    text = """g (float[n, 2] x) => (float[n, 2] y) {
        n = Shape <end = 1> (x) rows = Slice (table, zero, n) y = Add (x, rows) }"""
    model = model_of(text, table=floats(rng, 4, 2), zero=[0])
    function = ow.onnx.load(model)
    assert function.outputs[0].shape == function.inputs[0].shape
    assert_agree(function, model, {"x": floats(rng, 3, 2)})
    with pytest.raises(ow.ShapeError, match="do not broadcast"):
        function(floats(rng, 5, 2))


def test_a_deep_residual_net_for_any_image_size_keeps_short_formulas(rng):
    blocks = "".join(
        f"c{k} = Conv <pads = [1, 1, 1, 1]> (x{k}, w) x{k + 1} = Add (x{k}, c{k}) " for k in range(40)
    )
    model = model_of(
        f"g (float[1, 1, h, w] x0) => (float[1, 1, h, w] x40) {{ {blocks} }}", w=np.eye(3)[None, None] / -9
    )
    assert_agree(ow.onnx.load(model), model, {"x0": floats(rng, 1, 1, 4, 5)})


def test_fine_tuning_lowers_the_loss_and_spares_the_moving_statistics(rng):
    function = ow.onnx.load(convnet(rng))
    weights = ow.onnx.trainable(function)
    assert {v.label for v in set(function.variables) - set(weights)} == {"mean", "variance"}
    before = {v: v.numpy() for v in function.variables}
    loss = ow.mean(function.outputs[0] ** 2)
    step = ow.compile(function.inputs, loss, ow.train.Adam(0.01).updates(loss, function.variables))
    x = floats(rng, 2, 3, 8, 8)
    losses = [step(x) for _ in range(5)]
    assert np.mean(function(x) ** 2) < losses[-1] < losses[0]
    assert {v for v, old in before.items() if (v.numpy() != old).any()} == set(weights)


def test_parameters_that_an_exporter_merged_are_variables_of_their_own():
    text = "g (float[2] x) => (float[2] y) { b = Identity (a) p = Add (x, a) y = Mul (p, b) }"
    assert list(ow.onnx.load(model_of(text, a=[1.0, 1.0])).named_variables()) == ["a", "b"]


def test_a_filter_that_is_also_read_plainly_is_one_variable(rng):
    text = """g (float[1, 2, 3, 3] x) => (float[1, 3, 2, 2] y, float[3, 2, 2, 2] z) {
        y = Conv (x, w) z = Neg (w) }"""
    model = model_of(text, w=floats(rng, 3, 2, 2, 2))
    function = ow.onnx.load(model)
    assert len(function.variables) == 1
    assert_agree(function, model, {"x": floats(rng, 1, 2, 3, 3)})


@pytest.mark.parametrize("flag", [False, True])
def test_functions_branches_and_loops_survive_saving(rng, tmp_path, flag):
    model = programs(rng)
    ow.save(ow.onnx.load(model), tmp_path / "model.safetensors")
    feeds = {"x": floats(rng, 2, 2, 3, 3), "flag": np.array(flag)}
    assert_agree(ow.load(tmp_path / "model.safetensors"), model, feeds)


def test_a_gradient_passes_a_node_that_waits_for_the_feeds(rng):
    text = """g (float[3] x, bool flag) => (float[3] y) { y = If (flag) <
        then_branch = yes () => (float[3] p) { p = Mul (x, w) },
        else_branch = no () => (float[3] q) { q = Neg (w) }> }"""
    function, x = ow.onnx.load(model_of(text, w=np.ones(3))), floats(rng, 3)
    slope = ow.compile(function.inputs, ow.gradients(function.outputs[0], function.variables[0]))
    assert (slope(x, True).tolist(), slope(x, False).tolist()) == (x.tolist(), [-1, -1, -1])


@pytest.mark.parametrize(
    ("names", "weights", "scopes"),
    [
        (["/a/layer.0/MatMul", "/a/Relu", "/b/MatMul"], ["u", "v"], ["a/layer.0", "a", "b"]),
        (["MatMul_0", "Relu_1", "MatMul_2"], ["a.0.fc.weight", "b.weight"], ["a.0/fc", "a.0/fc", "b"]),
        (
            ["net_s1_fc0_fwd", "net_s1_relu0_fwd", "net_s2_fc0_fwd"],
            ["u", "v"],
            ["s1/fc0", "s1/relu0", "s2/fc0"],
        ),
        (["", "", ""], ["gpu_0/res2_0_a_w_0", "gpu_0/pred_w_0"], ["res2_0/a", "res2_0/a", "pred"]),
    ],
)
def test_scopes_come_from_the_names_of_nodes_or_else_of_weights(names, weights, scopes):
    u, v = weights
    text = f'g (float[2] x) => (float[2] y) {{ a = MatMul (x, "{u}") b = Relu (a) y = MatMul (b, "{v}") }}'
    model = model_of(text, **dict.fromkeys(weights, np.eye(2)))
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    ops = [t for t in written(ow.onnx.load(model)) if t.op.name in ("matmul", "relu")]
    assert ["/".join(t.info.scope) for t in ops] == scopes


def test_scopes_come_from_pytorchs_metadata():
    model = model_of("g (float[2] x) => (float[2] y) { [node_relu] y = Relu (x) }")
    modules = "['', 'layer1', 'layer1.0', 'layer1.0.act', 'relu']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=modules)
    assert written(ow.onnx.load(model))[1].info.scope == ("layer1.0", "act")


UNKNOWN = """g (float[n, 3] x) => (float[n, 3] y) {
    a = acme.Warp <by = 2.0> (x) b = Softmax (a) c = Unique (b) d = Mul (b, c) y = Relu (d) }"""


def test_unknown_ops_are_all_named_and_still_drawn():
    with pytest.raises(ow.onnx.UnsupportedError, match=r"acme\.Warp.*Unique"):
        ow.onnx.load(model_of(UNKNOWN))
    function = ow.onnx.load(model_of(UNKNOWN), strict=False)
    lacks = {t.op.name: t.op.lack for t in written(function) if hasattr(t.op, "lack")}
    assert lacks == {
        "Warp": "a converter for the ONNX op acme.Warp",
        "Unique": "a converter for the ONNX op Unique",
    }
    with pytest.raises(ow.PluginError, match=r"acme\.Warp"):
        function(np.ones((3, 3)))


def test_a_registered_converter_is_used_and_can_wait_for_a_value(request):
    request.addfinalizer(lambda: CONVERTERS.pop(("acme", "Repeat")))

    @ow.onnx.converter("Repeat", domain="acme", reads=[1])
    def _(node):
        return ow.tile(node[0], node.sizes(1)) * node.attrs["gain"]

    model = model_of("g (float[1] x, int64[1] n) => (float[m] y) { y = acme.Repeat <gain = 2.0> (x, n) }")
    assert ow.onnx.load(model)([1.5], [3]).tolist() == [3, 3, 3]
    with pytest.raises(ow.PluginError, match="Relu already has a converter"):
        ow.onnx.converter("Relu")(lambda node: node[0])
    ow.onnx.converter("Repeat", domain="acme")(_)
    with pytest.raises(ow.FileError, match="not listed in reads="):
        ow.onnx.load(model)


def test_an_error_that_waited_for_the_feeds_names_the_node_and_the_file(tmp_path):
    model = model_of("g (float[2] x, int64[1] shape) => (float[n] y) { [flat] y = Reshape (x, shape) }")
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(ow.ShapeError, match=r"Reshape node 'flat': 2 elements do not fit .*, at net\.onnx"):
        ow.load(tmp_path / "net.onnx")([1, 2], [3])


def test_a_node_that_waits_must_give_the_dtype_that_the_model_declares(request):
    request.addfinalizer(lambda: CONVERTERS.pop(("acme", "Count")))
    ow.onnx.converter("Count", domain="acme", reads=[1])(lambda node: ow.arange(*node.sizes(1)))
    text = "g (float[1] x, int64[1] n) => (int64[m] y) {} {{ a = acme.Count (x, n) y = Div (a, two) }}"
    assert ow.onnx.load(model_of(text.format("<int64[m] a>"), two=2))([0], [4]).tolist() == [0, 0, 1, 1]
    with pytest.raises(ow.ShapeError, match="'a' is int64, but was taken for float32"):
        ow.onnx.load(model_of(text.format("").replace("two", "a")))([0], [4])


def test_attributes_that_a_tool_left_are_passed_over():
    model = model_of("g (float[2] x) => (float[2] y) { y = Relu <__origin = 7> (x) }")
    assert ow.onnx.load(model)([-1, 2]).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("opset", "node", "reason"),
    [
        (6, "Add (x, x)", "Add with opset 6"),
        (999, "Relu (x)", "Relu with opset 999"),
        (19, "Cast <to = 19> (x)", "Cast with the type float8e5m2"),
        (18, "RandomNormalLike <seed = 1.0> (x)", "RandomNormalLike with a seed"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(opset, node, reason):
    with pytest.raises(ow.onnx.UnsupportedError, match=reason):
        ow.onnx.load(model_of(f"g (float[2] x) => (float[2] y) {{ y = {node} }}", opset))


def test_the_command_line_runs_a_file_with_external_data(rng, tmp_path):
    x, model = floats(rng, 2, 3, 8, 8), convnet(rng)
    (expected,) = runtime(model, {"x": x})
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    np.save(tmp_path / "x.npy", x)
    command = [sys.executable, "-m", "opweave", "run", "net.onnx", "--input", "x=x.npy", "--output", "y.npz"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["logits"], expected, rtol=1e-4)


def test_without_the_package_the_plugin_loads_and_names_the_extra():
    script = """
import sys
from pathlib import Path
sys.modules["onnx"] = None
import opweave as ow
assert ow.published_ops(ow.onnx) and "numba" not in sys.modules
for use in (lambda: ow.load("a.onnx"), lambda: ow.onnx.export(None), lambda: ow.onnx.backend):
    try:
        use()
    except ow.PluginError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert done.stdout.count("opweave[onnx]") == 3


def test_a_saved_node_whose_dtype_was_guessed_still_runs():
    """The file is a `ConstantOfShape` of 1.5 as version 0.1.0 saved it, with int64 for its result."""
    assert ow.load(Path(__file__).with_name("guessed_dtype.safetensors"))([2, 1]).tolist() == [[1.5], [1.5]]
