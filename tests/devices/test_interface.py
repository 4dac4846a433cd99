"""What the core promises to any device, and what it says of one that is declared wrongly."""

import numpy as np
import pytest
import typer

import opweave as ow
from opweave import backend
from opweave.cli.plugins import plugins


@pytest.fixture
def put(example, monkeypatch):
    """A function that makes an array on the example device, with only the members that it must declare."""

    class Resident(backend.DeviceArray):
        device = example

        def __init__(self, memory, spec):
            self.memory, self.shape, self.dtype = memory, spec.shape, spec.dtype

        def flat(self):
            return self.memory

    monkeypatch.setattr(example, "owns", lambda value: isinstance(value, Resident))
    monkeypatch.setattr(example, "borrow", lambda value: value)
    monkeypatch.setattr(example, "lend", Resident)
    return lambda values: Resident(np.float32(values), ow.Spec((len(values),), "float32"))


def test_a_devices_array_goes_wherever_an_array_does(put):
    x, n, array = ow.input("x", (2,)), ow.input("n", (), "int64"), put([1, -1])
    with pytest.raises(ow.NumericsError, match=r"log\(-1\)"):
        ow.compile([x], ow.log(x), device="numpy", check_numerics=True)(array)
    assert ow.compile([x, n], x[:n], device="numpy")(array, 1).numpy().tolist() == [1]
    assert ow.jit(lambda a: 2 * a, device="numpy")(array).tolist() == [2, -2]
    total = ow.compile([x], x.sum(), device="numpy")
    assert total.profile(array).calls
    assert float(total(array)) == 0
    variable = ow.Variable(np.zeros(2, "f"))
    variable.assign(array)
    assert variable.numpy().tolist() == [1, -1]
    with pytest.raises(ow.FeedError, match="the array is on the device 'numpy'"):
        ow.compile([x], x + 1)(array)


def test_a_device_never_holds_what_it_refuses(example, monkeypatch):
    def allocate(size, dtype):
        assert dtype != np.float64
        return np.empty(size, dtype)

    monkeypatch.setattr(example, "allocate", allocate)
    monkeypatch.setattr(example, "can_run", lambda node: all(x.dtype != "f8" for x in (node, *node.inputs)))
    x, table = ow.input("x", (2,)), ow.Variable(np.ones(2))
    step = ow.compile([x], [x + 1, ow.constant([1, 2], "float64")], {table: 2 * table}, device="numpy")
    assert [y.tolist() for y in step([1, 2])] == [[2, 3], [1, 2]]
    assert table.numpy().tolist() == [2, 2]


def test_an_op_runs_on_the_only_device_that_has_a_kernel_for_it():
    pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    first = ow.op(lambda x: ow.Spec((1,), x.dtype), name="first")

    @first.cuda
    def _(x, out):
        out[0] = x[0]

    x = ow.input("x", (2,))
    for device in ("cpu", "numpy"):
        assert ow.compile([x], first(x + 1) * 2, device=device)([3, 4]).tolist() == [8]


class Driverless(backend.Device):
    name = "driverless"

    def require(self):
        raise OSError("no driver")

    def build(self, program, context):
        raise AssertionError


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("math:pi", "must name an instance of backend.Device, not 3.14"),
        ("numpy_device:NumpyDevice", "must name an instance of backend.Device, not <class"),
        ("numpy_device:device", "must have the name of its entry point, not 'numpy'"),
    ],
)
def test_an_entry_point_that_names_no_such_device_is_broken(publish, value, cause):
    publish("odd", value)
    with pytest.raises(ow.PluginError, match=f"'odd' .* {cause}"):
        ow.compile([], ow.constant(1), device="odd")
    with pytest.raises(typer.Exit):
        plugins(strict=True)
    ow.check("math.tanh", only="CPU against NUMPY")


def test_a_device_that_cannot_start_is_named_and_stops_no_other(publish, monkeypatch):
    monkeypatch.setattr("numpy_device.driverless", Driverless(), raising=False)
    publish("driverless", "numpy_device:driverless")
    with pytest.raises(ow.DeviceError, match="'driverless' cannot be used: OSError: no driver"):
        ow.compile([], ow.constant(1), device="driverless")
    ow.check("math.tanh", only="CPU against NUMPY")


def test_a_method_that_is_missing_or_wrong_names_the_device(example, put, monkeypatch):
    x = ow.input("x", (2,))
    monkeypatch.delattr(example, "lend")
    with pytest.raises(ow.PluginError, match="'numpy' owns an array, so it must define lend"):
        ow.compile([x], x + 1, device="numpy")(put([1, 2]))
    monkeypatch.setattr(example, "build", lambda program, context: None)
    with pytest.raises(ow.PluginError, match="the device 'numpy' must return a Stage, not None"):
        ow.compile([x], x + 1, device="numpy")([1, 2])
