"""Programs from JAX and PyTorch: their scopes, lines and names, and the links between their passes."""

import linecache
import re
import subprocess
import sys

import numpy as np
import pytest

import opweave as ow
from opweave_inspector.catalog import Catalog
from opweave_inspector.measures.probes import Prober
from opweave_inspector.view.details import excerpt
from opweave_inspector.view.wording import attributes_of

slow = pytest.mark.slow


@pytest.fixture
def catalog():
    stop = ow.on_compile((catalog := Catalog()).add)
    yield catalog
    stop()


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


def text_at(source):
    assert source.file == __file__
    return linecache.getline(*source).strip()


def ops(graph, pane):
    return [node for node in graph.nodes if node.role == "op" and node.pane == pane]


def test_a_source_among_frames():
    mine, theirs = ("/work/train.py", 4), ("/env/site-packages/library/layers.py", 7)

    def source(*frames):
        with ow.source_among(frames):
            return ow.constant(0).info.source

    assert source((re.__file__, 1), (ow.__file__, 2), mine, theirs) == mine
    assert str(source(theirs)) == "layers.py:7"
    assert str(source(theirs, (theirs[0], 9), mine)) == "train.py:4 via layers.py:7"
    with ow.source_line(*mine):
        assert [str(source()), str(source(theirs))] == ["train.py:4", "train.py:4 via layers.py:7"]
    shown = excerpt(source(theirs, mine))
    assert (shown.place, shown.inner.place) == ("train.py:4", "layers.py:7")


def test_the_inputs_of_a_jitted_function_have_its_parameters_names(catalog):
    step = ow.jit(ow.grad(lambda params, *rest, gain: ow.sum(params["w"][0] * rest[0] * gain)))
    step({"w": [np.ones(2)]}, np.ones(2), gain=np.ones(2))
    assert [x.name for x in catalog.subjects()[-1].function().inputs] == ["params.w[0]", "argument 1", "gain"]


def test_fed_weights_lie_in_their_layers(catalog):
    weights = [ow.input(f"params.layer{n}.w", (2,)) for n in range(9)]
    y = x = ow.input("x", (2,))
    for n, w in enumerate(weights):
        with ow.scope(f"layer{n}"):
            y = ow.tanh(y * w)
    function = ow.compile([x, *weights], ow.gradients(y, weights))
    (subject,) = catalog.subjects()
    ends = [node for node in subject.outline.graph.nodes if node.role != "op"]
    assert [(node.scope, node.title) for node in ends[2:4]] == [
        ((f"layer{n}",), f"…layer{n}.w") for n in (1, 2)
    ]
    assert [node.scope for node in ends[-len(function.outputs) :]] == [(f"layer{n}",) for n in range(9)][::-1]


@slow
def test_jax_gradients_are_linked_round_by_round(jax, catalog):
    def loss(params, x):
        for w in params["layers"]:
            with jax.named_scope("layer"):
                x = jax.numpy.tanh(x @ w)
        return x.sum()

    params = {"layers": [np.eye(n, n + 1, dtype="float32") for n in (2, 3, 4)]}
    step = ow.jit(ow.from_jax(jax.value_and_grad(loss)))
    step(params, np.ones((7, 2), "float32"))
    graph = (subject := catalog.subjects()[-1]).outline.graph
    assert subject.name == "loss"
    assert [n.title for n in graph.nodes if n.role == "input"] == [
        *(f"params.layers[{n}]" for n in range(3)),
        "x",
    ]
    assert [node.title for node in ops(graph, "forward")] == [*["matmul", "tanh"] * 3, "sum"]
    inside = [node for node in ops(graph, "gradient1") if node.scope == ("layer",)]
    rules = list(dict.fromkeys((node.forward.op.name, node.forward.shape[1]) for node in inside))
    assert rules == [(name, width) for width in (5, 4, 3) for name in ("tanh", "matmul")]
    assert all(node.tensor.shape == node.forward.shape for node in inside if node.forward.op is ow.tanh)
    assert {text_at(node.tensor.info.source) for node in inside} == {"x = jax.numpy.tanh(x @ w)"}


