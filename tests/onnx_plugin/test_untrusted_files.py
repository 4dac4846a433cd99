import contextlib
import os
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx_plugin.models import convnet, heads, model_of, programs

import opweave as ow

EXTREMES = [0, 1, -1, 2, -2, 3, 7, 33, 10**5, 2**31, 2**40, 2**63 - 1, -(2**63)]
MOST_BYTES = 2**29


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()


def loads(path, content):
    path.write_bytes(content)
    try:
        return isinstance(ow.load(path), ow.Function)
    except (ow.FileError, ow.onnx.UnsupportedError):
        return False


def fields_of(message):
    """Every field that is set, however deep, as its message and descriptor."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from fields_of(item)


def with_changed_fields(model, choose):
    """Still a protobuf, so that the damage gets past the parser."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    fields = list(fields_of(model))
    texts = [getattr(m, f.name) for m, f in fields if f.type == f.TYPE_STRING and not f.is_repeated]
    texts += ["", *choose.sample(sorted(schema.name for schema in onnx.defs.get_all_schemas()), 20)]
    for message, field in choose.sample(fields, choose.randint(1, 3)):
        old = getattr(message, field.name)
        if field.message_type or choose.random() < 0.15:
            message.ClearField(field.name)
            continue
        if field.type == field.TYPE_BYTES:
            new = np.resize(np.array(choose.sample(EXTREMES, 4)).view(np.uint8), len(old)).tobytes()
        else:
            new = choose.choice(texts if field.type == field.TYPE_STRING else EXTREMES)
        with contextlib.suppress(ValueError, IndexError):  # protobuf checks ranges
            if field.is_repeated:
                old[choose.randrange(max(len(old), 1))] = new
            else:
                setattr(message, field.name, new)
    return model.SerializeToString()


def with_changed_bytes(model, choose):
    content = bytearray(model.SerializeToString())
    for _ in range(choose.randint(1, 3)):
        content[choose.randrange(len(content))] = choose.randrange(256)
    return content[: choose.randrange(len(content))] if choose.random() < 0.2 else content


@pytest.mark.parametrize("make", [convnet, heads, programs])
@pytest.mark.parametrize("damage", [with_changed_bytes, with_changed_fields])
def test_a_mutated_file_loads_or_is_refused(rng, tmp_path, make, damage):
    model, choose = make(rng), random.Random(0)
    with little_memory():
        outcomes = {loads(tmp_path / "model.onnx", damage(model, choose)) for _ in range(150)}
    assert outcomes == {False, True}


def doubling_functions(depth):
    header = '<domain: "acme", opset_import: ["" : 18, "acme" : 1]>'
    functions = [
        f"{header} F{k} (x) => (y) {{ a = acme.F{k + 1} (x) y = acme.F{k + 1} (a) }}" for k in range(depth)
    ]
    return f"y = acme.F0 (x) }} {' '.join(functions)} {header} F{depth} (x) => (y) {{ y = Neg (x)"


LOOP = """<body = b (int64 i, bool go, float[1, 1] s) => (bool on, float[1, 1] t) {
    on = Identity (go) t = Neg (s) }>"""


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (doubling_functions(30), "at most 100,000 nodes"),
        (doubling_functions(1).replace("Neg", "acme.F0"), "not recurse"),
        (f'y = Loop (many, "", x) {LOOP}', "at most 100,000 nodes"),
        ('y = Resize (x, "", scales)', "at most 268,435,456 bytes"),
        ("y = Reshape (x, ones)", "at most 32 axes"),
        ("y = Neg (y)", "nothing before it makes 'y'"),
        ("y = Add (x, many)", "mix float32 and int64"),
    ],
    ids=range(7),
)
def test_a_small_file_cannot_ask_for_much(nodes, reason):
    text = f"g (float[1, 1] x) => (float[1, 1] y) {{ {nodes} }}"
    with little_memory(), pytest.raises(ow.FileError, match=reason):
        ow.onnx.load(model_of(text, many=10**12, scales=[1.0, 1e9], ones=[1] * 40))


def test_a_tensor_that_claims_more_than_it_holds_is_refused():
    model = model_of("g () => (float[2] y) { y = Neg (w) }", w=[1.0, 2.0])
    model.graph.initializer[0].dims[:] = [2**20, 2**20]
    with little_memory(), pytest.raises(ow.FileError):
        ow.onnx.load(model)


def test_sizes_that_square_themselves_do_not_grow_without_end():
    squares = "".join(f"t{k} = Add (s{k}, one) s{k + 1} = Mul (t{k}, t{k}) " for k in range(60))
    text = f"g (float[n] x) => (float[m] y) {{ s0 = Shape (x) {squares} y = Expand (x, s60) }}"
    assert ow.onnx.load(model_of(text, one=[1])).outputs[0].ndim == 1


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


def test_a_pipe_or_an_oversized_file_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.onnx")
    with pytest.raises(ow.FileError, match="not a regular file"):
        ow.load(tmp_path / "pipe.onnx")
    (large := tmp_path / "large.onnx").touch()
    os.truncate(large, 2**31)
    with little_memory(), pytest.raises(ow.FileError, match="2 GiB"):
        ow.load(large)
