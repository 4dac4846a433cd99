"""Loops and branches on the CUDA device in numba-cuda's simulator, against the CPU."""

import itertools
import signal

import numpy as np
import pytest

import opweave as ow
from opweave import backend
from opweave.execution.partition import partition
from opweave.graph.node_type import results
from opweave_cuda import driver, regions, stacks

pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")

VECTOR = np.array([0.5, -0.75, 1.25])


def compiled(build, *arrays, device="cuda", **options):
    xs = [ow.input(f"x{n}", np.shape(a), np.asarray(a).dtype) for n, a in enumerate(arrays)]
    return ow.compile(xs, build(*xs), device=device, **options)


def agree(build, *arrays, **options):
    """Return the devices of the loops and branches."""
    function = compiled(build, *arrays, **options)
    found, wanted = (
        ow.tree_flatten(f(*arrays))[0] for f in (function, compiled(build, *arrays, device="cpu"))
    )
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, strict=True)
    return region_devices(function)


def region_devices(function):
    kernels = [kernel for kernel, _ in function.timings().kernels]
    return {k.device for k in kernels if any(tensor.op.kind == "region" for tensor in k.tensors)}


def scanned(x, **options):
    def step(carry, item):
        a, b = carry
        return (b, ow.sin(a * item) + b), a * item

    (a, b), ys = ow.scan(step, (x, x * 2), x, **options)
    return a.sum() + (b * ys).sum()


def grown(x):
    return ow.while_loop(lambda y: (y * y).sum() < 20, lambda y: y * 1.5 + ow.sin(x * y) / 8, x).sum()


def nested(x):
    def step(total, item):
        return ow.cond(item > 0, lambda: total + grown(x * item), lambda: total * item), None

    return ow.scan(step, x[0], x)[0]


def written_in_place(x):
    def step(i, y):
        y = ow.cond(i % 2 == 0, lambda y: ow.index_set(y, i + 9, y[i - 1] * x[0]), lambda y: y, y)
        y = ow.fori_loop(0, 2, lambda j, y: ow.index_set(y, j, y[j + 1] + x[j]), y)
        return ow.index_set(y, i, y[i - 1] * x[1])

    return (ow.fori_loop(1, 4, step, ow.ones(130, "float64") * x[2]) ** 2).sum()


slow = pytest.mark.slow
CASES = [
    pytest.param(scanned, id="scan"),
    pytest.param(grown, id="while"),
    pytest.param(written_in_place, id="in place"),
    pytest.param(nested, id="nested", marks=slow),
    pytest.param(lambda x: scanned(x[:2], reverse=True), id="reverse", marks=slow),
    pytest.param(lambda x: scanned(ow.concatenate([x, x]), checkpoints=2), id="checkpoints", marks=slow),
    pytest.param(lambda x: grown(x * 9), id="no step", marks=slow),
    pytest.param(lambda x: ow.vmap(grown)(x).sum(), id="ragged", marks=slow),
    pytest.param(lambda x: ow.grad(grown)(x).sum(), id="second order", marks=slow),
    pytest.param(lambda x: ow.checkpoint(scanned)(x) ** 2, id="checkpoint", marks=slow),
    pytest.param(
        lambda x: ow.switch(ow.argmax(x), [ow.sin, ow.cos, ow.exp], x).sum(), id="switch", marks=slow
    ),
    pytest.param(
        lambda x: ow.fori_loop(0, ow.argmax(x), lambda i, y: y * x + i, x).sum(), id="fed", marks=slow
    ),
    pytest.param(
        lambda x: ow.scan(lambda h, _: (ow.nn.softmax(h @ h), h), x[:, None] * x, length=2)[1].max(),
        id="products",
        marks=slow,
    ),
]


@pytest.mark.parametrize("fuse", [True, pytest.param(False, marks=slow)])
@pytest.mark.parametrize("function", CASES)
def test_value_and_gradient(function, fuse):
    assert agree(ow.value_and_grad(function), VECTOR, fuse=fuse) == {"cuda"}


def test_a_loop_of_known_length_never_waits_and_copies_its_carry_once(monkeypatch):
    def build(x):
        return ow.fori_loop(1, 6, lambda i, y: ow.index_set(y, i, y[i - 1] * 2), x)

    function, calls = compiled(build, np.ones(200)), []
    function(np.ones(200))
    for name in ("upload", "download", "copy"):
        real = getattr(driver, name)
        monkeypatch.setattr(
            driver, name, lambda *a, name=name, real=real: calls.append((name, a)) or real(*a)
        )
    assert function(np.ones(200))[:7].tolist() == [1, 2, 4, 8, 16, 32, 1]
    moves = [name for name, args in calls if name != "copy" or args[0] != args[1]]
    assert moves == ["upload", "upload", "copy", "download", "download"]  # with the status, up and down
    (kernel,) = (kernel for kernel, _ in function.timings().kernels if kernel.device == "cuda")
    assert "def kernel" in kernel.code()["numba.cuda"]