@slow
def test_jax_links_through_calls_loops_and_rules(jax, catalog):
    @jax.custom_vjp
    def ruled(x):
        return jax.numpy.sin(x)

    ruled.defvjp(lambda x: (jax.numpy.sin(x), None), lambda _, dy: (dy * 3,))

    @jax.jit
    def block(x):
        return jax.checkpoint(lambda x: jax.numpy.exp(x))(x)

    def loss(x):
        y = jax.lax.scan(lambda h, row: (h * row, None), 1.0, block(ruled(x)))[0]
        return jax.numpy.log(y)

    step = ow.jit(ow.from_jax(jax.value_and_grad(loss)))
    step(np.ones(3, "float32"))
    forwards = {node.forward for node in ops(catalog.subjects()[-1].outline.graph, "gradient1")} - {None}
    assert {(*y.info.scope, y.op.name) for y in forwards} == {("sin",), ("block", "exp"), ("scan",), ("log",)}


@slow
@pytest.mark.parametrize("by_jax", [False, True])
def test_a_nan_in_a_gradient_of_jax_code(jax, catalog, by_jax):
    def loss(x):
        length = jax.numpy.linalg.norm(x)
        return length * 2

    step = ow.jit(ow.from_jax(jax.grad(loss)) if by_jax else ow.grad(ow.from_jax(loss)))
    step(np.zeros(3, "float32"))
    failure = catalog.subjects()[-1].function().failure
    assert str(failure).startswith("the gradient of sqrt gives inf")
    assert text_at(failure.source) == "length = jax.numpy.linalg.norm(x)"


@slow
def test_a_line_of_a_jax_library_stands_beside_the_users(jax, catalog):
    linen = pytest.importorskip("flax.linen")
    layer, params = linen.Dense(2, name="head"), {"kernel": np.ones((3, 2), "f"), "bias": np.ones(2, "f")}

    def predict(x):
        return layer.apply({"params": params}, x)

    step = ow.jit(ow.from_jax(predict))
    step(np.ones((4, 3), "f"))
    place = ops(catalog.subjects()[-1].outline.graph, "forward")[0].tensor.info
    assert (place.scope, text_at(place.source)) == (("head",), 'return layer.apply({"params": params}, x)')
    assert "dot_general(" in linecache.getline(*place.source.inner)


@slow
def test_the_gradient_of_a_diffrax_solve_belongs_to_its_loop(jax, catalog):
    diffrax = pytest.importorskip("diffrax")

    def loss(rate):
        term = diffrax.ODETerm(lambda t, y, _: -rate * y)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, 1.0, 0.25, 1.0, max_steps=4).ys[0]

    step = ow.compile([rate := ow.input("rate", ())], ow.from_jax(jax.value_and_grad(loss))(rate))
    graph = catalog.subjects()[-1].outline.graph
    assert graph.node_of[step.inputs[0]].title == "rate"
    (loop,) = [node for node in ops(graph, "forward") if node.title == "while_loop"]
    assert loop.scope[0] == "diffeqsolve"
    assert text_at(loop.tensor.info.source).startswith("return diffrax.diffeqsolve(")
    assert "diffrax" in loop.tensor.info.source.inner.file
    assert "test_imported.py" in dict(attributes_of(loop.tensor))["lines inside"]
    inner = [node for node in ops(graph, "gradient1") if "checkpointed-bwd" in node.scope]
    assert {graph.node_of[node.forward] for node in inner} == {loop}


def network(torch):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fn = torch.nn.ModuleDict({"a-b": torch.nn.Conv1d(2, 3, 2)})
            self.head = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(4, 2))

        def forward(self, signal):
            hidden = self.fn["a-b"](signal)
            return self.head(hidden)

    return Network()


