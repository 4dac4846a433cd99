"""Random nodes that wait for the feeds."""

from pathlib import Path

import numpy as np
import pytest
from onnx_plugin.models import model_of

import opweave as ow

MODELS = {
    "a fed mode": "y = Dropout (x, half, on)",
    "a branch": """y = If (on) <
        then_branch = a () => (float[n] t) { t = Dropout (x, half, yes) },
        else_branch = b () => (float[n] e) { e = Identity (x) }>""",
}


@pytest.mark.parametrize("body", MODELS.values(), ids=MODELS)
def test_dropout_draws_anew_and_its_gradient_has_the_same_mask(body, tmp_path):
    text = f"net (float[n] x, bool on) => (float[n] y) {{ {body} }}"
    path, ones = tmp_path / "net.onnx", np.ones(200, "float32")
    path.write_bytes(model_of(text, half=0.5, yes=True).SerializeToString())
    net = ow.onnx.load(path)
    function = ow.compile(net.inputs, [net.outputs[0], ow.gradients(net.outputs[0], net.inputs[0])])
    (first, slope), (second, _) = function(ones, True), function(ones, True)
    np.testing.assert_array_equal(slope, first)
    assert set(first) == {0, 2}
    assert 50 < (first != second).sum() < 150
    np.testing.assert_array_equal(function(ones, False), [ones, ones])
    ow.save(function, tmp_path / "saved")
    np.testing.assert_array_equal(ow.load(tmp_path / "saved")(ones, True), function(ones, True))


def test_so_does_one_in_a_file_of_format_1():
    """The file holds the first model above and its gradient, with no stream for either."""
    function, ones = ow.load(Path(__file__).with_name("fed_dropout.safetensors")), np.ones(200, "float32")
    (first, slope), (second, _) = function(ones, True), function(ones, True)
    np.testing.assert_array_equal(slope, first)
    assert (first != second).any()
