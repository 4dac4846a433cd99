"""Programs that are written in JAX, under `ow.from_jax` and `ow.jit`, with NumPy arrays fed at every call."""

from importlib.metadata import version

import jax
import numpy as np

import opweave as ow
from benchmarks.suites.engines.on_jax import Jax
from benchmarks.suites.engines.primitives import Call
from benchmarks.suites.workload import Problem, Program


class Imported(Jax):
    version = f"opweave {version('opweave')}"

    def value_and_gradient(self, problem: Problem) -> Call:
        compiled = ow.jit(ow.value_and_grad(ow.from_jax(lambda *arguments: problem.value(self, *arguments))))
        parameters, data = problem.parameters, problem.data
        return lambda: compiled(parameters, *data)

    def compiled(self, program: Program) -> Call:
        compiled = ow.jit(ow.from_jax(program.function))
        arguments = jax.tree.map(np.asarray, program.arguments)
        return lambda: compiled(*arguments)
