"""Converters that are formulas, on the limits. They agree with ONNX Runtime or ONNX's reference."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_plugin.limits import disagreement, pairs, short_rows, singles
from onnx_plugin.models import runtime

import opweave as ow


def divisible(dtype):
    """ONNX leaves an integer's division by 0 open, and the lowest one's by -1."""
    x, y = pairs(dtype)
    return [x, y if x.dtype.kind == "f" else np.where((y == 0) | (y == -1), 1, y)]


FLOATS, SIGNED = ("float32", "float16"), ("int32", "int64")
ACTIVATIONS = (
    "Celu Elu LeakyRelu Mish Relu Selu Shrink Sigmoid Softplus ThresholdedRelu Sign Round IsInf Clip"
)
CASES = [
    *((op, {}, singles, ["float32"]) for op in ACTIVATIONS.split()),
    *((op, {}, pairs, FLOATS) for op in ("Pow", "PRelu", "Max", "Min", "Mean", "Sum")),
    ("Div", {}, divisible, (*FLOATS, *SIGNED, "uint8")),
    ("Mod", {"fmod": 0}, divisible, (*SIGNED, "uint8")),
    ("Mod", {"fmod": 1}, divisible, (*FLOATS, *SIGNED, "uint8")),
    *(("BitShift", {"direction": side}, pairs, ["uint8", "uint64"]) for side in ("LEFT", "RIGHT")),
    *(("Cast", {"to": to}, singles, ["float32", "int64"]) for to in (9, 10)),
    *(
        (f"Reduce{op}", {"axes": [1]}, short_rows, FLOATS)
        for op in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
    ),
    *((op, {"axis": 1}, short_rows, ["float32"]) for op in ("Softmax", "LogSoftmax", "Hardmax", "ArgMax")),
    ("LpNormalization", {"axis": 1, "p": 1}, short_rows, FLOATS),
    ("LpNormalization", {"axis": 1, "p": 2}, short_rows, ["float16"]),  # both judges overflow in float32
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("op", "attrs", "feed", "dtype"), [(*case, dtype) for *case, dtypes in CASES for dtype in dtypes]
)
def test_a_converter_agrees_on_the_limits(op, attrs, feed, dtype):
    feeds, helper = {f"x{k}": array for k, array in enumerate(feed(dtype))}, onnx.helper
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node(op, feeds, ["y"], **attrs)],
        op,
        [helper.make_tensor_value_info(name, code, array.shape) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info("y")],
    )
    opset = helper.make_opsetid("", 17 if op.startswith("Reduce") else 20)
    model = helper.make_model(graph, opset_imports=[opset], ir_version=9)
    found = ow.onnx.load(model)(**feeds)
    answers = runtime(model, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0].astype(found.dtype)
    first, second = (disagreement(found, answer, 64, 1e-30, signed_zeros=False) for answer in answers)
    assert not (first & second).any()


@pytest.mark.parametrize(
    "values", [1e4 + np.arange(4), 1e30 * np.arange(4), 1e-9 * np.arange(4), [1234.567] * 4]
)
def test_mean_variance_normalization_of_offset_huge_tiny_and_constant_data(values):
    x = np.float32(values).reshape(2, 1, 2, 1)
    (y,) = ow.onnx.backend.run_node(onnx.helper.make_node("MeanVarianceNormalization", ["x"], ["y"]), [x])
    wide = x.astype("float64")
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y, (wide - wide.mean()) / (wide.std() + 1e-9), rtol=1e-6)
