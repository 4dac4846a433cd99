"""A damaged model gives a clear error or a valid model, in a process whose memory is capped."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_plugin.models import convnet, heads, programs
from processes import output
from safetensors import safe_open
from safetensors.numpy import load_file, save, save_file

import opweave as ow

TRY_EACH = (Path(__file__).parent / "try_files.py").read_text()
INTEGERS = [0, 1, -1, 2, -2, 3, 7, 33, 10**5, 2**31, 2**40, 2**63 - 1, -(2**63)]
ODD = [*INTEGERS, 10**30, 0.5, None, True, "", "{0.x}", "../x", "int8", "complex64", [], {}, [[]]]


def layers(batch="batch"):
    train = ow.train
    net = train.Sequential(
        train.Conv2D(2, 3, ow.nn.relu), train.MaxPool2D(2), train.Flatten(), train.Dense(3)
    )
    x, ids = ow.input("x", (batch, 4, 4, 1)), ow.input("ids", (batch,), "int64")
    y = ow.pad(net(x)[:, ::-1], ((0, 0), (1, 0))).T[ids]
    return ow.compile([x, ids], {"y": ow.concatenate([y, ow.cumsum(y, 1)]), "slope": ow.gradients(y * y, x)})


def training():
    """Updates, random state, a hand-written kernel, a host op, and sizes from formulas and values."""
    x, k = ow.input("x", ("n", None)), ow.input("k", (), "int64", default=2)
    table = ow.Variable(np.linspace(-1, 1, 24, dtype="f").reshape(6, 4), "table")
    best, places = ow.top_k(ow.nn.dropout(ow.nn.leaky_relu(x, 0.1), 0.25), k)
    loss = ow.sum(table[places] * best[..., None]) / x.shape[1] ** 0.5
    return ow.compile([x], (loss, [ow.flatnonzero(x[1::2] > 0)]), {table: table - ow.gradients(loss, table)})


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


def contents(whole):
    with safe_open(whole, "np") as file:
        return load_file(whole), json.loads(file.metadata()["opweave"])


def change_document(whole, path, chance):
    arrays, document = contents(whole)
    parts = [[node.get(field) for node in document["nodes"]] for field in ("attrs", "inputs")]
    parent, key = chance.choice(list(places(chance.choice([document, document["functions"], *parts * 2]))))
    if type(parent[key]) is int and chance.random() < 0.5:
        parent[key] += chance.choice([-3, -2, -1, 1, 2])
    elif chance.random() < 0.15:
        del parent[key]
    else:
        others = [holder[at] for holder, at in places(document) if at == key]
        parent[key] = json.loads(json.dumps(chance.choice(chance.choice([ODD, others]))))
    if chance.random() < 0.15:
        name = chance.choice(sorted(arrays))
        arrays[name] = chance.choice([arrays[name].astype("i1"), arrays[name][1:], arrays[name].ravel()])
    save_file(arrays, path, {"opweave": json.dumps(document)})


def fields_of(message):
    """Every field that is set, however deep, as its message and descriptor."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from fields_of(item)


def change_fields(whole, path, chance):
    """Still a protobuf, so that the damage gets past the parser."""
    model = onnx.load(whole, load_external_data=False)
    fields = list(fields_of(model))
    texts = [getattr(m, f.name) for m, f in fields if f.type == f.TYPE_STRING and not f.is_repeated]
    texts += ["", "../x", *chance.sample(sorted(schema.name for schema in onnx.defs.get_all_schemas()), 20)]
    for message, field in chance.sample(fields, chance.randint(1, 2)):
        old = getattr(message, field.name)
        if field.message_type or chance.random() < 0.15:
            message.ClearField(field.name)
            continue
        if field.type == field.TYPE_BYTES:
            new = np.resize(np.array(chance.sample(INTEGERS, 4)).view(np.uint8), len(old)).tobytes()
        else:
            new = chance.choice(texts if field.type == field.TYPE_STRING else INTEGERS)
        with contextlib.suppress(ValueError, IndexError):  # protobuf checks ranges
            if field.is_repeated:
                old[chance.randrange(max(len(old), 1))] = new
            else:
                setattr(message, field.name, new)
    path.write_bytes(model.SerializeToString())


