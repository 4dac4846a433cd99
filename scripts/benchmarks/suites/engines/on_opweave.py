"""opweave under `jit`, with NumPy arrays fed at every call."""

import opweave as ow
from benchmarks import third_party
from benchmarks.engines import on_opweave
from benchmarks.engines.engine import Array
from benchmarks.suites.engines.primitives import Call, Transforming
from benchmarks.suites.workload import Problem


class Opweave(on_opweave.Opweave, Transforming):
    scan, vmap, hessian = staticmethod(ow.scan), staticmethod(ow.vmap), staticmethod(ow.hessian)
    solve_triangular = staticmethod(ow.linalg.solve_triangular)

    def value_and_gradient(self, problem: Problem) -> Call:
        compiled = ow.jit(ow.value_and_grad(lambda *arguments: problem.value(self, *arguments)))
        parameters, data = problem.parameters, problem.data
        return lambda: compiled(parameters, *data)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return ow.logsumexp(x, axis=axis)

    def segment_sum(self, rows: Array, segments: Array, count: int) -> Array:
        return ow.segment_sum(rows, segments, count)

    def depthwise_conv(self, images: Array, filters: Array) -> Array:
        return ow.nn.conv2d(images, filters, padding="SAME", groups=images.shape[-1])

    def mish(self, x: Array) -> Array:
        return third_party.mish(x)

    def pixel_shuffle(self, x: Array) -> Array:
        return third_party.pixel_shuffle(x, factor=2)

    def cubic_norm(self, x: Array) -> Array:
        return third_party.cubic_norm(x, axis=-1)

    def filter_bank(self, signals: Array, taps: Array) -> Array:
        return third_party.filter_bank(signals, taps)

    def leaky_memory(self, x: Array, keep: Array) -> Array:
        return third_party.leaky_memory(x, keep)
