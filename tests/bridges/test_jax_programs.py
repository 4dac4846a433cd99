"""A `to_jax` function in what JAX batches and shards."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")


def ours(x, w):
    return ow.nn.softsign(x @ w)


def theirs(x, w):
    return jax.nn.soft_sign(x @ w)


def same(found, wanted):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9, strict=True), found, wanted)


def gradient(f):
    return jax.grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1))


@pytest.fixture(autouse=True)
def _with_64_bits():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("outer", [0, 4])
def test_vmap_is_one_call(outer, monkeypatch):
    rng, calls, call = np.random.default_rng(0), [], ow.Function.__call__
    monkeypatch.setattr(ow.Function, "__call__", lambda f, *feeds: calls.append(f.name) or call(f, *feeds))
    x, w = rng.normal(size=(outer, 3, 3)), rng.normal(size=(3, 5, 2))

    def nested(f):
        return jax.vmap(jax.vmap(f, (None, 1)), (0, None))

    for transform, count in [
        (nested, 1),
        (lambda f: nested(gradient(f)), 2),
        (lambda f: gradient(nested(f)), 2),
    ]:
        function, wanted = transform(ow.to_jax(ours)), jax.jit(transform(theirs))(x, w)
        calls.clear()
        same(function(x, w), wanted)
        assert len(calls) == count
        same(jax.jit(function)(x, w), wanted)


def test_pickling():
    x = np.eye(2)
    same(pickle.loads(pickle.dumps(ow.to_jax(ours)))(x, x), theirs(x, x))


def on_two_devices():
    jax.config.update("jax_enable_x64", True)
    spec, rng = jax.sharding.PartitionSpec, np.random.default_rng(0)
    x, w = rng.normal(size=(4, 3)), rng.normal(size=(3, 2))
    mesh = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,))

    def sharded(f, **options):
        return jax.shard_map(f, mesh=mesh, in_specs=(spec("rows"), spec()), out_specs=spec("rows"), **options)

    function, wanted = ow.to_jax(ours), gradient(theirs)(x, w)
    same(sharded(function)(x, w), theirs(x, w))
    for form in (
        sharded(function),
        sharded(function, check_vma=False),
        sharded(jax.vmap(function, (0, None))),
    ):
        same(jax.jit(gradient(form))(x, w), wanted)
    same(gradient(sharded(function))(x, w), wanted)
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))):
        same(jax.jit(gradient(function))(jax.device_put(x, spec("rows")), w), wanted)


def test_sharding():
    subprocess.run([sys.executable, __file__], check=True, env={**os.environ, "JAX_NUM_CPU_DEVICES": "2"})


if __name__ == "__main__":
    on_two_devices()
