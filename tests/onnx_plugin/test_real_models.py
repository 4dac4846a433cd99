import numpy as np
import pytest
from onnx_plugin.models import runtime

import opweave as ow
from benchmarks.onnx.models import MODELS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "sizes", "scope"),
    [
        ("minilm", [(3, 12), (1, 40)], ("encoder", "layer.5", "attention", "self", "query")),
        ("resnet18", [(2, 224), (1, 224)], ("layer4", "layer4.1", "conv2")),
    ],
)
def test_a_real_model_matches_the_runtime_trains_and_exports(tmp_path, name, sizes, scope):
    pytest.importorskip("huggingface_hub")
    if name == "resnet18":
        pytest.importorskip("torch")
    path = MODELS[name].file(tmp_path)
    function = ow.load(path)
    for feeds in (MODELS[name].feeds(*size) for size in sizes):
        np.testing.assert_allclose(function(**feeds), runtime(path, feeds)[0], rtol=0, atol=1e-4)
    assert scope in {variable.info.scope for variable in function.variables}

    weights = ow.onnx.trainable(function)
    before, loss = [w.numpy() for w in weights], ow.mean(function.outputs[0] ** 2)
    step = ow.compile(function.inputs, loss, ow.train.Adam(1e-5).updates(loss, weights))
    first = step(**feeds)
    assert np.mean(function(**feeds) ** 2) < first
    assert all((w.numpy() != old).any() for w, old in zip(weights, before, strict=True))

    ow.onnx.export(function, tuned := tmp_path / "tuned.onnx")
    for feeds in (MODELS[name].feeds(*size) for size in sizes):
        np.testing.assert_allclose(runtime(tuned, feeds)[0], function(**feeds), rtol=0, atol=1e-4)
