"""`ow.train`: layers that own their variables, optimizers that update them, and a loop that runs them."""

from opweave_train.attending import Attention, KeyValueCache, RotaryEmbedding
from opweave_train.clipping import clip_by_global_norm, global_norm
from opweave_train.containers import Sequential
from opweave_train.convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
)
from opweave_train.datasets import Images, as_data_set, load_digits, load_mnist
from opweave_train.dense import Dense, Flatten
from opweave_train.dropping import Dropout
from opweave_train.embedding import Embedding
from opweave_train.initializers import (
    Initializer,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    normal,
    ones,
    orthogonal,
    truncated_normal,
    uniform,
    zeros,
)
from opweave_train.layer import Layer
from opweave_train.loop import batches, fit, predict
from opweave_train.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from opweave_train.objective import Objective
from opweave_train.optimizer import Optimizer, OptimizerState
from opweave_train.optimizers import SGD, Adam, AdamW, RMSProp
from opweave_train.pooling import AvgPool1D, AvgPool2D, AvgPool3D, MaxPool1D, MaxPool2D, MaxPool3D, Resize
from opweave_train.recurrent import GRU, LSTM
from opweave_train.schedules import (
    Schedule,
    cosine_decay,
    exponential_decay,
    linear_decay,
    piecewise_constant,
    warmup,
)

__all__ = [
    "GRU", "LSTM", "SGD", "Adam", "AdamW", "Attention", "AvgPool1D", "AvgPool2D", "AvgPool3D", "BatchNorm",
    "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Dense", "Dropout",
    "Embedding", "Flatten", "GroupNorm", "Images", "Initializer", "KeyValueCache", "Layer", "LayerNorm",
    "MaxPool1D", "MaxPool2D", "MaxPool3D", "Objective", "Optimizer", "OptimizerState", "RMSNorm", "RMSProp",
    "Resize", "RotaryEmbedding", "Schedule", "Sequential", "as_data_set", "batches", "clip_by_global_norm",
    "cosine_decay", "exponential_decay", "fit", "global_norm", "glorot_normal", "glorot_uniform", "he_normal",
    "he_uniform", "linear_decay", "load_digits", "load_mnist", "normal", "ones", "orthogonal",
    "piecewise_constant", "predict", "truncated_normal", "uniform", "warmup", "zeros",
]  # fmt: skip
