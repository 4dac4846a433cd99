"""The CUDA device in numba-cuda's simulator, against the CPU."""

import collections
import gc
import itertools
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_alike

import opweave as ow
from opweave.dtypes import DTYPES
from opweave_cuda import driver
from opweave_cuda.arrays import borrowed
from opweave_cuda.source import KernelSource
from opweave_cuda.stage import LaunchList

pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")


def agree(build, *arrays, **options):
    xs = [ow.input(f"x{n}", array.shape, array.dtype) for n, array in enumerate(arrays)]
    ys = build(*xs)
    function = ow.compile(xs, ys, device="cuda", **options)
    on_cpu = ow.compile(xs, ys)
    assert_alike(function(*arrays), on_cpu(*arrays), 1e-5, on_cpu, arrays)
    return function


def devices(function):
    return [kernel.device for kernel, _ in function.timings().kernels]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for p in ow.registry.entries(ow.registry.PLUGINS) for name in ow.op_names(p)]
)
def test_every_op_forward_and_backward(name):
    ow.check(name, order=1, only="CPU against CUDA")


@pytest.mark.slow
def test_a_convnet_trains_as_on_the_cpu(rng):
    def trained(device):
        ow.seed(0)
        layers = ow.train
        model = layers.Sequential(
            *(layers.Conv2D(4, 3), layers.BatchNorm(), ow.nn.relu, layers.MaxPool2D(2)),
            *(
                layers.Conv2D(5, 3, ow.tanh, strides=2),
                layers.Flatten(),
                layers.Dropout(0.2),
                layers.Dense(3),
            ),
        )
        x, y = ow.input("x", ("batch", 6, 6, 2)), ow.input("y", ("batch",), "int64")
        loss = ow.nn.softmax_cross_entropy(model(x, training=True), y).mean()
        step = ow.compile([x, y], loss, layers.SGD(0.1, 0.9).updates(loss, model.variables), device=device)
        return [step(images[:n], labels[:n]) for n in (3, 4, 3)] + [v.numpy() for v in step.variables]

    images, labels = rng.normal(size=(4, 6, 6, 2)), rng.integers(3, size=4)
    for found, wanted in zip(trained("cuda"), trained("cpu"), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5)


