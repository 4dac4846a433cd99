"""Einstein summation, as products of two operands at a time.

Each axis has a label: a letter, or for the axes of `...` a negative number that counts from their end.
"""

import itertools
import math
import operator
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import opweave as ow
from opweave import Operand, Tensor
from opweave_math.conversions import astype
from opweave_math.reductions import sum
from opweave_math.samples import ANY, draw

Labels: TypeAlias = tuple[str | int, ...]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's numbered labels
_GUESSED_SIZE = 64  # for a size that is not known when the order of the products is chosen


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Labels


def einsum(*arguments: Any, optimize: Any = True) -> Tensor:
    """NumPy's `einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`, of one or more tensors.

    The product that frees the most memory always comes first, whatever `optimize` says.
    """
    if arguments and isinstance(arguments[0], str):
        subscripts, operands = arguments[0], arguments[1:]
    else:
        operands, lists = arguments[:-1:2], arguments[1::2]
        result = "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
        subscripts = ",".join(map(_spelled, lists)) + result
    if not operands:
        raise ValueError("einsum: needs subscripts and at least one tensor")
    return _einsum(operands, subscripts)


def _spelled(labels: Any) -> str:
    if not isinstance(labels, list | tuple) or not all(
        label is Ellipsis or 0 <= operator.index(label) < len(_LETTERS) for label in labels
    ):
        raise ValueError(f"einsum: labels must be a list of ... and numbers from 0 to 51, not {labels!r}")
    return "".join("..." if label is Ellipsis else _LETTERS[label] for label in labels)


def _labels(term: str, rank: int | None = None, dotted: int = 0) -> Labels:
    """`...` stands for the axes that `rank` leaves over, or without a rank for `dotted` axes."""
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term):
        raise ValueError(f"the subscripts {term!r} must be letters, with at most one ...")
    before, dots, after = term.partition("...")
    extra = dotted if rank is None else rank - len(before + after)
    if extra < 0 or (extra and not dots):
        raise ValueError(
            f"the result {term!r} needs a ... for the operands' further axes"
            if rank is None
            else f"the subscripts {term!r} do not fit a tensor of {rank} axes"
        )
    return (*before, *range(-extra, 0), *after)


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"{subscripts!r} has subscripts for {len(terms)} tensors, not {len(ranks)}")
    given = list(map(_labels, terms, ranks))
    every = list(itertools.chain(*given))
    if not arrow:
        right = "..." + "".join(sorted(x for x in every if isinstance(x, str) and every.count(x) == 1))
    result = _labels(right, dotted=len({label for label in every if isinstance(label, int)}))
    for label in result:
        if result.count(label) > 1 or label not in every:
            raise ValueError(f"the result's subscript {label!r} must occur once there, and in an operand")
    return given, result


def _sizes(*pairs: tuple[Any, Labels]) -> dict[str | int, Any]:
    """Each label's size. It broadcasts between tensors, but not within one."""
    sizes: dict[str | int, Any] = {}
    for x, labels in pairs:
        own: dict[str | int, Any] = {}
        for label, size in zip(labels, x.shape, strict=True):
            own[label] = ow.same_size(own.get(label, size), size, f"{label!r} has both sizes {{}} and {{}}")
        for label, size in own.items():
            try:
                (sizes[label],) = ow.broadcast_shapes((sizes.get(label, 1),), (size,))
            except ow.ShapeError:
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"{name!r} has both sizes {sizes[label]} and {size}") from None
    return sizes


def _element(x: Operand, labels: Labels, index: dict[str | int, Any]) -> Any:
    return x[[0 if size == 1 else index[label] for label, size in zip(labels, x.shape, strict=True)]]


@ow.index_map(name="einsum_axes")
def _arranged(x: Operand, *, labels: Labels, result: Labels) -> Any:
    """`x` with axes in the order `result`. A repeated label takes a diagonal, and a new one has size 1."""
    sizes = _sizes((x, labels))
    shape = [sizes.get(label, 1) for label in result]
    return shape, lambda *index: _element(x, labels, dict(zip(result, index, strict=True)))


