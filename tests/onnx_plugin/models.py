"""Small ONNX models written as text, and ONNX Runtime as the judge of what they mean."""

import numpy as np
import onnx
import onnxruntime
from oracles import assert_alike

import opweave as ow


def model_of(text, opset=18, **weights):
    """`text` is a graph and any functions, in ONNX's syntax. Floats among `weights` become float32."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "acme" : 1]> {text}')
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_agree(function, model, feeds, tolerance=1e-5):
    def ours(*arrays):
        return ow.tree_flatten(function(**dict(zip(feeds, arrays, strict=True))))[0]

    assert_alike(ours(*feeds.values()), runtime(model, feeds), tolerance, ours, feeds.values())


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def convnet(rng):
    """A residual net for images of any size, with the names that PyTorch gives."""
    text = """net (float[batch, 3, height, width] x) => (float[batch, 5] logits) {
        ["/stem/conv/Conv"] a = Conv <pads = [1, 1, 1, 1]> (x, stem, bias)
        ["/stem/norm/BatchNormalization"] b = BatchNormalization (a, scale, offset, mean, variance)
        ["/stem/Relu"] c = Relu (b)
        ["/stem/MaxPool"] d = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (c)
        ["/block/conv/Conv"] e = Conv <pads = [1, 1, 1, 1], group = 2> (d, block)
        ["/block/Mul"] f = Mul (e, gain)
        ["/block/Add"] g = Add (f, d)
        ["/block/Concat"] h = Concat <axis = 1> (g, d)
        ["/head/GlobalAveragePool"] i = GlobalAveragePool (h)
        ["/head/Flatten"] j = Flatten (i)
        ["/head/Gemm"] logits = Gemm <transB = 1> (j, dense)
    }"""
    shapes = {"stem": (4, 3, 3, 3), "block": (4, 2, 3, 3), "gain": (4, 1, 1), "dense": (5, 8)}
    shapes |= dict.fromkeys(["bias", "scale", "offset", "mean"], (4,))
    weights = {name: 0.3 * floats(rng, *shape) for name, shape in shapes.items()}
    return model_of(text, variance=rng.uniform(0.5, 2, 4), **weights)


def heads(rng, opset=11):
    """Shape arithmetic as exporters write it around attention."""
    text = """heads (float[batch, length, 6] x) => (float[batch, 2, length, length] y) {
        projected = MatMul (x, w)
        shape = Shape (projected)
        zero = Constant <value = int64 {0}> ()
        batch = Gather (shape, zero)
        first = Unsqueeze <axes = [0]> (batch)
        second = Slice (shape, one, two)
        width = Slice (shape, two, end)
        half = Div (width, two)
        wanted = Concat <axis = 0> (first, second, two, half)
        split = Reshape (projected, wanted)
        queries = Transpose <perm = [0, 2, 1, 3]> (split)
        keys = Transpose <perm = [0, 2, 3, 1]> (split)
        scores = MatMul (queries, keys)
        y = Softmax <axis = 3> (scores)
    }"""
    return model_of(text, opset, w=0.3 * floats(rng, 6, 6), one=[1], two=[2], end=[2**63 - 1])


def programs(rng):
    """A function, a branch, a loop, a schema's body and a resize."""
    text = """programs (float[2, 2, 3, 3] x, bool flag) => (float[2, 2, 6, 6] y) {
        a = acme.Scaled <gain = 2.0> (x, w)
        b = If (flag) <
            then_branch = yes () => (float[2, 2, 3, 3] p) { p = Neg (a) },
            else_branch = no () => (float[2, 2, 3, 3] q) { q = Mul (a, w) }>
        c = Loop (steps, "", b) <body = step (int64 i, bool go, float[2, 2, 3, 3] s) =>
            (bool on, float[2, 2, 3, 3] t) { on = Identity (go) t = Add (s, x) }>
        d = MeanVarianceNormalization (c)
        y = Resize <mode = "linear"> (d, "", scales)
    }
    <domain: "acme", opset_import: ["" : 18]>
    Scaled <gain, slope: float = 0.5> (u, v) => (out) {
        k = Constant <value_float: float = @gain> ()
        m = Mul (u, k)
        n = Add (m, v)
        out = LeakyRelu <alpha: float = @slope> (n)
    }"""
    return model_of(text, w=floats(rng, 3), steps=3, scales=[1.0, 1, 2, 2])