@slow
def test_the_two_passes_of_the_backend_are_one_graph(torch, catalog):
    model = network(torch)
    compiled = torch.compile(model, backend="opweave", dynamic=True)
    for rows in (3, 6):
        model.zero_grad()
        compiled(signal := torch.randn(rows, 2, 5)).sum().backward()
    (subject,) = catalog.subjects()
    graph, passes = subject.outline.graph, subject.function()
    assert subject.name == "Network.forward"
    weights = [name for name, _ in model.named_parameters()]
    assert {x.label for x in passes.inputs} == {"signal", "output_0.grad", *weights}
    assert passes.output_names == ["output_0", *(f"{name}.grad" for name in weights)]

    heavy = [node for node in ops(graph, "forward") if node.rank == 0]
    assert [(node.scope, text_at(node.tensor.info.source)) for node in heavy] == [
        (("fn", "a-b"), 'hidden = self.fn["a-b"](signal)'),
        (("head", "1"), "return self.head(hidden)"),
    ]
    gradients = [node for node in ops(graph, "gradient1") if node.rank == 0]
    assert {graph.node_of[node.forward] for node in gradients} == set(heavy)

    timings, plan = subject.timed()
    assert timings.calls == 2
    assert {lead.pane for lead in plan.leads if lead} == {"forward", "gradient1"}
    assert timings.shapes[heavy[1].tensor][0] in (6, 18)
    run = plan.run.graph
    assert {node.title for node in run.nodes if node.role == "output"} == set(passes.output_names)
    assert {node.title for node in run.nodes if node.role == "input"} <= {x.name for x in passes.inputs}

    for part in (passes.forward, passes.backward):
        part.profiler._next_copy = 0
    model.zero_grad()
    (y := compiled(signal)).sum().backward()
    found = [Prober().value(passes, tensor) for tensor in (passes.outputs[0], passes.outputs[-1])]
    torch.testing.assert_close(list(map(torch.tensor, found)), [y, model.head[1].bias.grad])
    assert subject.profile(Prober()).rows


def test_an_infinite_residual_is_no_fault(catalog):
    x, saved, dy = (ow.input(name, (2,)) for name in ("x", "saved", "dy"))
    forward = ow.compile([x], [ow.atan(residual := ow.log(x)), residual], name="step")
    backward = ow.compile([saved, dy], dy / (1 + saved * saved))
    backward.handover = ow.importing.handover(forward, {saved: residual}, [1])
    backward(forward([0, 1])[1], [1, 1])
    (subject,) = catalog.subjects()
    assert (subject.name, subject.summary().problem) == ("step", None)
    assert subject.outline.graph.panes.keys() == {"forward", "gradient1"}
    forward([0, -1])
    assert "log(-1)" in subject.summary().problem


@slow
def test_a_model_from_transformers(torch, catalog):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "vocab_size": 9}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **sizes)).eval()
    compiled, tokens = torch.compile(model, backend="opweave"), torch.tensor([[1, 2, 3]])
    compiled(tokens).pooler_output.sum().backward()
    (subject,) = catalog.subjects()
    graph = subject.outline.graph
    assert subject.name == "BertModel.forward"
    assert {"input_ids", "pooler.dense.weight"} <= {x.label for x in subject.function().inputs}
    query = next(node for node in ops(graph, "forward") if node.scope[-1:] == ("query",) and node.rank == 0)
    assert query.scope == ("encoder", "layer", "0", "attention", "self", "query")
    assert text_at(query.tensor.info.source) == "compiled(tokens).pooler_output.sum().backward()"
    assert "self.query(" in linecache.getline(*query.tensor.info.source.inner)
    assert all(node.scope for node in ops(graph, "gradient1"))


@slow
def test_from_torch_has_the_module_tree(torch, catalog):
    imported = ow.from_torch(network(torch), (torch.ones(3, 2, 5),))
    loss = ow.sum(imported(x := ow.input("x", (3, 2, 5))))
    step = ow.compile([x], ow.gradients(loss, imported.variables))
    graph = catalog.subjects()[-1].outline.graph
    assert len(step.outputs) == 4
    for pane in ("forward", "gradient1"):
        places = {(n.scope, text_at(n.tensor.info.source)) for n in ops(graph, pane) if n.rank == 0}
        assert places == {
            (("fn", "a-b"), 'hidden = self.fn["a-b"](signal)'),
            (("head", "1"), "return self.head(hidden)"),
        }


_SCRIPT = """import torch
model = torch.compile(torch.nn.Sequential(torch.nn.Linear(2, 2)), backend="opweave")
model(torch.ones(1, 2)).sum().backward()

def length(x):
    return (x * x).sum().sqrt()

torch.compile(length, backend="opweave")(torch.zeros(2, requires_grad=True)).backward()
"""


@slow
def test_run_checks_a_script_that_never_imports_opweave(torch, tmp_path):
    (script := tmp_path / "train.py").write_text(_SCRIPT)
    command = [sys.executable, "-m", "opweave", "run", "--check-numerics", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.search(r"NumericsError: the gradient of sqrt gives inf: .*, at train.py:6\n", done.stderr)
    assert "Sequential.forward backward: 1 call" in done.stderr
    assert "0 train.py:3 (gradient)" in done.stderr
