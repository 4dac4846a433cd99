"""What the core asks of the GPU: what it can run, its memory, its transfers and its clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opweave.backend import FINITE, Context, Device, Program, Spec, Stage, Tensor, calls_c, is_region
from opweave_cuda import driver
from opweave_cuda.arrays import CudaArray, borrowed, is_on_gpu
from opweave_cuda.scalars import can_raise
from opweave_cuda.stage import LaunchList


class Cuda(Device):
    name = "cuda"

    @property
    def title(self) -> str:
        return "a GPU"

    def require(self) -> None:
        driver.require()

    def can_run(self, node: Tensor) -> bool:
        if is_region(node):
            return True
        return super().can_run(node) and not any(
            can_raise(f) or calls_c(f) for f in _code_that_the_cpu_could_run(node.op)
        )

    def build(self, program: Program, context: Context) -> Stage:
        driver.require()
        return LaunchList(program, context)

    def allocate(self, size: int, dtype: np.dtype) -> Any:
        return driver.allocate((size,), dtype)

    def view(self, memory: Any, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return driver.at(driver.address_of(memory) + offset, shape, dtype, memory)

    def upload(self, target: Any, array: np.ndarray) -> None:
        driver.upload(target, array)

    def download(self, source: Any, array: np.ndarray) -> None:
        driver.download(source, array)

    def copy(self, target: Any, source: Any) -> None:
        target.copy_to_device(source, stream=driver.stream())

    def synchronize(self, *, everything: bool = False) -> None:
        (driver.module() if everything else driver.stream()).synchronize()

    def owns(self, value: Any) -> bool:
        return is_on_gpu(value)

    def borrow(self, value: Any) -> CudaArray:
        return borrowed(value)

    def lend(self, flat: Any, spec: Spec) -> CudaArray:
        return CudaArray(driver.address_of(flat), spec.shape, spec.dtype, flat)

    def timestamp(self) -> Any:
        return driver.mark()

    def seconds_between(self, first: Any, second: Any) -> float:
        return driver.seconds_between(first, second)


def _code_that_the_cpu_could_run(op: Any) -> list[Callable[..., Any]]:
    op = getattr(op, "reduction", op)
    if op.kind == "general":
        return [op.kernels["cuda"]] if "cpu" in op.kernels else []
    if op.kind == "reduction":
        return [function for function in (op.function, op.enter_function, op.finish_function) if function]
    return [op.function] if op.kind == "elementwise" and op is not FINITE else []
