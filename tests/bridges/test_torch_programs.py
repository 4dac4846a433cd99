"""A `to_torch` function in what PyTorch copies, saves, exports, compiles and batches."""

import copy
import io
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
same = torch.testing.assert_close


@ow.to_torch
@ow.elementwise
def sine(x):
    return math.sin(x)


def smoothed(x, w):
    y = ow.nn.softsign(x @ w)
    return (y[1:] + y[:-1]) / x.shape[0]


def their_smoothed(x, w):
    y = torch.nn.functional.softsign(x @ w)
    return (y[1:] + y[:-1]) / x.shape[0]


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, torch.nn.Parameter(torch.linspace(-1, 1, 6).reshape(3, 2))

    def forward(self, x):
        return self.function(x, self.w)


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.apply_gain = 2.0, ow.to_torch(self.scaled)

    def scaled(self, x):
        return self.gain * x


def rows(count):
    return torch.arange(count * 3.0).reshape(count, 3).cos().requires_grad_()


def value_and_gradient(function, x):
    y = function(x)
    return y, torch.autograd.grad((y * y).sum(), x)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture
def calls(monkeypatch):
    seen, call = [], ow.Function.__call__
    monkeypatch.setattr(ow.Function, "__call__", lambda f, *feeds: seen.append(f.name) or call(f, *feeds))
    return seen


def test_pickling():
    x, fed = rows(2), ow.input("x", (None, 3))
    functions = [sine, ow.to_torch(ow.sin), ow.to_torch(ow.compile([fed], ow.sin(fed)))]
    for function in functions:
        function(x)
        for twin in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
            same(value_and_gradient(twin, x), value_and_gradient(torch.sin, x))
    torch.save(Model(ow.to_torch(smoothed)), file := io.BytesIO())
    file.seek(0)
    same(torch.load(file, weights_only=False)(x), Model(their_smoothed)(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_method_goes_with_the_copy_of_its_object(duplicate):
    twin = duplicate(model := Gain())
    twin.gain = 3.0
    assert [m.apply_gain(torch.ones(1)).item() for m in (model, twin)] == [2, 3]


def test_a_spawned_worker():
    loader = torch.utils.data.DataLoader(
        rows(2).detach(), None, collate_fn=ow.to_torch(ow.sin), num_workers=1, multiprocessing_context="spawn"
    )
    same(torch.stack(list(loader)), rows(2).sin())


def test_dynamo_tells_two_functions_apart():
    apply = torch.compile(lambda f, x: f(x), backend="eager", fullgraph=True)
    x = rows(2)
    same([apply(ow.to_torch(f), x) for f in (ow.sin, ow.cos)], [x.sin(), x.cos()])


_LOADER = """
import sys, torch
import opweave_torch.bridge
x = torch.load(sys.argv[1] + "/x.pt")
model = torch.export.load(sys.argv[1] + "/model.pt2").module()
y = model(x)
second = torch.func.hessian(lambda x: (model(x) ** 2).sum())(x)
torch.save([y, torch.autograd.grad((y * y).sum(), x), second], sys.argv[1] + "/found.pt")
"""


def test_an_exported_file_in_another_process(tmp_path):
    dynamic = {"x": {0: torch.export.Dim("rows", min=3)}}
    program = torch.export.export(Model(ow.to_torch(smoothed)), (rows(4),), dynamic_shapes=dynamic)
    torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
    torch.save(x := rows(7), tmp_path / "x.pt")
    subprocess.run([sys.executable, "-c", _LOADER, tmp_path], check=True)
    model = Model(their_smoothed)
    second = torch.func.hessian(lambda x: (model(x) ** 2).sum())(x)
    same(torch.load(tmp_path / "found.pt"), [*value_and_gradient(model, x), second])


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_keeps_the_values_that_variables_had(strict):
    gain = ow.Variable(np.float32(2))
    model = Model(ow.to_torch(lambda x, w: gain * x @ w))
    dynamic = {"x": {0: torch.export.Dim("rows")}}
    exported = torch.export.export(model, (rows(4),), dynamic_shapes=dynamic, strict=strict).module()
    gain.assign(3)
    for x in (rows(1), rows(5)):
        same([exported(x), model(x)], [2 * x @ model.w, 3 * x @ model.w])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: x[::2], lambda x: x[::2]),
        (lambda x: x[:3], lambda x: x[:3]),
        (lambda x: ow.concat([x, x]).reshape(-1, 6), lambda x: torch.cat([x, x]).reshape(-1, 6)),
        (lambda x: ow.nn.softmax(x @ x.T), lambda x: (x @ x.T).softmax(-1)),
        (lambda x: ow.scan(lambda h, row: (h + row,) * 2, x[0] * 0, x)[1], lambda x: x.cumsum(0)),
    ],
)
def test_exported_results_whose_sizes_are_formulas(ours, theirs):
    function, dynamic = ow.to_torch(ours), {"x": {0: torch.export.Dim("rows", min=4)}}
    program = torch.export.export(Model(lambda x, _: function(x)), (rows(6),), dynamic_shapes=dynamic)
    same(value_and_gradient(program.module(), x := rows(9)), value_and_gradient(theirs, x))


