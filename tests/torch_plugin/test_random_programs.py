"""Seeded random programs of views, updates in place and arithmetic, against eager mode."""

import random as python_random

import pytest
from torch_plugin.comparing import assert_like_eager, random, torch

pytestmark = pytest.mark.slow

# All tensors are square, so that any two go together.
VALUES = [
    "{a} * {b}",
    "{a} + {b}[1]",
    "({a} @ {b}).tanh()",
    "{a}.sin()",
    "{a}.clone()",
    "{a}.softmax(0)",
    "{a}.flip(1) - {b}.mean(1, keepdim=True)",
    "torch.cat([{a}[:1], {b}[1:]])",
    "torch.where({a} > 0.1, {a}, {b}.detach())",
    "{a}.cumsum(0) / {a}.shape[0]",
]
VIEWS = ["{a}.t()", "{a}[:]", "{a}.unsqueeze(1).squeeze(1)", "{a}[None].permute(2, 0, 1)[:, 0]"]
UPDATES = [
    "{a}.add_({b} * 0.5)",
    "{a}[1:].mul_(0.5)",
    "{a}[:, 0].copy_({b}[2] + 1)",
    "{a}.diagonal().zero_()",
    "{a}[::2, 1:].sub_(1)",
    "{a}.narrow(0, 2, 2).neg_()",
    "{a}[torch.tensor([2, 0])] = {b}[:2] * 2",
    "{a}.masked_fill_({b} > 0.7, 0.25)",
]
RESULTS = ["{a}", "{a}[1]", "{a}[:, 1:]", "{a}.sum()"]


def program(seed):
    """Return the source of `f(x, w, v)`. Of these it updates only `x`, which needs no gradient."""
    rng = python_random.Random(seed)
    names, lines = ["x", "y", "z"], ["y = w * 1", "z = v + 1"]
    for number in range(rng.randint(4, 10)):
        kind = rng.choice([VALUES, VIEWS, UPDATES])
        # What autograd saves must not be updated later, so values read and give copies.
        a, b = (rng.choice(names) + ".clone()" * (kind is VALUES) for _ in range(2))
        line = rng.choice(kind).format(a=a, b=b)
        if kind is not UPDATES:
            line = f"t{number} = ({line}){' * 1' * (kind is VALUES)}"
            names.append(f"t{number}")
        lines.append(line)
    results = ", ".join(rng.choice(RESULTS).format(a=name) for name in [names[-1], *rng.sample(names, 2)])
    return "def f(x, w, v):\n    " + "\n    ".join([*lines, f"return {results}"])


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program(seed):
    names = {"torch": torch}
    print(source := program(seed))
    exec(source, names)
    grad, dynamic = seed % 3 > 0, seed % 8 == 7
    calls = [
        (random(n, n, grad=False, seed=seed), random(n, n, grad=grad), random(n, n, grad=grad, seed=seed + 1))
        for n in ((4, 5) if dynamic else (4,))
    ]
    assert_like_eager(names["f"], *calls, dynamic=dynamic)
