"""Compares an imported function with JAX's own results."""

import jax
import jax.ad_checkpoint
import jax.extend.core
import numpy as np

import opweave as ow


def _data(leaf):
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def assert_same(found, expected, rtol=None, atol=0.0):
    """The trees, shapes and dtypes must be equal, and each element close for its own size."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        if not hasattr(theirs, "dtype"):
            assert ours == theirs
            continue
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        a, b = _data(ours), _data(theirs)
        if np.issubdtype(b.dtype, np.inexact):
            np.testing.assert_allclose(a, b, rtol or (1e-10 if np.finfo(b.dtype).bits == 64 else 2e-5), atol)
        elif b.dtype != jax.dtypes.float0:
            np.testing.assert_array_equal(a, b)


def check(function, *args, rtol=None, atol=0.0, **kwargs):
    found = ow.jit(ow.from_jax(function))(*args, **kwargs)
    assert_same(found, jax.jit(function)(*args, **kwargs), rtol, atol)
    return found


def check_transformed(transform, function, *args, rtol=None, atol=0.0):
    """`transform(library, f)` must give the same with opweave around the import as with JAX."""
    found = ow.jit(transform(ow, ow.from_jax(function)))(*args)
    assert_same(found, jax.jit(transform(jax, function))(*args), rtol, atol)


def value_and_grad(library, function):
    return library.value_and_grad(function)


def tangent(library, function):
    return lambda x, *rest: library.jvp(lambda x: function(x, *rest), (x,), (x * x + 1,))


def second_gradient(library, function):
    return library.grad(lambda x: (library.grad(function)(x) ** 2).sum())


def hessian(library, function):
    return library.jacfwd(library.jacrev(function))


def gradient_for_each(library, function):
    return lambda x: library.vmap(library.grad(function))(x * np.arange(1, 4, dtype=x.dtype)[:, None])


def gradient_of_a_batch(library, function):
    return library.grad(lambda x: library.vmap(function)(x * np.arange(1, 4, dtype=x.dtype)[:, None]).sum())


def plain(_library, function):
    return function
