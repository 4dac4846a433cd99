"""The suite's models and engines, by name."""

from benchmarks.engines import OURS
from benchmarks.pytorch import convolutional_models, transformers_models

WORKLOADS = {**transformers_models.WORKLOADS, **convolutional_models.WORKLOADS}
BACKENDS = {OURS: OURS, "eager": None, "inductor": "inductor"}  # of `torch.compile`, by engine
TRAINING, INFERENCE = "training", "inference"