def test_a_graph_that_cannot_be_loaded():
    for text, cause in [("0", "another process"), ("0:?", "damaged"), ("0:AAAA", "saved graph is cut short")]:
        with pytest.raises(ow.FileError, match=cause):
            torch.ops.opweave.call([rows(1)], text)
    with pytest.warns(UserWarning, match="function uses ops that no installed plugin publishes .sine"):
        torch.export.export(Model(ow.to_torch(lambda x, _: sine.function(x))), (rows(2),))


def compiled_dynamically(function):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, backend=backend, dynamic=True, fullgraph=True), graphs


def test_one_compiled_graph_serves_all_sizes():
    scaled = ow.to_torch(lambda x, n, gain: x * gain / n)
    model, theirs = Model(ow.to_torch(smoothed)), Model(their_smoothed)
    compiled, graphs = compiled_dynamically(lambda x: model(scaled(x, x.shape[0], 2.0)))
    for x in map(rows, (4, 5, 9)):
        same(value_and_gradient(compiled, x), value_and_gradient(lambda x: theirs(x * 2 / len(x)), x))
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] == 5 else x * 2,
        lambda x: x + 1 if x.shape[0] == x.shape[1] else x * 2,
        lambda x: x + 1 if x.shape[0] > 4 else x * 2,
        lambda x: sum(row for row in x),
    ],
)
def test_python_that_reads_a_dynamic_size(function):
    compiled, _ = compiled_dynamically(lambda x, f=ow.to_torch(function): f(x))  # noqa: B008
    for x in map(rows, (4, 5, 3, 6)):
        same(compiled(x), function(x))


def test_autocast():
    layer, x = torch.nn.Linear(3, 3), rows(4)
    model = torch.nn.Sequential(layer, Model(ow.to_torch(smoothed)))
    forms = [model, torch.compile(model, backend="aot_eager"), torch.export.export(model, (x,)).module()]
    with torch.autocast("cpu"):
        found, hidden = [form(x) for form in forms], layer(x)
    assert hidden.dtype == torch.bfloat16
    wanted = Model(their_smoothed)(hidden.float())
    gradient = torch.autograd.grad(wanted.sum(), x, retain_graph=True)
    for y in found:
        same((y, torch.autograd.grad(y.sum(), x, retain_graph=True)), (wanted, gradient))


@pytest.mark.parametrize("outer", [0, 1, 4])
def test_vmap_is_one_call(outer, calls):
    x, w = torch.randn(outer, 3, 3), torch.randn(3, 5, 2)

    def nested(f):
        return torch.vmap(torch.vmap(f, (None, 1)), (0, None))

    def gradient(f):
        return torch.func.grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1))

    for transform, count in [
        (nested, 1),
        (lambda f: nested(gradient(f)), 2),
        (lambda f: gradient(nested(f)), 2),
    ]:
        calls.clear()
        same(transform(ow.to_torch(smoothed))(x, w), transform(their_smoothed)(x, w))
        assert len(calls) == count


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorized_jacobians(strategy):
    arguments = rows(3), rows(3)
    found = torch.autograd.functional.jacobian(
        ow.to_torch(smoothed), arguments, vectorize=True, strategy=strategy
    )
    same(found, torch.autograd.functional.jacobian(their_smoothed, arguments))


@pytest.mark.parametrize("seed", range(3))
def test_random_nestings_of_transforms(seed):
    rng = np.random.default_rng(seed)
    functions, shapes = [ow.to_torch(smoothed), their_smoothed], [[4, 3], [3, 2]]
    for _ in range(3):
        if rng.random() < 0.4:
            which = int(rng.integers(2))
            functions = [torch.func.grad(lambda *xs, f=f: f(*xs).sin().sum(), which) for f in functions]
            continue
        axes = [int(rng.integers(len(shape) + 1)) for shape in shapes]
        axes = tuple(None if n == skipped else a for skipped in [rng.integers(3)] for n, a in enumerate(axes))
        size, place = int(rng.integers(1, 4)), int(rng.integers(2))
        shapes = [s if a is None else [*s[:a], size, *s[a:]] for s, a in zip(shapes, axes, strict=True)]
        functions = [torch.vmap(f, axes, place) for f in functions]
    arguments = [torch.tensor(rng.normal(size=shape)) for shape in shapes]
    same(*[f(*arguments) for f in functions])
