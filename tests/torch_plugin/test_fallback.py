"""What opweave lacks runs in PyTorch, and is named. A plugin may fill the gap."""

import warnings

import pytest
from torch_plugin.comparing import assert_like_eager, random, torch

import opweave as ow

pytestmark = pytest.mark.slow
CALLS = []


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()


def custom_cube(name):
    @torch.library.custom_op(f"fallback_tests::{name}", mutates_args=())
    def cube(x: torch.Tensor, factor: int) -> torch.Tensor:
        CALLS.append(x.stride())
        if x.isnan().any():
            raise ValueError("a NaN")
        return x**3 * factor

    cube.register_fake(lambda x, factor: torch.empty_like(x))
    cube.register_autograd(
        lambda context, dy: (3 * dy * context.saved_tensors[0] ** 2 * context.factor, None),
        setup_context=lambda ctx, inputs, output: (
            ctx.save_for_backward(inputs[0]) or setattr(ctx, "factor", inputs[1])
        ),
    )
    return cube


cube, warned_cube, converted_cube = map(custom_cube, ("cube", "warned", "converted"))


@torch.library.custom_op("fallback_tests::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@ow.torch.operator("fallback_tests.converted")
def _(x, factor):
    if factor < 0:
        raise ow.torch.UnsupportedError("the factor is negative")
    if x.shape[0] > 100:
        raise ow.torch.UnsupportedError("it is too long")
    return x**3 * factor if x.shape[0] > 2 else x * x * x * factor


def test_an_unknown_operator_runs_once_a_call_in_its_layout_and_has_its_gradient():
    CALLS.clear()
    assert_like_eager(
        lambda x: cube(x.t().sin(), 2).cos(), (random(3, 4),), left=["fallback_tests.cube.default"]
    )
    assert CALLS == [(1, 4)] * 2


def test_it_takes_sizes_that_vary():
    calls = [(random(n, 2),) for n in (3, 4, 5)]
    left = ["fallback_tests.cube.default"]
    assert len(assert_like_eager(lambda x: cube(x, x.shape[0]), *calls, left=left, dynamic=True)) == 2


def test_it_may_change_its_argument():
    def function(x):
        double_(x[1:])
        return x + 1

    assert_like_eager(function, (random(3, grad=False),), left=["higher_order.auto_functionalized_v2"])


def test_its_error_comes_through():
    with ow.torch.fallbacks(), pytest.raises(ValueError, match="a NaN"):
        torch.compile(lambda x: cube(x.log(), 1), backend="opweave")(-torch.ones(2))


def test_it_is_named_once_with_the_users_line():
    def function(x):
        return warned_cube(warned_cube(x, 1), 2)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for shape in (2,), (2, 2):
            torch.compile(function, backend="opweave")(torch.ones(shape))
    (warning,) = [w for w in caught if w.category is ow.torch.FallbackWarning]
    line = function.__code__.co_firstlineno + 1
    assert (warning.filename, warning.lineno) == (__file__, line)
    assert str(warning.message).startswith("fallback_tests.warned.default runs in PyTorch")


def test_a_fallback_can_be_an_error():
    function = torch.compile(lambda x: cube(x, 1), backend="opweave", options={"fallback": False})
    with pytest.raises(Exception, match=r"fallback_tests.cube.default: .*, at test_fallback.py:\d+"):
        function(torch.ones(2))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'fast'"):
        torch.compile(lambda x: x + 1, backend="opweave", options={"fast": True})(torch.ones(2))


def test_a_converter_may_come_from_outside_read_sizes_and_refuse():
    calls = [(random(n),) for n in (2, 3, 4)]
    assert len(assert_like_eager(lambda x: converted_cube(x, 2), *calls, dynamic=True)) == 2
    assert_like_eager(lambda x: converted_cube(x, -2), calls[0], left=["fallback_tests.converted.default"])
    left = ["fallback_tests.converted.default"]
    assert_like_eager(lambda x: converted_cube(x, 2), calls[0], (random(101),), left=left, dynamic=True)
    with pytest.raises(ow.PluginError, match="already has a converter"):
        ow.torch.operator("aten.item")(lambda x: x)


def test_effects_happen_in_order(capfd):
    def function(x):
        torch.ops.aten._print("one")
        torch.ops.aten._print("two")
        return x.sin()

    assert_like_eager(function, (random(2),), left=["aten._print.default"])
    assert capfd.readouterr().out.split() == ["one", "two"] * 2


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda x: x.to(torch.float8_e5m2).float(), random(3, grad=False), "no float8"),
        (lambda x: x * 2, torch.ones(3, device="meta"), "not on meta"),
    ],
)
def test_other_dtypes_and_devices_are_left_to_pytorch(function, x, reason):
    with ow.torch.fallbacks() as left:
        torch.testing.assert_close(torch.compile(function, backend="opweave")(x), function(x))
    (fallback,) = left
    assert fallback.name == "the whole graph"
    assert reason in fallback.reason
    assert fallback.origin.file == __file__
