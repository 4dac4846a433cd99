"""An imported model serves sizes that it has not met without a new plan."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import opweave as ow
from opweave import backend


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("target", [np.array([1, 1, 2, 1.5], "float32"), np.array([1, 2, 100, 9])])
def test_resize(mode, target, tmp_path):
    inputs = ["x", "", "target"] if target.dtype.kind == "f" else ["x", "", "", "target"]
    graph = helper.make_graph(
        [helper.make_node("Resize", inputs, ["y"], mode=mode)],
        "resize",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 2, "h", "w"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * 4)],
        [numpy_helper.from_array(target, "target")],
    )
    path = tmp_path / "resize.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    path.write_bytes(model.SerializeToString())
    ours, theirs, plans = ow.load(path), onnxruntime.InferenceSession(path), []
    with backend.pipeline.observing(lambda name, _: plans.append(1) if name == "specialise" else None):
        for height, width in [(21, 30), (32, 24), (17, 41), (43, 11), (27, 26)]:
            x = np.random.default_rng(height).normal(size=(1, 2, height, width)).astype("float32")
            np.testing.assert_allclose(ours(x), theirs.run(None, {"x": x})[0], atol=2e-5)
    assert len(plans) == 2
