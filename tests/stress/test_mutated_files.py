"""A damaged model gives a clear error or a valid model, in a process whose memory is capped."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from processes import output
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import opweave as ow

TRY_EACH = """
resource.setrlimit(resource.RLIMIT_AS, (6 << 30,) * 2)
for name in sorted(os.listdir(sys.argv[1])):
    print(name, end=":", flush=True)
    signal.alarm(60)
    try:
        model = ow.load(os.path.join(sys.argv[1], name))
    except (ow.FileError, ow.PluginError):
        print("refused")
        continue
    try:
        model(*(np.ones([n if type(n) is int else 4 for n in x.shape or ()], x.dtype) for x in model.inputs))
    except (ValueError, TypeError, IndexError, MemoryError, ArithmeticError):
        print("failed")
    else:
        print("ran")
"""
ODD = [
    0,
    1,
    2,
    -1,
    -7,
    10**6,
    2**31,
    2**62,
    -(2**63),
    10**30,
    0.5,
    None,
    True,
    "",
    "{0.x}",
    "../x",
    "os.system",
    [],
    {},
    [[]],
]


def model(batch):
    layers = ow.train
    net = layers.Sequential(
        layers.Conv2D(2, 3, ow.nn.relu), layers.MaxPool2D(2), layers.Flatten(), layers.Dense(3)
    )
    x, ids = ow.input("x", (batch, 4, 4, 1)), ow.input("ids", (batch,), "int64")
    y = ow.pad(net(x)[:, ::-1], ((0, 0), (1, 0))).T[ids]
    return ow.compile([x, ids], {"y": ow.concatenate([y, ow.cumsum(y, 1)]), "slope": ow.gradients(y * y, x)})


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


def mutate_saved(whole, path, chance):
    with safe_open(whole, "np") as file:
        arrays, document = load_file(whole), json.loads(file.metadata()["opweave"])
    attributes = [node["attrs"] for node in document["nodes"] if "attrs" in node]
    parent, key = chance.choice(list(places(chance.choice([document, attributes]))))
    if type(parent[key]) is int and chance.random() < 0.5:
        parent[key] += chance.choice([-2, -1, 1, 2])
    elif chance.random() < 0.15:
        del parent[key]
    else:
        parent[key] = chance.choice(ODD)
    save_file(arrays, path, {"opweave": json.dumps(document)})


def mutate_bytes(whole, path, chance):
    data = np.fromfile(whole, np.uint8)
    at = chance.randrange(len(data))
    data[at] = chance.choice([0, 1, 127, 255, data[at] ^ 1, data[at] ^ 2])
    data.tofile(path)


@pytest.mark.parametrize("count", [25, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("suffix", "mutate"),
    [("safetensors", mutate_saved), ("safetensors", mutate_bytes), ("onnx", mutate_bytes)],
)
def test_mutations(suffix, mutate, count, tmp_path):
    (ow.onnx.export if suffix == "onnx" else ow.save)(
        model(4 if suffix == "onnx" else "batch"), whole := tmp_path / f"whole.{suffix}"
    )
    for seed in range(count):
        mutate(whole, Path(tmp_path, f"{seed:04}.{suffix}"), random.Random(seed))
    outcomes = dict(line.split(":") for line in output(TRY_EACH, tmp_path))
    assert (len(outcomes), outcomes[whole.name]) == (count + 1, "ran")
    assert "refused" in outcomes.values()
