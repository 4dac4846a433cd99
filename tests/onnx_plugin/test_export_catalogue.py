"""Each sample of each op exports to a model that gives its results, or is refused by name."""

import numpy as np
import pytest
from onnx_plugin.models import runtime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from oracles import assert_close

import opweave as ow
from opweave.checker import runs
from opweave.checker.checks import samples_of

OPS = {
    f"{plugin}.{name}": op
    for plugin in ("array", "fft", "linalg", "math", "nn", "routines", "special")
    for name, op in ow.published_ops(getattr(ow, plugin)).items()
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPS)
def test_an_op_exports_rightly_or_is_refused(name):
    for sample in samples_of(OPS[name]):
        graph = runs.build(OPS[name], sample, 0)
        function = ow.compile(graph.inputs, graph.tensors[0])
        try:
            model = ow.onnx.export(function)
        except ow.onnx.UnsupportedError as error:
            assert str(error).startswith("cannot export")  # noqa: PT017
            continue
        feeds = {x.name: np.asarray(array) for x, array in zip(graph.inputs, graph.feeds, strict=True)}
        try:
            found = runtime(model, feeds)
        except (Fail, NoKernel):  # it lacks some of ONNX's ops for float64
            found = ow.onnx.backend.run_model(model, feeds)
        for got, wanted in zip(found, function(*graph.feeds), strict=True):
            assert got.dtype == wanted.dtype
            if wanted.dtype.kind in "fc":
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                assert_close(got, wanted, 1e3 * np.finfo(wanted.dtype).eps, scale)
            else:
                np.testing.assert_array_equal(got, wanted)
