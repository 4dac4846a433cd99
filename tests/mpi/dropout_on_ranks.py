"""Masks differ between the ranks, also after a new seed or a load. Weights and later noise agree."""

import sys

import numpy as np

import opweave as ow

mpi, path = ow.mpi, sys.argv[1]
ow.seed(0)
x, layer = ow.input("x", ("batch", 64)), ow.train.Dense(1)
mask = ow.nn.dropout(x) != 0
loss = layer(x * mask).sum()
optimizer = mpi.DataParallel(ow.train.SGD(0.1))
noisy = {
    w: new + ow.random.normal(size=w.shape) for w, new in optimizer.updates(loss, layer.variables).items()
}
step, ones = (
    ow.compile([x], [mask, mpi.all_gather(mask), mpi.all_gather(layer.weights)], noisy),
    np.ones((2, 64)),
)


def checked(function):
    ahead = function.probe(function.outputs[0], ones)
    own, masks, weights = function(ones)
    assert (ahead == own).all()
    assert 32 < (masks[0] != masks[1]).sum() < 96
    assert (weights[0] == weights[1]).all()
    return own


first = checked(step)
assert (checked(step) != first).any()
ow.seed(0)
assert (checked(step) == first).all()
if mpi.rank() == 1:
    ow.save(step, path)
ow.evaluate(mpi.all_reduce(0))
assert (checked(ow.load(path)) == checked(step)).all()
