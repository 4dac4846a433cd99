"""ONNX's own node cases and light models, through its backend API."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx_plugin.models import floats, heads, runtime

import opweave as ow

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_MODELS = (
    "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
)

# These record NumPy's rounding error of 1.9e-7 where the true value, and ours, is 0.
RECORDED_NOISE = {"test_dft_inverse": 2e-7, "test_dft_inverse_opset19": 2e-7}
BFLOAT16_RTOL = 2**-6  # as in ONNX's own runner


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def passes(case):
    """False if it is refused. A wrong value, or any other error, raises."""
    try:
        prepared = ow.onnx.backend.prepare(case.model)
        results = [prepared.run(list(map(as_array, inputs))) for inputs, _ in case.data_sets]
    except ow.onnx.UnsupportedError as error:
        reason = str(error)
    else:
        atol = RECORDED_NOISE.get(case.name, case.atol)
        for found, (_, expected) in zip(results, case.data_sets, strict=True):
            for a, b in zip(found, map(as_array, expected), strict=True):
                assert a.dtype == b.dtype, case.name
                rtol, dtype = (BFLOAT16_RTOL, "float32") if b.dtype == ow.bfloat16 else (case.rtol, b.dtype)
                np.testing.assert_allclose(
                    a.astype(dtype), b.astype(dtype), rtol, atol, err_msg=case.name, strict=True
                )
        return True
    assert "the type " in reason or any(node.op_type in reason for node in case.model.graph.node)
    return False


def node_cases():
    with warnings.catch_warnings(action="ignore"):  # the cases overflow on purpose
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


@pytest.mark.slow
def test_the_listed_node_cases_pass_and_the_others_are_refused_by_name():
    passed = {name for name, case in node_cases().items() if passes(case)}
    listed = set(Path(__file__).with_name("passing_cases.txt").read_text().split())
    assert not listed - passed, "these no longer pass"
    assert not passed - listed, "these pass now: add them to passing_cases.txt"


@pytest.mark.slow
@pytest.mark.parametrize("name", LIGHT_MODELS.split())
def test_a_light_model_gives_its_recorded_output(name):
    function = ow.load(LIGHT / f"light_{name}.onnx")
    (x,) = function.inputs
    found = function((np.arange(x.size) / x.size).reshape(x.shape))
    expected = as_array(onnx.load_tensor(LIGHT / f"light_{name}_output_0.pb"))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7, strict=True)


def test_a_model_runs_on_a_list_or_a_dict(rng):
    model, x = heads(rng), floats(rng, 2, 5, 6)
    (expected,) = runtime(model, {"x": x})
    np.testing.assert_allclose(ow.onnx.backend.run_model(model, [x])[0], expected, rtol=1e-4)
    np.testing.assert_allclose(ow.onnx.backend.prepare(model).run({"x": x})["y"], expected, rtol=1e-4)
    assert ow.onnx.backend.is_compatible(model)
    assert not ow.onnx.backend.is_compatible(model, "CUDA")


@pytest.mark.parametrize(("opset", "expected"), [(11, 1 / 8), (13, 1 / 4)])
def test_a_node_runs_under_the_opset_asked_for(opset, expected):
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), "float32")
    assert (ow.onnx.backend.run_node(node, [x], opset_version=opset).y == expected).all()
