"""`ow.train`: layers that own their variables, and optimizers that update them."""

from opweave_train.containers import Sequential
from opweave_train.convolution import Conv2D
from opweave_train.dense import Dense, Flatten
from opweave_train.initializers import (
    Initializer,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    ones,
    zeros,
)
from opweave_train.layer import Layer
from opweave_train.optimizers import SGD, Adam, Optimizer

__all__ = [
    "SGD",
    "Adam",
    "Conv2D",
    "Dense",
    "Flatten",
    "Initializer",
    "Layer",
    "Optimizer",
    "Sequential",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "ones",
    "zeros",
]
