"""Weights as others publish them: in bfloat16, in shards, and in a download cache."""

import json
import os
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import save_file

import opweave as ow
from opweave.files.data import read_arrays

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{k}-of-00002.safetensors" for k in (1, 2))


def write_raw(path, **tensors):
    """Each tensor is a dtype's name in the format, and an array with its bits."""
    header, content = {}, b""
    for name, (dtype, bits) in tensors.items():
        offsets = [len(content), len(content) + bits.nbytes]
        header[name] = {"dtype": dtype, "shape": bits.shape, "data_offsets": offsets}
        content += bits.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content)


def write_index(folder, **shards):
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 12}, "weight_map": shards}))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "snapshots" / "main").mkdir(parents=True)
    save_file({"a": np.float32([1, 2])}, folder / FIRST, {"format": "pt"})
    write_raw(folder / SECOND, b=("BF16", np.uint16([0x4040, 0xC080])))
    write_index(folder, a=FIRST, b=SECOND)
    (folder / "config.json").write_text("{}")
    return folder


@pytest.fixture
def pair():
    return {name: ow.Variable([0.0, 0.0]) for name in "ab"}


def values(pair):
    return [variable.numpy().tolist() for variable in pair.values()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_bfloat16_is_converted_exactly(tmp_path, dtype):
    bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    write_raw(path := tmp_path / "w.safetensors", w=("BF16", bits))
    ow.load_weights(w := ow.Variable(np.zeros((256, 256), dtype), "w"), path)
    expected = (bits.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(w.numpy(), expected)
    assert (np.signbit(w.numpy()) == (bits >= 2**15)).all()
    assert read_arrays(path)["w"].tobytes() == bits.tobytes()


@pytest.mark.parametrize(
    ("stored", "dtype"), [(("BF16", np.uint16([0x4800])), "float16"), (("F64", np.array([1e39])), "float32")]
)
def test_a_finite_weight_never_becomes_infinite(tmp_path, stored, dtype):
    write_raw(path := tmp_path / "w", w=stored)
    with pytest.raises(ow.FileError, match=f"w: .* out of range for {dtype}"):
        ow.load_weights(ow.Variable([0], "w", dtype), path)


def test_float8_is_refused_by_name_only_if_a_variable_needs_it(tmp_path, pair):
    write_raw(path := tmp_path / "w", a=("F32", np.float32([1, 2])), b=("F8_E4M3", np.uint8([1, 2])))
    with pytest.raises(ow.FileError, match=r"'b' is F8_E4M3.*: convert"):
        ow.load_weights(pair, path)
    assert values(pair) == [[0, 0], [0, 0]]
    ow.load_weights({"a": pair["a"]}, path, strict=False)
    assert values(pair) == [[1, 2], [0, 0]]


@pytest.mark.parametrize("name", [INDEX, ""])
@pytest.mark.parametrize("linked", [(), (FIRST, SECOND), (FIRST, SECOND, INDEX)])
def test_shards_load_by_index_or_folder_also_from_a_cache(tmp_path, folder, pair, name, linked):
    (tmp_path / "blobs").mkdir()
    for k, file in enumerate(linked):
        (folder / file).rename(tmp_path / "blobs" / str(k))
        (folder / file).symlink_to(f"../../blobs/{k}")
    save_file({"other": np.ones(1)}, folder / "consolidated.safetensors")
    assert ow.load_weights(pair, str(folder / name)) == []
    assert values(pair) == [[1, 2], [3, -4]]


def test_a_folder_with_one_file_loads(tmp_path, pair):
    save_file({"a": np.ones(2), "b": np.ones(2)}, tmp_path / "adapter_model.safetensors")
    (tmp_path / "._adapter_model.safetensors").touch()  # as macOS leaves them
    ow.load_weights(pair, tmp_path)
    assert values(pair) == [[1, 1], [1, 1]]


def replaced(file, make):
    file.unlink()
    make(file)


FAULTS = {
    f"{SECOND}, which is missing": lambda f: (f / SECOND).unlink(),
    "'b' in the shard .* missing": lambda f: replaced(f / SECOND, lambda file: file.symlink_to("../gone")),
    f"{SECOND} is cut short": lambda f: os.truncate(f / SECOND, (f / SECOND).stat().st_size - 1),
    "Git LFS pointer": lambda f: (f / SECOND).write_text("version https://git-lfs.github.com/spec/v1\n"),
    f"{FIRST}, which lacks it": lambda f: write_index(f, a=FIRST, b=FIRST),
    "'../main/.*outside": lambda f: write_index(f, a=FIRST, b=f"../main/{SECOND}"),
    "'/.*outside": lambda f: write_index(f, a=FIRST, b=str(f / SECOND)),
    "which is missing": lambda f: write_index(f, a=FIRST, b="\0"),
    "no value for 'b'": lambda f: write_index(f, a=FIRST),
    "'c', for which there is no variable": lambda f: write_index(f, a=FIRST, b=SECOND, c=SECOND),
    "lacks a weight_map": lambda f: write_index(f, a=FIRST, b=2),
    "is no index": lambda f: (f / INDEX).write_text("[]"),
    "or no JSON": lambda f: (f / INDEX).write_text("[" * 10**5),
    "larger than": lambda f: os.truncate(f / INDEX, 10**8 + 1),
    "not a regular file": lambda f: replaced(f / INDEX, os.mkfifo),
    f"but {FIRST}, {SECOND}: give": lambda f: (f / INDEX).unlink(),
    f"but model.safetensors, {INDEX}": lambda f: (f / "model.safetensors").touch(),
    "has no .safetensors file": lambda f: [file.unlink() for file in f.glob("model*")],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_broken_checkpoint_is_explained_and_changes_nothing(folder, pair, cause):
    FAULTS[cause](folder)
    with pytest.raises(ow.FileError, match=cause):
        ow.load_weights(pair, folder)
    assert values(pair) == [[0, 0], [0, 0]]


def test_a_shard_that_no_variable_needs_may_be_absent(folder, pair):
    (folder / SECOND).unlink()
    ow.load_weights({"a": pair["a"]}, folder, strict=False)
    assert values(pair) == [[1, 2], [0, 0]]


def test_a_tied_weight_needs_only_one_of_its_names(folder, pair):
    assert ow.load_weights(pair | {"head": pair["a"]}, folder) == []


def test_one_tensor_is_held_at_a_time(tmp_path):
    size, names = 2**18, [f"w{k}" for k in range(16)]
    write_raw(path := tmp_path / "w", **dict.fromkeys(names, ("BF16", np.full(size, 0x3F80, np.uint16))))
    variables = {name: ow.Variable(np.zeros(size, "float32")) for name in names}
    ow.load_weights({"w0": variables["w0"]}, path, strict=False)  # which imports what it needs
    tracemalloc.start()
    try:
        ow.load_weights(variables, path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * 4 * size
    assert all(variable.numpy().all() for variable in variables.values())


def test_ctrl_c_leaves_no_mixture_of_old_and_new(folder, pair, monkeypatch):
    assign, calls = ow.Variable.assign, []

    def interrupted(variable, value):
        calls.append(variable)
        if len(calls) == 2:
            raise KeyboardInterrupt
        assign(variable, value)

    monkeypatch.setattr(ow.Variable, "assign", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ow.load_weights(pair, folder)
    assert values(pair) == [[1, 2], [3, -4]]
