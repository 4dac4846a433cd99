"""Sizes that vary or that data decides, Python numbers, and PyTorch's loops and branches."""

import math

import pytest
from torch_plugin.comparing import assert_like_eager, random, torch

pytestmark = pytest.mark.slow
nn, F = torch.nn, torch.nn.functional


def test_one_conversion_serves_many_sizes():
    model = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    calls = [(random(batch, length, 8),) for batch, length in ((3, 5), (4, 7), (2, 6))]
    assert len(assert_like_eager(model, *calls, dynamic=True)) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.flatten()[1:].cumsum(0) / x.shape[0],
        lambda x: x * x.shape[1] ** -0.5 + math.sqrt(x.shape[0]),
        lambda x: (torch.cat([x, x[: x.shape[0] // 2]]).sin(), x.shape[0] * 2),
        lambda x: (x + torch.arange(x.shape[1])).sum(0).expand(x.shape[0], -1),
        lambda x: (x.t()[1:], x.mean()),
    ],
)
def test_formulas_of_sizes(function):
    assert len(assert_like_eager(function, *[(random(n, n + 3),) for n in (4, 5, 9)], dynamic=True)) == 2


def test_numbers_that_change():
    calls = [(random(3), n, rate) for n, rate in ((2, 0.5), (3, 0.25), (7, 0.125), (-4, 1.5), (5, 2.5))]
    assert len(assert_like_eager(lambda x, n, rate: (x * n).sin() * rate, *calls)) <= 6


def test_a_number_that_is_a_size():
    calls = [(random(3), n) for n in (2, 4, 7, 5)]
    assert len(assert_like_eager(lambda x, n: x.repeat(n).sin() + torch.ones(3 * n), *calls)) <= 4


def by_item(x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return torch.ones(count).sum() * x * count + x.detach().max().item()


@pytest.mark.parametrize("function", [lambda x: x[x > 0].sin(), lambda x: x.nonzero() + 1, by_item])
def test_sizes_that_data_decides(function):
    assert_like_eager(
        function, *[(random(7, seed=n),) for n in range(3)], (torch.full((7,), -1.0, requires_grad=True),)
    )


def test_graph_breaks():
    def function(x):
        y = x.sin()
        return y.exp() if y.sum() > 0 else y * y

    assert_like_eager(
        function, (random(3).abs().detach().requires_grad_(),), (-torch.ones(3),), fullgraph=False
    )


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin() @ x, lambda x: x * 2, (x,))


def loop(x):
    def body(count, y):
        return count + 1, (y @ x).tanh()

    return torch.while_loop(lambda count, y: count < 3, body, (torch.tensor(0), x + 1))[1]


def scanned(x):
    return torch._higher_order_ops.scan(lambda h, row: ((h @ x + row).tanh(), h * 2), x[0] * 1, x * 2)


def mapped(x):
    return torch._higher_order_ops.map(lambda row, w: row @ w, x * 2, x)


def associative(x):
    return torch._higher_order_ops.associative_scan(lambda a, b: a * b, x, 0, combine_mode="generic")


@torch.compiler.nested_compile_region
def region(x):
    return (x @ x).sin()


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("function", [branch, loop, scanned, mapped, lambda x: region(region(x))])
def test_loops_and_branches(function, grad):
    x = random(3, 3, grad=False)
    assert_like_eager(function, (x.clone().requires_grad_(grad),), ((-x).requires_grad_(grad),))


def test_an_associative_scan():
    assert_like_eager(associative, (random(4, 3, grad=False),))


def test_an_assertion_in_a_branch_counts_only_there():
    def checked(x):
        torch._assert_async(x[0] > 0, "not positive")
        return x * 2

    function = torch.compile(lambda x: torch.cond(x[1] > 0, checked, torch.neg, (x,)), backend="opweave")
    assert function(torch.tensor([-1.0, -1])).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="not positive"):
        function(torch.tensor([-1.0, 1]))