def change_bytes(whole, path, chance):
    content = bytearray(whole.read_bytes())
    at = chance.randrange(len(content))
    content[at] = chance.choice([chance.randrange(256), content[at] ^ 1, content[at] ^ 2])
    path.write_bytes(content[:at] if chance.random() < 0.1 else content)


MODELS = {
    "layers.safetensors": lambda _, path: ow.save(layers(), path),
    "training.safetensors": lambda _, path: ow.save(training(), path),
    "programs.safetensors": lambda rng, path: ow.save(ow.onnx.load(programs(rng)), path),
    "layers.onnx": lambda _, path: ow.onnx.export(layers(4), path),
    "convnet.onnx": lambda rng, path: onnx.save(convnet(rng), path),
    "heads.onnx": lambda rng, path: onnx.save(
        heads(rng), path, save_as_external_data=True, location="data", size_threshold=100
    ),
    "programs.onnx": lambda rng, path: onnx.save(programs(rng), path),
}


def saved(name, folder):
    ow.seed(0)
    MODELS[name](np.random.default_rng(0), folder / name)
    return folder / name


def mutants(name, seeds, folder):
    """The whole file, and then one for each seed."""
    whole = saved(name, folder)
    structured = change_fields if whole.suffix == ".onnx" else change_document
    yield whole
    for seed in seeds:
        path = whole.with_stem(str(seed))
        (structured if seed % 3 else change_bytes)(whole, path, random.Random(seed))
        yield path


@pytest.mark.parametrize("count", [24, pytest.param(400, marks=[pytest.mark.slow, pytest.mark.exhaustive])])
@pytest.mark.parametrize("name", MODELS)
def test_mutations(name, count, tmp_path):
    first, *others = output(TRY_EACH, *mutants(name, range(count), tmp_path))[1::2]
    assert (first, len(others)) == ("ran", count)
    assert {"ran", "refused"} <= set(others)


def with_each_text_as(whole, new):
    """For each sort of text in the file, the file with `new` in the place of the last one."""
    if whole.suffix == ".onnx":
        model = onnx.load(whole, load_external_data=False)
        texts = [(m, f) for m, f in fields_of(model) if f.type in (f.TYPE_STRING, f.TYPE_BYTES)]
        sorts = {(f.full_name, getattr(m, "key", "")): (m, f) for m, f in texts if not f.is_repeated}
        for message, field in sorts.values():
            old = getattr(message, field.name)
            setattr(message, field.name, new.encode())
            yield model.SerializeToString()
            setattr(message, field.name, old)
        return
    arrays, document = contents(whole)
    sorts = {
        (part, key): at for part in document for at, key in places(document[part]) if type(at[key]) is str
    }
    for (_, key), holder in sorts.items():
        old, holder[key] = holder[key], new
        yield save(arrays, {"opweave": json.dumps(document)})
        holder[key] = old


@pytest.mark.parametrize("name", ["training.safetensors", "heads.onnx", "programs.onnx"])
def test_no_text_is_run_imported_or_read_as_a_path_outside(name, tmp_path):
    (tmp_path / "canary.py").write_text("def run(*args): pass" + "\n" * 9999)  # long enough for any tensor
    (folder := tmp_path / "model").mkdir()
    whole, paths = saved(name, folder), []
    for text in ("canary.run", "__import__('canary')", "../canary.py"):
        for content in with_each_text_as(whole, text):
            paths.append(whole.with_stem(str(len(paths))))
            paths[-1].write_bytes(content)
    outcomes = output(TRY_EACH, *paths, PYTHONPATH=str(tmp_path))[1::2]
    assert len(outcomes) == len(paths) > 30
    assert {"ran", "refused"} <= set(outcomes)
