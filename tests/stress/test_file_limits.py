"""Each limit that `docs/saving.md` and `docs/onnx.md` give is met with little memory."""

import contextlib
import json
import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_plugin.models import model_of

import opweave as ow
from opweave.files.tensors import read_tensors, write_tensors


@contextlib.contextmanager
def little_memory():
    old = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, old)


def nested(wrap, depth):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value


def formulas(count, arguments):
    """Nodes to follow a first, each with `arguments(previous)`."""
    previous = [{"named": "n"}, *({"formula": k} for k in range(1, count))]
    return [{"formula": "opweave.mul", "arguments": arguments(x), "pattern": ""} for x in previous]


def power(atom, exponent):
    return {"size": [[1, [atom, exponent]]]}


def message(value):
    return {"formula": "opweave.same_size", "arguments": [1, 2, value], "pattern": ""}


@pytest.mark.parametrize(
    ("key", "extra", "reason"),
    [
        ("nodes", formulas(1, lambda _: nested(lambda x: [x], 102)), "attribute is nested more than 100"),
        ("nodes", formulas(101, lambda x: [x, 2]), "size is nested more than 100"),
        ("nodes", formulas(60, lambda x: [x, x]), "more than 1,000,000 terms"),
        ("nodes", formulas(9, lambda x: [power(x, 64), 2]), "more than 1,000,000 terms"),
        ("nodes", formulas(1, lambda x: [power(x, 10**9), 2]), "power outside 1 to 64"),
        ("nodes", [message("{0.real}")], "no plain pattern"),
        ("nodes", [*formulas(1, lambda _: [["{0.real}"], 1]), message({"formula": 1})], "expected str"),
        ("places", [[[], "a.py", 1, 65, None]], "order 65, outside 0 to 64"),
        (
            "functions",
            [{"key": "f", "inputs": [], "nesting": nested(lambda x: ["list", [], [x]], 102)}],
            "results are nested more than 100",
        ),
    ],
    ids=range(9),
)
def test_a_small_saved_file_cannot_ask_for_much(tmp_path, key, extra, reason):
    x = ow.input("x", ("n",))
    ow.save(ow.compile([x], x), path := tmp_path / "model")
    document = json.loads(read_tensors(path)[1]["opweave"])
    document[key] += extra
    write_tensors(path, {}, {"opweave": json.dumps(document)})
    with little_memory(), pytest.raises(ow.FileError, match=reason):
        ow.load(path)


@pytest.mark.parametrize(("length", "reason"), [(10**6, "recursion"), (80_000_001, "80,000,000 bytes")])
def test_a_graph_that_is_too_deep_or_too_long_to_parse(tmp_path, length, reason):
    write_tensors(tmp_path / "model", {}, {"opweave": "[" * length})
    with little_memory(), pytest.raises(ow.FileError, match=reason):
        ow.load(tmp_path / "model")


@pytest.mark.parametrize("shape", [[2**20, 2**20], [2**62, 4]])
def test_a_saved_tensor_that_claims_more_than_it_holds_is_refused(tmp_path, shape):
    header = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 2**42]}}).encode()
    (tmp_path / "model").write_bytes(len(header).to_bytes(8, "little") + header)
    with little_memory(), pytest.raises(ow.FileError, match="cut short, damaged"):
        ow.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["pipe.onnx", "pipe.safetensors"])
def test_a_pipe_is_not_read(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(ow.FileError, match="not a regular file"):
        ow.load(tmp_path / name)


def test_an_oversized_onnx_file_is_not_read(tmp_path):
    (large := tmp_path / "large.onnx").touch()
    os.truncate(large, 2**31)
    with little_memory(), pytest.raises(ow.FileError, match="2 GiB"):
        ow.load(large)


def doubling_functions(depth):
    header = '<domain: "acme", opset_import: ["" : 18, "acme" : 1]>'
    functions = [
        f"{header} F{k} (x) => (y) {{ a = acme.F{k + 1} (x) y = acme.F{k + 1} (a) }}" for k in range(depth)
    ]
    return f"y = acme.F0 (x) }} {' '.join(functions)} {header} F{depth} (x) => (y) {{ y = Neg (x)"


LOOP = """<body = b (int64 i, bool go, float[1, 1] s) => (bool on, float[1, 1] t) {
    on = Identity (go) t = Neg (s) }>"""
GROWING_LOOP = LOOP.replace("Neg (s)", "Concat <axis = 0> (s, x)")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (doubling_functions(30), "at most 100,000 nodes"),
        (doubling_functions(1).replace("Neg", "acme.F0"), "not recurse"),
        (doubling_functions(40), "nest at most 32 deep"),
        (f'y = Loop (many, "", x) {LOOP}', "at most 100,000,000 steps"),
        (f'y = Loop (million, "", x) {GROWING_LOOP}', "at most 100,000 nodes"),
        ('y = Resize (x, "", scales)', "at most 268,435,456 bytes"),
        ("y = Reshape (x, ones)", "at most 32 axes"),
        ("y = Neg (y)", "nothing before it makes 'y'"),
        ("y = Add (x, many)", "mix float32 and int64"),
    ],
    ids=range(9),
)
def test_a_small_onnx_file_cannot_ask_for_much(nodes, reason):
    text = f"g (float[1, 1] x) => (float[1, 1] y) {{ {nodes} }}"
    with little_memory(), pytest.raises(ow.FileError, match=reason):
        ow.onnx.load(model_of(text, many=10**12, million=10**6, scales=[1.0, 1e9], ones=[1] * 40))


def test_a_tensor_that_claims_more_than_it_holds_is_refused():
    model = model_of("g () => (float[2] y) { y = Neg (w) }", w=[1.0, 2.0])
    model.graph.initializer[0].dims[:] = [2**20, 2**20]
    with little_memory(), pytest.raises(ow.FileError):
        ow.onnx.load(model)


def test_sizes_that_square_themselves_do_not_grow_without_end():
    squares = "".join(f"t{k} = Add (s{k}, one) s{k + 1} = Mul (t{k}, t{k}) " for k in range(60))
    text = f"g (float[n] x) => (float[m] y) {{ s0 = Shape (x) {squares} y = Expand (x, s60) }}"
    with little_memory():
        assert ow.onnx.load(model_of(text, one=[1])).outputs[0].ndim == 1


def test_subgraphs_nest_only_so_deep():
    model = model_of("g (bool c) => (bool y) { y = Not (c) }", yes=True)
    graph = model.graph
    for _ in range(33):
        node = graph.node[0]
        node.CopyFrom(onnx.helper.make_node("If", ["yes"], ["y"], else_branch=onnx.GraphProto()))
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name="y")
        graph.node.add(op_type="Not", input=["c"], output=["y"])
    with little_memory(), pytest.raises(ow.FileError, match="nest at most 32 deep"):
        ow.onnx.load(model)


def test_a_sparse_tensor_cannot_be_huge():
    model = model_of("g () => (float[n] y) { y = Neg (w) }")
    parts = onnx.numpy_helper.from_array(np.ones(1, "f"), "w"), onnx.numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**26 + 999]))
    with little_memory(), pytest.raises(ow.FileError, match="at most 268,435,456 bytes"):
        ow.onnx.load(model)


def test_only_so_many_values_decide_a_shape():
    model = model_of("g (float[1] x, int64[4097] axes) => (float[1] y) { y = ReduceSum (x, axes) }")
    with little_memory(), pytest.raises(ow.onnx.UnsupportedError, match="more than 4096 values"):
        ow.onnx.load(model)
