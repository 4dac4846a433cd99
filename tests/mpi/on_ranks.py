"""`mpiexec -n N opweave run on_ranks.py NAME ARGS` calls one of these functions on every rank."""

import os
import sys
import time

import numpy as np

import opweave as ow

if sys.argv[1:] == ["early"]:
    assert os.environ["PMI_RANK"] == "0", "planted"

mpi = ow.mpi
rank, size = mpi.rank(), mpi.size()
equal = np.testing.assert_allclose


def collectives():
    everyone = np.random.default_rng(0).normal(size=(size, size, 2))
    pairs = [
        (mpi.all_reduce, lambda xs, r: xs.sum(0)),
        (lambda x: mpi.all_reduce(x, mean=True), lambda xs, r: xs.mean(0)),
        (lambda x: mpi.broadcast(x, 1), lambda xs, r: xs[1]),
        (mpi.all_gather, lambda xs, r: xs),
        (mpi.reduce_scatter, lambda xs, r: xs[:, r].sum(0)),
    ]
    for collective, alone in pairs:
        x, xs = ow.constant(everyone[rank]), ow.constant(everyone)
        found, wanted = [collective(x)], [alone(xs, rank)]
        own, total = ow.sin(found[0] + rank), [ow.sin(alone(xs, r) + r) for r in range(size)]
        for _ in range(3):
            dx, dxs = ow.gradients(own, x), ow.gradients(total, xs)
            found, wanted, own, total = [*found, dx], [*wanted, dxs[rank]], dx * dx, dxs * dxs
        for a, b in zip(ow.evaluate(found), ow.evaluate(wanted), strict=True):
            equal(a, b, 1e-9, 1e-9)
    for dtype in ("bool", "uint8", "int32", "float16", "complex64"):
        total, stacked, none = ow.evaluate(
            [mpi.all_reduce(x := np.ones((), dtype)), mpi.all_gather(x), mpi.all_reduce(np.ones(0, dtype))]
        )
        assert (total, stacked.shape, stacked.dtype, none.shape) == (size, (size,), dtype, (0,))
    assert mpi.shard(np.arange(4))[0].tolist() == [[0, 3], [1, 0], [2, 1]][rank]
    assert os.environ["OPWEAVE_THREADS"] == str(max(1, len(os.sched_getaffinity(0)) // size))


def order():
    """The ranks' plans differ: one has no rows, so that nothing needs its first sum."""
    x = ow.input("x", ("rows", 2))
    centred = x - mpi.all_reduce(x.sum(0) * 1)
    ow.evaluate(centred, {x: np.ones((rank, 2))})
    results = [
        centred,
        mpi.all_reduce(np.ones(3)),
        ow.zeros_like(mpi.all_gather(x.sum())),
        x[x > mpi.all_reduce(0.0)],
    ]
    found = ow.compile([x], results[::-1])(np.ones((rank, 2)))[::-1]
    assert [y.tolist() for y in found] == [[[0, 0]] * rank, [2] * 3, [0, 0], [1, 1] * rank]


def training(path, *cuts):
    rng, layers = np.random.default_rng(0), ow.train
    images, labels = rng.normal(size=(4, 8, 16, 16, 64)), rng.integers(3, size=(4, 8))
    ow.seed(rank)
    model = layers.Sequential(layers.Conv2D(64, 3, ow.tanh), layers.Flatten(), layers.Dense(3))
    x, y = ow.input("x", ("batch", 16, 16, 64)), ow.input("y", ("batch",), "int64")
    loss = ow.nn.softmax_cross_entropy(model(x), y).mean()
    optimizer = layers.SGD(0.01, 0.9, clip_norm=1)
    if size == 1:
        updates = optimizer.updates(loss, model.variables)
    else:
        weight = None if cuts == ("4",) else ow.shape(x)[0]
        updates = mpi.DataParallel(optimizer, bucket_bytes=1 << 17).updates(
            loss, model.variables, weight=weight
        )
    step = ow.compile([x, y], [], updates)
    for batch in zip(images, labels, strict=True):
        step(*(np.split(array, list(map(int, cuts)))[rank] for array in batch))
    np.savez(f"{path}_{rank}", *(variable.numpy() for variable in model.variables))


def failing(how):
    if rank == 1:
        if how == "exit":
            sys.exit(0)
        assert how == "shape", "planted"
    elif how == "raise":
        time.sleep(600)
    ow.evaluate(mpi.all_reduce(np.ones(rank + 1)))


globals()[sys.argv[1]](*sys.argv[2:])