@ow.contraction(name="einsum_pair")
def _contracted(a: Operand, b: Operand, *, left: Labels, right: Labels, result: Labels) -> Any:
    """The product of two labelled tensors, summed over the labels that `result` lacks."""
    sizes = _sizes((a, left), (b, right))
    summed = [label for label in sizes if label not in result]

    def term(*index: Any) -> Any:
        named = dict(zip((*result, *summed), index, strict=True))
        return _element(a, left, named) * _element(b, right, named)

    return [sizes[label] for label in result], [sizes[label] for label in summed], term


def _in_order(factor: _Factor, labels: Labels) -> Tensor:
    return factor.tensor if factor.labels == labels else _arranged(factor.tensor, factor.labels, labels)


def _reduced(factor: _Factor, kept: Labels) -> _Factor:
    """`factor` with just the labels `kept`, which it has, in that order."""
    dropped = tuple(label for label in dict.fromkeys(factor.labels) if label not in kept)
    tensor = _in_order(factor, kept + dropped)
    axes = tuple(range(len(kept), len(kept + dropped)))
    return _Factor(astype(sum(tensor, axes), tensor.dtype) if dropped else tensor, kept)


def _product(a: _Factor, b: _Factor, kept: Labels) -> _Factor:
    every = tuple(dict.fromkeys(a.labels + b.labels))
    if len(kept) < len(every) and set(a.labels) != set(b.labels):
        return _Factor(_contracted(a.tensor, b.tensor, a.labels, b.labels, kept), kept)
    # With no sum, or no element used twice, tiles gain nothing, and a plain product fuses.
    order = kept if len(kept) == len(every) else every
    return _reduced(_Factor(_in_order(a, order) * _in_order(b, order), order), kept)


def _still_needed(factors: Sequence[_Factor], chosen: Sequence[int], result: Labels) -> Labels:
    """The labels of the `chosen` factors that the others or the result have."""
    if len(chosen) == len(factors):
        return result
    others = {label for i, factor in enumerate(factors) if i not in chosen for label in factor.labels}
    own = dict.fromkeys(label for i in chosen for label in factors[i].labels)
    return tuple(label for label in own if label in others or label in result)


def _next_pair(factors: Sequence[_Factor], result: Labels, sizes: dict[str | int, Any]) -> tuple[int, int]:
    """Greedily: of the pairs that share a label, the one whose product frees the most memory."""

    def size(labels: Labels) -> int:
        return math.prod(n if isinstance(n := sizes[label], int) else _GUESSED_SIZE for label in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        a, b = (factors[i].labels for i in pair)
        return set(a).isdisjoint(b), size(_still_needed(factors, pair, result)) - size(a) - size(b)

    return min(itertools.combinations(range(len(factors)), 2), key=cost)


@ow.composite(name="einsum")
def _einsum(operands: Sequence[Tensor], *, subscripts: str) -> Tensor:
    """Sums products of the operands over the subscripts that the result lacks."""
    given, result = _parse(subscripts, [x.ndim for x in operands])
    sizes, dtype = _sizes(*zip(operands, given, strict=True)), np.result_type(*(x.dtype for x in operands))
    factors = [
        _Factor(astype(x, ow.dtypes.computed_as(dtype)), labels)
        for x, labels in zip(operands, given, strict=True)
    ]
    factors = [_reduced(factor, _still_needed(factors, [i], result)) for i, factor in enumerate(factors)]
    while len(factors) > 1:
        i, j = _next_pair(factors, result, sizes)
        factors[i] = _product(factors[i], factors[j], _still_needed(factors, (i, j), result))
        del factors[j]
    return astype(factors[0].tensor, dtype)


@_einsum.samples
def _(rng: np.random.Generator) -> Any:
    operands = [draw(rng, ANY, shape) for shape in ((2, 3, 5), (5, 5, 7), (7,))]
    yield ow.Sample(operands, subscripts="...j,jjk,k", expect=np.einsum("...j,jjk,k", *operands))


@_arranged.samples
def _(rng: np.random.Generator) -> Any:
    x = draw(rng, ANY, (3, 5, 3))
    yield ow.Sample(x, labels=tuple("iji"), result=tuple("ji"), expect=np.einsum("iji->ji", x))


@_contracted.samples
def _(rng: np.random.Generator) -> Any:
    a, b = draw(rng, ANY, (3, 2, 5)), draw(rng, ANY, (7, 5, 2))
    labels = {"left": tuple("ibj"), "right": tuple("kjb"), "result": tuple("bik")}
    yield ow.Sample(a, b, expect=np.einsum("ibj,kjb->bik", a, b), **labels)
