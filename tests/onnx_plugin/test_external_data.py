import base64
import os

import numpy as np
import onnx
import pytest
from onnx_plugin.models import floats, model_of, programs, runtime

import opweave as ow
from opweave_onnx.importing.waiting import when_fed


def external(path, **entries):
    model = model_of("g () => (float[2] y) { y = Neg (w) }")
    tensor = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for data in (tmp_path / "outside", folder / "inside"):
        np.arange(3, dtype="<f4").tofile(data)
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    path = folder / "model.onnx"
    assert ow.load(external(path, location="inside", offset=4))().tolist() == [-1, -2]
    for location in ("../outside", tmp_path / "outside", "link", "up/outside"):
        with pytest.raises(ow.FileError, match="outside the model's folder"):
            ow.load(external(path, location=location))
    for location in ("pipe", "absent", ""):
        with pytest.raises(ow.FileError, match="no regular file"):
            ow.load(external(path, location=location))
    for entries in ({"offset": 8}, {"offset": -4}, {"length": 2**40}):
        with pytest.raises(ow.FileError, match="lacks the 8 bytes"):
            ow.load(external(path, location="inside", **entries))
    with pytest.raises(ow.FileError, match="from its path"):
        ow.onnx.load(onnx.load(path, load_external_data=False))


def test_a_download_cache_may_link_the_model_and_its_data_into_one_folder(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    np.ones(2, "<f4").tofile(blobs / "a")
    (snapshot / "data").symlink_to(blobs / "a")
    (snapshot / "model.onnx").symlink_to(external(blobs / "b", location="data"))
    assert ow.load(snapshot / "model.onnx")().tolist() == [-1, -1]


@pytest.mark.parametrize(
    "options", [{"location": "wéights 1/data"}, {"all_tensors_to_one_file": False, "convert_attribute": True}]
)
def test_data_may_be_in_a_subfolder_or_in_a_file_for_each_tensor(rng, tmp_path, options):
    model, feeds = programs(rng), {"x": floats(rng, 2, 2, 3, 3), "flag": np.array(True)}
    (expected,) = runtime(model, feeds)
    (tmp_path / "wéights 1").mkdir()
    path = tmp_path / "a módel.ONNX"
    onnx.save(model, path, "protobuf", save_as_external_data=True, size_threshold=0, **options)
    np.testing.assert_allclose(ow.load(path)(**feeds), expected, rtol=1e-4)


def test_a_branch_that_waits_for_the_feeds_keeps_its_data(tmp_path):
    model = model_of("""g (float[2] x, bool flag) => (float[2] y) { y = If (flag) <
        then_branch = yes () => (float[2] p) { p = Mul (x, k) },
        else_branch = no () => (float[2] q) { q = Neg (x) }> }""")
    branch = model.graph.node[0].attribute[0].g
    branch.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "k"))
    onnx.save(model, tmp_path / "if.onnx", save_as_external_data=True, location="data", size_threshold=0)
    function = ow.load(tmp_path / "if.onnx")
    (tmp_path / "data").unlink()
    assert function([1, 2], True).tolist() == [2, 6]


def test_a_node_inside_a_saved_function_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.ones(2, "<f4").tofile("data")
    model = onnx.load(external(tmp_path / "model.onnx", location="data"), load_external_data=False)
    model.graph.node[0].CopyFrom(
        onnx.helper.make_node("Constant", [], ["y"], value=model.graph.initializer[0])
    )
    packed = base64.b64encode(model.SerializeToString()).decode()
    with pytest.raises(ValueError, match="Constant node 'y': it has external data"):
        when_fed([], "Constant", packed, (), (), [(1, "float32")], ["float32"])