def test_a_vmap_of_small_loops_takes_all_examples_at_once(monkeypatch):
    reads, read = [], regions._read
    monkeypatch.setattr(regions, "_read", lambda *args: reads.append(args) or read(*args))
    doubled = ow.vmap(lambda a: ow.while_loop(lambda y: y < 2, lambda y: y * 2, a))
    assert agree(doubled, np.linspace(1, 3, 100)) == {"cuda"}
    assert sum(dtype.kind == "b" for _, dtype in reads) == 2  # the conditions around its one step


def test_the_earliest_fault_is_reported_and_changes_nothing():
    table, ids = ow.Variable(np.arange(4.0)), ow.input("ids", (3, 2), "int64")
    total, _ = ow.scan(lambda c, k: (table[k[0]] + (table[:3] * c)[k[1]], None), table[0], ids)
    step = ow.compile([ids], total, {table: table + 1}, device="cuda")
    for wrong, message in (
        ([[0, 7], [8, 9], [8, 0]], "7 .* size 3"),
        ([[5, 0], [6, 9], [0, 0]], "5 .* size 4"),
    ):
        with pytest.raises(IndexError, match=f"index {message}, at test_regions"):
            step(wrong)
    assert (step([[1, 1]] * 3), table.numpy().tolist()) == (3, [1, 2, 3, 4])


def test_a_fault_ends_a_while_loop():
    function = compiled(lambda x: ow.while_loop(lambda i: x[i] < 9, lambda i: i + 1, 0), VECTOR)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        function(VECTOR)


def test_ctrl_c_ends_a_while_loop_and_changes_nothing(monkeypatch):
    w, limit = ow.Variable(1.0), ow.input("limit", ())
    step = ow.compile([limit], [], {w: ow.while_loop(lambda y: y < limit, lambda y: y + 1, w)}, device="cuda")
    reads, read = itertools.count(), regions._read

    def interrupted(*args):
        if next(reads) == 3:
            signal.raise_signal(signal.SIGINT)
        return read(*args)

    monkeypatch.setattr(regions, "_read", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step(np.inf)
    assert w.numpy() == 1
    step(3)
    assert w.numpy() == 3


def test_stacks_grow_until_the_gpu_is_full(monkeypatch):
    monkeypatch.setattr(stacks, "_CHUNK_BYTES", 16)
    function = compiled(ow.grad(lambda a: ow.while_loop(lambda y: y < 30, lambda y: y * a, a)), 2.0)
    assert function(2.0) == 5 * 2**4

    def full(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(driver, "allocate", full)
        with pytest.raises(MemoryError, match=r"no room for more than 4 steps.*at test_regions"):
            function(1.0)
    assert function(2.0) == 5 * 2**4


@ow.elementwise
def positive(x):
    if x < 0:
        raise ValueError("negative")
    return x


@ow.custom_gradient
def checked_backwards(x):
    return x * 1.5, lambda dy: positive(dy) * 1.5


def test_loops_that_share_a_stack_share_a_device():
    def root(x, step):
        return ow.while_loop(lambda y: y < 9, lambda y: step(y) * y, x)

    def placed(x):
        with ow.device("cuda"):
            return root(x, checked_backwards)

    assert agree(ow.value_and_grad(lambda x: root(x, checked_backwards)), 1.0) == {"cpu"}
    assert agree(ow.value_and_grad(placed), 1.0, device="cpu") == {"cpu"}


def test_a_stack_that_leaves_a_program_is_made_on_the_cpu():
    programs = []
    with backend.pipeline.observing(lambda name, ir: name == "stack sums" and programs.append(ir)):
        compiled(ow.grad(grown), VECTOR, device="cpu")(VECTOR)
    forward = next(node for node in ow.walk(programs[-1].roots) if backend.is_region(node))
    devices = list(map(backend.device_named, ["cpu", "cuda"]))

    def device_for(result):
        parts = partition(backend.Program(programs[-1].inputs, (result,)), devices, "cuda")
        return parts[-1].device.name

    steps, *_, stack = results(forward)
    assert (device_for(steps), device_for(stack)) == ("cuda", "cpu")


def test_a_stack_outlasts_a_turn_of_the_cpu():
    assert agree(ow.grad(lambda x: checked_backwards(grown(x)) ** 2), VECTOR) == {"cuda"}


def test_a_placement_in_a_body_moves_the_loop():
    def step(_, y):
        with ow.device("cuda"):
            return y * y

    assert agree(lambda x: ow.fori_loop(0, 2, step, x), VECTOR, device="cpu") == {"cuda"}


def test_an_op_with_only_a_cuda_kernel_takes_its_loop_along():
    doubled = ow.op(lambda x: x.spec, name="doubled")

    @doubled.cuda
    def _(x, out, *, part):
        out[part[0]] = 2 * x[part[0]]

    function = compiled(lambda x: ow.fori_loop(0, 3, lambda _, y: doubled(y), x), VECTOR, device="cpu")
    assert function(VECTOR).tolist() == (8 * VECTOR).tolist()
    mixed = compiled(lambda x: ow.fori_loop(0, 3, lambda _, y: positive(doubled(y)), x), VECTOR)
    with pytest.raises(
        ow.DeviceError, match=r"fori_loop: .* cpu cannot run doubled and cuda cannot run positive"
    ):
        mixed(VECTOR)
