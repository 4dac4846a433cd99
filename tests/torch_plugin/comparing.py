"""Runs a program in eager mode and through the backend, and compares all that a caller can see."""

import contextlib
import copy

import pytest

import opweave as ow

torch = pytest.importorskip("torch")
pytree = pytest.importorskip("torch.utils._pytree")


def tensors_in(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def random(*shape, grad=True, seed=None):
    generator = torch.Generator().manual_seed(len(shape) + sum(shape) if seed is None else seed)
    return torch.randn(shape, generator=generator).requires_grad_(grad)


def observed(function, arguments, state=()):
    """The results, the arguments and state after the call, and the gradients of a weighted sum."""
    results = function(*arguments)
    sources = [x for x in (*tensors_in(arguments), *state) if x.requires_grad and x.is_leaf]
    targets = [y for y in tensors_in(results) if y.requires_grad]
    upstream = [random(*y.shape, grad=False, seed=n).to(y.dtype) for n, y in enumerate(targets)]
    gradients = (
        torch.autograd.grad(targets, sources, upstream, materialize_grads=True) if targets and sources else ()
    )
    return results, tensors_in(arguments), list(state), gradients


def layout(tensors):
    """The strides that matter, and which of the tensors share memory."""
    strides = [[step for n, step in zip(x.shape, x.stride(), strict=True) if n > 1] for x in tensors]
    memory = [x.untyped_storage().data_ptr() if x.numel() else object() for x in tensors]
    return strides, [memory.index(address) for address in memory], [x.requires_grad for x in tensors]


def assert_like_eager(function, *calls, left=(), **settings):
    """Each call is a tuple of arguments, and `left` names what PyTorch runs. Returns opweave's functions."""
    torch._dynamo.reset()
    is_module = isinstance(function, torch.nn.Module)
    twin = copy.deepcopy(function) if is_module else function
    compiled, functions = torch.compile(twin, backend="opweave", **{"fullgraph": True, **settings}), []
    with ow.torch.fallbacks() as fallbacks, contextlib.ExitStack() as stack:
        stack.callback(ow.on_compile(functions.append))
        for arguments in calls:
            states = [[*f.parameters(), *f.buffers()] if is_module else [] for f in (function, twin)]
            wanted = observed(function, copy.deepcopy(arguments), states[0])
            found = observed(compiled, copy.deepcopy(arguments), states[1])
            torch.testing.assert_close(found, wanted, equal_nan=True)
            assert layout(tensors_in(found[:2])) == layout(tensors_in(wanted[:2]))
    assert {fallback.name for fallback in fallbacks} == set(left), list(map(str, fallbacks))
    return functions
