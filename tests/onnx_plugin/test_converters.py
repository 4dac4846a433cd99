"""What ONNX's node cases leave out: older opsets, symbolic sizes, channels last, and odd windows."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_plugin.models import assert_agree, floats, model_of

import opweave as ow

CASES = [
    (9, "y = Softmax <axis = 2> (x)"),
    (11, "y = LogSoftmax (x)"),
    (13, "y = Softmax <axis = 1> (x)"),
    (11, "y = Hardmax <axis = 2> (x)"),
    (11, "y = ReduceSum <axes = [1], keepdims = 0> (x)"),
    (13, "y = ReduceSum <keepdims = 0> (x, two)"),
    (13, "y = ReduceMax <axes = [1, -1]> (x)"),
    (11, "a = Unsqueeze <axes = [0, -1]> (x) y = Squeeze <axes = [0]> (a)"),
    (9, "y = Slice <starts = [1], ends = [1000], axes = [1]> (x)"),
    (13, "y = Slice (x, far, farther, two, back)"),
    (9, "y = Clip <min = -0.5> (x)"),
    (9, "y = Pad <pads = [0, 0, 1, 0, 0, 1, 0, -1], value = 2.0> (x)"),
    (9, "y = Upsample (x, scales)"),
    (10, 'y = Resize <mode = "linear"> (x, scales)'),
    (10, "y = Resize (x, shrink)"),
    (13, 'y = Resize <mode = "cubic"> (x, "", shrink)'),
    (9, "a, y = TopK <k = 2, axis = 1> (x)"),
    (11, "a, y = Split <axis = 1, split = [1, 3]> (x)"),
    (13, 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)'),
    (13, "y = InstanceNormalization (x, four, four)"),
    (13, "y = LRN <size = 3, alpha = 0.5> (x)"),
    (13, "y = Transpose <perm = [0, 2, 3, 1]> (x)"),
    (13, "a = Shape (x) b = Gather (a, two) c = Squeeze (b) y = Range (start, c, step)"),
    (13, "a = Shape (x) b = Cast <to = 1> (a) c = Sqrt (b) d = Cast <to = 7> (c) y = ConstantOfShape (d)"),
    (13, "a = Shape (x) b = Equal (a, back) c = Where (b, two, a) y = Expand (step, c)"),
    (13, "a = Greater (x, half) b = NonZero (a) y = Transpose (b)"),
    (16, "a = Reshape (x, sequence) y = GRU <hidden_size = 2, linear_before_reset = 1> (a, gates, loop)"),
]


@pytest.mark.parametrize(("opset", "nodes"), CASES)
def test_an_op_after_a_convolution_matches_the_runtime(rng, opset, nodes):
    weights = {"two": [2], "far": [-100], "farther": [-200], "back": [-1], "start": 1, "step": 2, "half": 0.5}
    weights |= {"scales": [1.0, 1, 2, 1.5], "shrink": [1.0, 1, 0.6, 0.5], "sequence": [0, -1, 5]}
    weights |= {"four": floats(rng, 4), "gates": floats(rng, 1, 6, 5), "loop": floats(rng, 1, 6, 2)}
    text = f"g (float[n, 2, h, 5] image) => () {{ x = Conv (image, w) {nodes} }}"
    model = model_of(text, opset, w=floats(rng, 4, 2, 1, 1), **weights)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    assert_agree(ow.onnx.load(model), model, {"image": floats(rng, 2, 2, 4, 5)})


@settings(max_examples=25)
@given(st.data())
def test_sliding_windows_match_the_runtime(data):
    rank, op = (
        data.draw(st.integers(1, 3)),
        data.draw(st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])),
    )

    def some(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    attrs = {"kernel_shape": some(2, 3), "strides": some(1, 2)}
    if mode := data.draw(st.sampled_from(["", "", "SAME_UPPER", "SAME_LOWER"])):
        attrs["auto_pad"] = f'"{mode}"'
    else:
        attrs |= {"pads": some(0, 1, 2 * rank), "dilations": some(1, 1 if op == "AveragePool" else 2)}
        attrs |= {"ceil_mode": some(0, 1)[0]} if "Pool" in op else {}
    attrs |= {"count_include_pad": some(0, 1)[0]} if op == "AveragePool" else {}
    attrs |= {"group": 2} if "Conv" in op else {}
    rng, lengths = np.random.default_rng(0), some(5, 7)
    declared = ", ".join(map(str, "abc"[:rank] if data.draw(st.booleans()) else lengths))
    node = f"{op} <{', '.join(f'{k} = {v}' for k, v in attrs.items())}> ({'x' if 'Pool' in op else 'x, w'})"
    text = f"g (float[1, 4, {declared}] x) => (float[{', '.join('?' * (rank + 2))}] y) {{ y = {node} }}"
    model = model_of(text, 22, w=floats(rng, 4, 2, *attrs["kernel_shape"]))
    assert_agree(ow.onnx.load(model), model, {"x": floats(rng, 1, 4, *lengths)})


def test_a_bidirectional_lstm_respects_the_lengths_of_sequences(rng):
    text = """g (float[t, n, 3] x, int32[n] lengths) =>
        (float[t, 2, n, 2] y, float[2, n, 2] h, float[2, n, 2] c) {
        y, h, c = LSTM <hidden_size = 2, direction = "bidirectional"> (x, w, r, b, lengths) }"""
    model = model_of(text, w=floats(rng, 2, 8, 3), r=floats(rng, 2, 8, 2), b=floats(rng, 2, 16))
    assert_agree(
        ow.onnx.load(model), model, {"x": floats(rng, 3, 2, 3), "lengths": np.array([3, 1], "int32")}
    )


def test_dropout_in_training_gives_its_mask():
    text = "g (float[1000] x) => (float[1000] y, bool[1000] mask) { y, mask = Dropout (x, ratio, on) }"
    y, mask = ow.onnx.load(model_of(text, ratio=0.75, on=True))(np.ones(1000))
    assert (y == 4 * mask).all()
    assert 150 < mask.sum() < 350


@pytest.mark.parametrize(
    "node",
    [
        "a = QuantizeLinear (x, half)",
        "a = QuantizeLinear (x, halves)",
        "q = Cast <to = 3> (x) a = DequantizeLinear (q, halves)",
        "d = Cast <to = 11> (x) s = Cast <to = 11> (halves) n, a = LayerNormalization (d, s)",
        "s = Shape (x) t = Squeeze (s, none) a = ConstantOfShape <value = int32[1] {3}> (t)",
        """s, a = Scan <num_scan_inputs = 1, body = step (float[2] sum, float[2] row) =>
            (float[2] new, bool[2] big) { new = Add (sum, row) big = Greater (new, half) }> (halves, x)""",
    ],
)
def test_a_result_has_its_dtype_while_its_rank_is_unknown(node):
    text = f"""g (float[1, 2, 2] wide, int64[n] axes, int64[m] none) => () {{
        x = Squeeze (wide, axes) {node} y = Cast <to = 1> (a) }}"""
    model = model_of(text, half=0.5, halves=[0.5, 0.25])
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    feeds = {"wide": np.float32([[[0, 1], [2, 3]]]), "axes": np.array([0]), "none": np.zeros(0, "int64")}
    assert_agree(ow.onnx.load(model), model, feeds)


def test_a_scaled_product_of_integers_is_exact():
    model = model_of("g (int64[1, 1] x) => (int64[1, 1] y) { y = Gemm <alpha = 2.0> (x, w) }", w=[[1]])
    assert ow.onnx.load(model)([[2**25 + 1]]).tolist() == [[2**26 + 2]]
