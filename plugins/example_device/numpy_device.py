"""A device that interprets opweave's loop nests with NumPy. It is slow, and shows what a device must do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave import backend as ir


class NumpyDevice(ir.Device):
    """The base class already allocates, copies and times NumPy arrays, and leaves general ops to the CPU."""

    name = "numpy"

    def build(self, program: ir.Program, context: ir.Context) -> ir.Stage:
        return Interpreter(ir.pipeline.lower(program, fuse=context.fuse), context.functions)


device = NumpyDevice()


class Interpreter(ir.Stage):
    def __init__(self, block: ir.Block, functions: ir.ScalarFunctions) -> None:
        nests = [item for item in block.items if isinstance(item, ir.Nest)]
        self.nests = sorted(nests, key=lambda nest: nest.in_place)
        self.kernels = [ir.describe([nest], device.name) for nest in self.nests]
        self.functions = functions
        self.memory: dict[ir.Buffer, np.ndarray] = {}

    def start(self, feeds: Sequence[Any], results: Sequence[Any], mark: Callable[[], None]) -> None:
        buffers = {access.buffer for nest in self.nests for access in nest.accesses}
        self.memory = {buffer: array_for(buffer, feeds, results) for buffer in buffers}
        self.run(mark, in_place=False)

    def commit(self, mark: Callable[[], None]) -> None:
        self.run(mark, in_place=True)
        for buffer in self.memory:
            if isinstance(buffer.role, ir.Update):
                ir.Mirror.of(buffer.role.variable, device).swap()
        self.memory = {}

    def run(self, mark: Callable[[], None], *, in_place: bool) -> None:
        for nest in self.nests:
            if nest.in_place == in_place:
                with np.errstate(all="ignore"):
                    Evaluation(nest, self.memory, self.functions).run()
                mark()


def array_for(buffer: ir.Buffer, feeds: Sequence[Any], results: Sequence[Any]) -> Any:
    match buffer.role:
        case ir.Input(position):
            return feeds[position]
        case ir.Result(position):
            return results[position]
        case ir.Current(variable):
            return ir.Mirror.of(variable, device).current
        case ir.Update(variable):
            return ir.Mirror.of(variable, device).spare()
        case ir.Constant(array):
            return array.reshape(-1)
    return device.allocate(buffer.size, buffer.dtype)


class Evaluation:
    """One run of a nest. A step's value is an array that broadcasts to one dimension for each axis."""

    def __init__(
        self, nest: ir.Nest, memory: dict[ir.Buffer, np.ndarray], functions: ir.ScalarFunctions
    ) -> None:
        self.nest, self.memory, self.functions = nest, memory, functions
        self.axes = [*nest.parallel_axes, *nest.reduction_axes]
        self.shape = tuple(axis.extent for axis in self.axes)
        self.reduced = tuple(range(len(nest.parallel_axes), len(self.axes)))
        self.values: list[Any] = []

    def run(self) -> None:
        for step, type in zip(self.nest.steps, self.functions.step_types(self.nest), strict=True):
            self.values.append(self.compute(step, type))

    def index(self, index: ir.Index) -> Any:
        return ir.indices.evaluated(
            index, ir.indices.grid(self.axes), lambda t, at: self.memory[t.source][at]
        )

    def read(self, access: ir.Access) -> Any:
        inside = self.index(access.guard) != 0
        return self.memory[access.buffer][np.where(inside, self.index(access.offset), 0)]

    def compute(self, step: ir.Step, type: Any) -> Any:
        operands = [self.values[number] for number in step.operands]
        match step:
            case ir.Literal():
                return step.value
            case ir.IndexValue(index, check):
                value = np.asarray(self.index(index))
                if check and (bad := value[(value < 0) | (value >= check.size)]).size:
                    raise ir.BadIndex(check, self.nest.source).error(bad[0])
                return value
            case ir.Load():
                return self.read(*step.accesses)
            case ir.Select():
                return np.where(self.index(step.guard), *operands)
            case ir.Cast():
                return converted(operands[0], type)
            case ir.CheckFinite():
                if not np.isfinite(operands[0]).all():
                    raise ir.NotFinite().error()
                return operands[0]
            case ir.Apply():
                return self.apply(step.function, operands, type, self.index(step.guard) != 0)
            case ir.Reduce() | ir.Scan():
                return self.accumulate(step, operands[0], type)
            case ir.Contract():
                left, right = (self.read(access).astype(step.accumulator) for access in step.accesses)
                return np.broadcast_to(left * right, self.shape).sum(self.reduced, keepdims=True).astype(type)
            case ir.Store():
                return self.store(step, operands[0])
        raise NotImplementedError(f"only a device's own passes make {step}")

    def apply(self, scalar: ir.Scalar, operands: Sequence[Any], type: Any, inside: Any = True) -> Any:
        """Call an author's function element by element. A state with several parts is a structured array."""
        function = self.functions.for_python(scalar)
        inside, *arrays = np.broadcast_arrays(inside, *operands)
        results = np.zeros(inside.shape, layout(type))
        for at in filter(inside.__getitem__, np.ndindex(inside.shape)):
            found = function(*(argument(array[at]) for array in arrays))
            results[at] = (
                tuple(map(converted, found, type)) if isinstance(type, tuple) else converted(found, type)
            )
        return results

    def accumulate(self, step: ir.Reduce | ir.Scan, states: Any, type: Any) -> Any:
        states = np.broadcast_to(states, self.shape)
        total = np.full(self.shape[: len(self.nest.parallel_axes)], np.array(step.start, layout(type)))
        prefixes, points = states.copy(), list(np.ndindex(self.shape[total.ndim :]))
        for at in reversed(points) if isinstance(step, ir.Scan) and step.reverse else points:
            total = prefixes[..., *at] = self.apply(step.combine, [total, states[..., *at]], type)
        return prefixes if isinstance(step, ir.Scan) else np.expand_dims(total, self.reduced)

    def store(self, step: ir.Store, value: Any) -> None:
        # A scatter happens once for every point, even if neither its place nor its value varies.
        each = np.zeros([1 if n in self.reduced else size for n, size in enumerate(self.shape)], bool)
        inside, offset, value = np.broadcast_arrays(
            each | (self.index(step.guard) != 0), self.index(step.offset), value
        )
        if step.adds:
            np.add.at(self.memory[step.buffer], offset[inside], value[inside])
        else:
            self.memory[step.buffer][offset[inside]] = value[inside]


def layout(type: Any) -> np.dtype:
    return np.dtype([("", part) for part in type]) if isinstance(type, tuple) else type


def argument(element: Any) -> Any:
    """A function takes a state as a tuple, and a float16 as a float32."""
    if element.dtype.names:
        return tuple(map(argument, element))
    return element.astype(ir.computed_as(element.dtype))


def converted(value: Any, dtype: np.dtype) -> Any:
    value = np.asarray(value)
    return (value if ir.is_complex(dtype) or ir.is_bool(dtype) else value.real).astype(dtype)
