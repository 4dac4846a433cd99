"""The dtype, and where possible the rank, of a result whose shape rule cannot run yet.

Rules are written for known ranks. Under an unknown rank, or where a rule branches on an unknown size,
it is tried on stand-ins, and only what every successful trial agrees on is kept.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opweave.errors import UnknownSizeError
from opweave.graph.leaves import INPUT
from opweave.graph.sizes import Computed, Lookup, resolve
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor

Rule = Callable[[tuple[Tensor, ...], Mapping[str, Any]], Spec | tuple[Spec, ...]]
_MAX_RANK, _MAX_ELEMENTS = 6, 30_000
_MAX_MIXED = 625
_STAND_IN_SIZES = (1, 2, 12)


def spec_by_trial(
    rule: Rule, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]
) -> Spec | tuple[Spec, ...]:
    found: list[Any] = []
    # A rank that holds for all stand-ins holds in general only if nothing but one rank was guessed.
    sure = sum(tensor.shape is None for tensor in inputs) == 1
    for shapes in _ranks(inputs, lambda: bool(found)):
        try:
            if any(isinstance(value, Computed) for value in attrs.values()):
                raise UnknownSizeError
            found.append(rule(_stand_ins(inputs, shapes), attrs))
        except UnknownSizeError:
            sure = False
            found.extend(_with_sizes(rule, inputs, shapes, attrs))
        except (ValueError, TypeError, IndexError):
            continue
    if not found:
        return Spec(None, inputs[0].dtype if inputs else attrs.get("dtype") or "float32")
    if isinstance(found[0], tuple):
        return tuple(_agreed(specs, sure) for specs in zip(*found, strict=False))
    return _agreed(tuple(found), sure)


def _ranks(inputs: tuple[Tensor, ...], succeeded: Callable[[], bool]) -> Iterator[list[Any]]:
    known = [tensor.ndim for tensor in inputs if tensor.shape is not None]
    unknown = len(inputs) - len(known)
    ranks = range(max(_MAX_RANK, *known, 0) + 2)
    choices: Iterator[tuple[int, ...]] = itertools.product(ranks, repeat=unknown)
    if unknown >= 3:  # first all alike, and then mixed only until one works
        mixed = itertools.islice(itertools.product(range(5), repeat=unknown), _MAX_MIXED)
        choices = itertools.chain(
            ((r,) * unknown for r in ranks), itertools.takewhile(lambda _: not succeeded(), mixed)
        )
    for choice in choices:
        guesses = iter(choice)
        yield [(None,) * next(guesses) if tensor.shape is None else tensor.shape for tensor in inputs]


def _stand_ins(inputs: tuple[Tensor, ...], shapes: list[Any]) -> tuple[Tensor, ...]:
    return tuple(
        tensor if shape is tensor.shape else Tensor(INPUT, (), {}, Spec(shape, tensor.dtype))
        for tensor, shape in zip(inputs, shapes, strict=True)
    )


def _with_sizes(
    rule: Rule, inputs: tuple[Tensor, ...], shapes: list[Any], attrs: Mapping[str, Any]
) -> Iterator[Any]:
    for size, element in itertools.product(_STAND_IN_SIZES, (0, 1)):
        if size ** max(map(len, shapes), default=0) > _MAX_ELEMENTS:  # a rule may loop over them
            continue
        lookup = _guess(size, element)
        try:
            sized = [tuple(size if n is None else resolve(n, lookup) for n in shape) for shape in shapes]
            yield rule(_stand_ins(inputs, sized), {name: resolve(v, lookup) for name, v in attrs.items()})
        except (ValueError, TypeError, IndexError, ZeroDivisionError):
            continue


def _guess(size: int, element: int) -> Lookup:
    def lookup(unknown: Any) -> Any:
        if not isinstance(unknown, Computed):
            return size
        # Counting up suits a permutation or a list of axes, and ones suit sizes.
        return (element,) if unknown.position is None else element or unknown.position

    return lookup


def _agreed(specs: tuple[Spec, ...], sure: bool) -> Spec:
    shapes = [spec.shape for spec in specs]
    if not sure or None in shapes or len(set(map(len, shapes))) > 1:
        return Spec(None, specs[0].dtype)
    sizes = [set(column) for column in zip(*shapes, strict=True)]
    return Spec([n if len(s) == 1 and isinstance(n := s.pop(), int) else None for s in sizes], specs[0].dtype)
