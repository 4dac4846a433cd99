"""Prints programs, blocks and nests as text for people and for tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, assert_never

from opweave.graph.indices import ALWAYS, Index
from opweave.graph.tensor import Tensor, walk
from opweave.ir.buffers import Access, Buffer, Input, Result
from opweave.ir.nests import Block, Item, Nest, OpCall
from opweave.ir.primitives import GATHER, SCATTER, View
from opweave.ir.program import Program
from opweave.ir.regions import bodies_of, is_region
from opweave.ir.steps import (
    Apply,
    Cast,
    CheckFinite,
    Contract,
    IndexValue,
    Literal,
    Load,
    Pack,
    Reduce,
    Scan,
    Select,
    Step,
    Store,
    StorePartial,
)


def listing(ir: Program | Block | Item) -> str:
    match ir:
        case Program():
            return "\n".join(_program_lines(ir))
        case Block():
            printer = _ItemPrinter()
            return "\n".join(line for item in ir.items for line in printer.lines(item))
    return "\n".join(_ItemPrinter().lines(ir))


def _program_lines(program: Program) -> Iterator[str]:
    order = walk([*program.inputs, *program.roots, *(variable for variable, _ in program.updates)])
    names = {tensor: f"%{number}" for number, tensor in enumerate(order)}
    for node in order:
        words = [*(names[x] for x in node.inputs), *_attributes(node, names)]
        specs = ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in node.specs or (node.spec,))
        yield f"{names[node]} = {node.op.name}({', '.join(words)}): {specs}"
        for body in bodies_of(node):
            yield from (f"  {line}" for line in _program_lines(body))
    if program.outputs:
        yield f"return {', '.join(names[y] for y in program.outputs)}"
    yield from (f"update {names[variable]} = {names[new]}" for variable, new in program.updates)


def _attributes(node: Tensor, names: Mapping[Tensor, str]) -> Iterator[str]:
    attrs: Mapping[str, Any] = node.attrs
    if node.op.kind in ("input", "constant"):
        yield from [str(attrs["value"])] if node.size == 1 and "value" in attrs else ()
        return

    if is_region(node):
        fields = vars(attrs["loop"]) if "loop" in attrs else {}
        yield from (f"{name}={value}" for name, value in fields.items() if name != "body" and value)
        return

    def text(index: Index) -> str:
        first = 1 if node.op is GATHER else 2 if node.op is SCATTER else 0
        return index.text(lambda table: names[node.inputs[first + table.source]])

    for name, value in attrs.items():
        if isinstance(value, View):
            yield f"[{text(value.offset)}]" + ("" if value.guard == ALWAYS else f" if {text(value.guard)}")
        elif name not in ("shape", "reader") and (name != "fill" or attrs["view"].guard != ALWAYS):
            yield f"{name}={text(value) if isinstance(value, Index) else value}"


class _ItemPrinter:
    """Gives each buffer one name in all the items that it prints."""

    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def lines(self, item: Item) -> Iterator[str]:
        if isinstance(item, OpCall):
            inputs, outputs = (", ".join(map(self._name, part)) for part in (item.inputs, item.outputs))
            yield f"call {outputs} = {item.op.name}({inputs})"
            return
        yield _head(item)
        for number, step in enumerate(item.steps):
            yield f"  {'' if isinstance(step, Store | StorePartial) else f'%{number} = '}{self._text(step)}"

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            role = buffer.role
            number = role.position if isinstance(role, Input | Result) else self._counts[role.name]
            self._counts[role.name] += 1
            self._names[buffer] = f"{role.name}{number}"
        return self._names[buffer]

    def _element(self, access: Access) -> str:
        return f"{self._name(access.buffer)}[{self._index(access.offset)}]"

    def _index(self, index: Index) -> str:
        return index.text(lambda table: self._name(table.source))

    def _condition(self, guard: Index) -> str:
        return "" if guard == ALWAYS else f" if {self._index(guard)}"

    def _text(self, step: Step) -> str:
        operands = ", ".join(f"%{number}" for number in step.operands)
        match step:
            case Literal():
                return f"{step.dtype}({step.value!s})"
            case IndexValue(index, check):
                return f"index {self._index(index)}" + (f", checked below {check.size}" if check else "")
            case Load():
                return f"load {self._element(*step.accesses)}{self._condition(step.guard)}"
            case Select():
                return f"%{step.value} if {self._index(step.guard)} else %{step.fill}"
            case Cast():
                return f"{step.dtype}({operands})"
            case CheckFinite():
                return f"check finite {operands}"
            case Apply():
                return f"{step.function.op}({operands})"
            case Reduce():
                return f"reduce {step.combine.op}({operands})"
            case Scan():
                return f"scan {step.combine.op}({operands}){' backwards' * step.reverse}"
            case Contract():
                return (
                    f"contract {self._element(step.left)} * {self._element(step.right)} in {step.accumulator}"
                )
            case Store():
                sign = "+=" if step.adds else "="
                return f"store {self._element(*step.accesses)} {sign} {operands}{self._condition(step.guard)}"
            case StorePartial():
                return f"store partial {', '.join(map(self._element, step.accesses))} = {operands}"
            case Pack():
                return f"({operands})"
        assert_never(step)


def _head(nest: Nest) -> str:
    loops = [f"{'reduce ' * (a in nest.reduction_axes)}{a}<{a.extent}" for a in nest.axes]
    return (f"for {', '.join(loops)}" if loops else "once") + " (in place)" * (
        nest.in_place or nest.overwrites
    )