@pytest.mark.slow
def test_with_blocks_of_a_real_gpus_size(monkeypatch, rng):
    monkeypatch.setattr(driver, "SIMULATOR", driver.GPU)
    a, b = rng.normal(size=(70, 19)), rng.normal(size=(19, 67))
    agree(lambda a, b: [a @ b + 1, a.sum(0), ow.nn.softmax(b[:3]), ow.cumsum(b[0])], a, b)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0, 1, 2, 5, 9, 33]), min_size=3, max_size=3), st.integers(0, 2), st.booleans()
)
def test_reductions_scans_and_products_of_any_shape(shape, axis, fuse):
    x = np.random.default_rng(0).normal(size=[min(shape[0], 2), *shape[1:]])
    agree(
        lambda x: [x.sum(axis), ow.nn.softmax(x, axis), ow.cumsum(x, axis, reverse=True), x @ x.mT, x.sum()],
        x,
        fuse=fuse,
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", sorted(DTYPES, key=str), ids=str)
def test_every_dtype(dtype, rng):
    def build(x, places):
        sums = [x @ x.T, ow.segment_sum(x, places, 3), ow.cumsum(x, 1), x * x + x]
        return [
            *sums,
            x.max(0),
            ow.nn.embedding.set_into(x, x[::-1], places),
            ow.astype(x, "u1"),
            ow.astype(x, bool),
        ]

    agree(build, rng.integers(0, 9, (4, 5)).astype(dtype), np.array([2, 0, 2, 2]))


def test_softmax_is_one_kernel_and_a_deep_product_is_shared(rng):
    assert devices(agree(lambda x: [ow.nn.softmax(x)], rng.normal(size=(3, 9)))) == [
        "transfer",
        "cuda",
        "transfer",
    ]
    assert devices(agree(lambda x: [x @ x.T + 1], rng.normal(size=(2, 300)))).count("cuda") == 2


def test_variables_stay_on_the_device_until_the_cpu_wants_them(monkeypatch):
    w = ow.Variable(np.ones(3))
    on_gpu, on_cpu = ow.compile([], [], {w: w * 2}, device="cuda"), ow.compile([], w, {w: w + 1})
    on_cpu(), on_gpu()
    with monkeypatch.context() as patch:
        for transfer in ("upload", "download"):
            patch.setattr(driver, transfer, None)
        on_gpu()
    assert on_cpu().tolist() == [8] * 3
    on_gpu()
    assert w.numpy().tolist() == [18] * 3
    w.assign([1, 2, 3])
    on_gpu()
    assert w.numpy().tolist() == [2, 4, 6]


def test_a_fault_is_reported_as_on_the_cpu_and_changes_nothing():
    table, count, ids = ow.Variable(np.ones((9, 2))), ow.Variable(0), ow.input("ids", (2,), "int64")
    updates = {table: table - ow.gradients(ow.nn.embedding(table, ids), table), count: count + 1}
    step = ow.compile([ids], [], updates, device="cuda")
    with pytest.raises(IndexError, match=r"embedding: index 9 is out of range for size 9, at test_simulated"):
        step([1, 9])
    step([1, 1])
    assert (table.numpy()[:4, 0].tolist(), count.numpy(), table.mirrors["cuda"]._spare) == (
        [1, -1, 1, 1],
        1,
        None,
    )


def test_a_nan_is_traced_on_the_device():
    x = ow.input("x", (2,))
    with pytest.raises(ow.NumericsError, match=r"log gives nan at index \(1,\)"):
        ow.compile([x], ow.log(x).sum(), device="cuda", check_numerics=True)([1, -1])


def test_what_has_no_kernel_runs_on_the_cpu():
    @ow.elementwise
    def checked(x):
        if x < 0:
            raise ValueError("negative")
        return x

    twice = ow.op(lambda x: x.spec, name="twice")

    @twice.cpu
    def _(x, out):
        out[:] = 2 * x

    function = agree(lambda x: [checked(twice(x + 1)) * 3, x, x[x > 0]], np.arange(3.0))
    with pytest.raises(ValueError, match="checked: negative"):
        function(np.full(3, -5.0))
    function = agree(lambda x: [twice(x + 1) * 3], np.arange(3.0))
    assert devices(function) == ["transfer", "cuda", "transfer", "cpu", "transfer", "cuda", "transfer"]
    kernels = [kernel for kernel, _ in function.timings().kernels]
    assert all(a.writes[0].key in {m.key for m in b.reads} for a, b in itertools.pairwise(kernels))
    assert "def kernel" in kernels[1].code()["numba.cuda"]


@pytest.mark.parametrize("default", ["cpu", "cuda"])
def test_a_table_on_the_cpu_under_a_layer_on_the_gpu(default):
    ids = ow.input("ids", (2,), "int64")
    with ow.device("cpu"):
        table = ow.Variable(np.ones((900, 2)))
    rows = table[ids]
    with ow.device("cuda"):
        w = ow.Variable(np.full((2, 2), 3.0))
        loss = ow.sum(rows @ w)
    step = ow.compile([ids], loss, ow.train.SGD(0.5).updates(loss, [table, w]), device=default)
    step.start_timing()
    assert step([5, 5]) == 24
    assert (table.numpy()[4:7, 0].tolist(), w.numpy()[0, 0]) == ([1, -5, 1], 2)
    assert (table.mirrors, len(table._buffers)) == ({}, 1)
    assert (
        max(kernel.reads[0].nbytes for kernel, _ in step.timings().kernels if kernel.device == "transfer")
        == 32
    )


class Lent:
    """In the simulator, the GPU's memory is the host's."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__


class Packed:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: (2, 0)


@pytest.mark.parametrize("lend", [Lent, Packed])
def test_arrays_on_the_gpu_go_in_and_out_without_a_copy(lend, monkeypatch):
    x, data = ow.input("x", ("n", 2)), np.arange(6, dtype="f").reshape(3, 2)
    function = ow.compile([x], [x * 2, x], device="cuda")
    first, same = function(lend(data))
    assert borrowed(lend(data)).address == data.ctypes.data != same.address
    with monkeypatch.context() as patch:
        for transfer in ("upload", "download"):
            patch.setattr(driver, transfer, None)
        second, _ = function(Packed(first))
    np.testing.assert_array_equal(
        [first.numpy(), np.asarray(second), same.numpy()], [2 * data, 4 * data, data]
    )
    assert second.__cuda_array_interface__["data"][0] == borrowed(Packed(second)).address
    for wrong, message in ((data[::2], "must be contiguous"), (data.astype("d"), "must be float32")):
        with pytest.raises(ow.FeedError, match=message):
            function(lend(wrong))
    with pytest.raises(ow.FeedError, match="the array is on a GPU"):
        ow.compile([x], x)(lend(data))


def test_the_checker_compares_the_devices():
    op = ow.op(lambda x: x.spec, name="planted")

    @op.cpu
    def _(x, out):
        out[:] = x

    @op.cuda
    def _(x, out, *, part):
        out[part[0]] = abs(x[part[0]])

    op.samples(lambda rng: [rng.normal(size=9)])
    with pytest.raises(ow.CheckError, match="CPU against CUDA") as caught:
        ow.check(op)
    assert caught.value.sample.attrs["x"].item() < 0


def test_an_outgrown_arena_is_freed():
    x = ow.input("x", ("n",))
    function = ow.compile([x], x - x.sum(), device="cuda")
    function(np.ones(2))
    first = weakref.ref(function._plans._contexts["cuda"].arena.memory)
    function(np.ones(200))
    gc.collect()
    assert first() is None
    assert function(np.ones(2)).tolist() == [-1, -1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64"])
def test_an_overflow_fails_the_check_and_the_next_step_passes(dtype):
    x = ow.input("x", (2,), dtype)
    function = ow.compile([x], x * x, device="cuda", check_numerics=True)
    with pytest.raises(ow.NumericsError, match="multiply gives"):
        function([1, np.finfo(dtype).max])
    assert function([2, 3]).tolist() == [4, 9]


def test_a_hand_written_kernel_that_can_raise_runs_on_the_cpu():
    def kernel(x, out, *, part):
        for i in ow.share(part, len(x)):
            if x[i] < 0:
                raise ValueError("negative")
            out[i] = x[i]

    op = ow.op(lambda x: x.spec, name="guarded")
    op.cuda(op.cpu(kernel))
    assert devices(agree(lambda x: [op(x)], np.ones(2))) == ["cpu"]


def test_many_sums_in_one_kernel_fit_a_real_gpus_shared_memory(monkeypatch):
    declared = collections.Counter()
    shared = KernelSource.shared

    def counted(source, size, dtype):
        declared[source] += size * dtype.itemsize
        return shared(source, size, dtype)

    monkeypatch.setattr(driver, "SIMULATOR", driver.GPU)
    monkeypatch.setattr(KernelSource, "shared", counted)
    monkeypatch.setattr(LaunchList, "_launch", lambda *args, **options: None)
    x = ow.input("x", (512, 1024), "complex128")
    ow.compile([x], [(x + k).sum(1) for k in range(16)], device="cuda")(np.ones(x.shape))
    assert 24 * 1024 < max(declared.values()) <= 48 * 1024


def test_bfloat16_is_rounded_as_on_the_cpu(rng):
    x = np.float32([*rng.normal(size=8) * 1e-39, 257, 259, np.nan, 3.4e38, *rng.normal(size=8)]).reshape(4, 5)
    agree(lambda x, half: [ow.astype(x, "bfloat16"), half * 3], x, x[3].astype("bfloat16"))
    assert (
        ow.jit(ow.matmul, device="cuda", precision="bfloat16")(*np.full((2, 2, 2), 257, "f")).max()
        == 2 * 256**2
    )
