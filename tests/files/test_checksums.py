import json
import zlib

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import opweave as ow
from opweave.files.data import read_arrays, write_arrays


def function():
    x, w = ow.input("x", (2,)), ow.Variable([1.5, -2.0], "w")
    return ow.compile([x], [x * w + 3, ow.constant(np.arange(5.0))], {w: w / 2})


def variables():
    values = [np.float32([[1, 2], [3, 4]]), np.array([1j]), np.int32(7), np.zeros((0, 3)), np.array([True])]
    return [ow.Variable(value, name) for name, value in zip("abcdé", values, strict=True)]


def with_each_bit_flipped(path, step=1):
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for bit in range(0, 8 * len(whole), step):
            file.seek(at := bit // 8)
            file.write(bytes([whole[at] ^ 1 << bit % 8]))
            yield
            file.seek(at)
            file.write(whole[at : at + 1])


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_no_flipped_bit_of_a_function_loads(tmp_path, step):
    ow.save(function(), path := tmp_path / "f")
    for _ in with_each_bit_flipped(path, step):
        with pytest.raises(ow.FileError, match="damaged"):
            ow.load(path, strict=False)
    assert ow.load(path)([2, 1])[0].tolist() == [6, 1]


def test_no_flipped_bit_of_weights_loads_or_changes_a_variable(tmp_path):
    ow.save_weights(variables(), path := tmp_path / "w")
    targets = variables()
    targets[0].assign(np.zeros((2, 2)))
    for _ in with_each_bit_flipped(path):
        with pytest.raises(ow.FileError, match="damaged"):
            ow.load_weights(targets, path, strict=False)
    assert not targets[0].numpy().any()
    ow.load_weights(targets, path)
    assert targets[0].numpy().tolist() == [[1, 2], [3, 4]]


def test_the_damaged_tensor_of_a_data_file_is_named(tmp_path):
    write_arrays(path := tmp_path / "y.safetensors", {"y": np.ones(3, ">f4")})
    assert read_arrays(path)["y"].tolist() == [1, 1, 1]
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(ow.FileError, match="the tensor 'y' does not match its checksum"):
        read_arrays(path)


@pytest.mark.parametrize(
    "change", [lambda a: a.view("int32"), lambda a: a.reshape(4, 1), lambda a: a[::-1].copy()]
)
def test_the_same_bytes_cannot_mean_something_else(tmp_path, change):
    ow.save_weights(variables(), path := tmp_path / "w.safetensors")
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(arrays | {"a": change(arrays["a"])}, path, metadata_of(path))
    with pytest.raises(ow.FileError, match="checksum"):
        read_arrays(path)


def test_another_tool_may_add_metadata_or_drop_the_checksums(tmp_path):
    ow.save(function(), path := tmp_path / "f")
    arrays, metadata = safetensors.numpy.load_file(path), metadata_of(path)
    safetensors.numpy.save_file(arrays, path, metadata | {"licence": "MIT"})
    assert ow.load(path)([2, 1])[0].tolist() == [6, 1]
    safetensors.numpy.save_file(arrays | {"w": np.float32([0, 1])}, path, {"opweave": metadata["opweave"]})
    assert ow.load(path)([2, 1])[0].tolist() == [3, 4]


def test_the_checksums_are_those_that_the_manual_defines(tmp_path):
    ow.save_weights({"b": ow.Variable([1.0]), "a": ow.Variable(np.int8(2))}, path := tmp_path / "w")
    tensors = " ".join(f"{zlib.crc32(content):08x}" for content in (b"\2", b"\0\0\x80\x3f"))
    header = [{"a": ["int8", []], "b": ["float32", [1]]}, {"opweave.crc32.tensors": tensors}]
    expected = zlib.crc32(json.dumps(header).replace(", ", ",").replace(": ", ":").encode())
    assert metadata_of(path) == {"opweave.crc32.tensors": tensors, "opweave.crc32.header": f"{expected:08x}"}


def test_equal_contents_give_equal_files(tmp_path):
    saved, files = ow.compile([], ow.Variable(1.0, 'é"\\\n\x1f\x7f\u2028😀')), set()
    for _ in range(12):
        ow.save(saved, path := tmp_path / "f")
        files.add(path.read_bytes())
    assert len(files) == 1
    assert ow.load(path).named_variables().keys() == saved.named_variables().keys()
