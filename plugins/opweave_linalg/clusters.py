"""Division by the gaps between eigenvalues or singular values, some of which may coincide.

The gradient of eigenvectors divides by `w[j] - w[i]`. If the loss does not depend on the basis that was
chosen for a repeated value, the numerator vanishes with the gap. For a projector it is zero nearby too. For
`V f(w) V^T` it is a multiple of `f(w[j]) - f(w[i])`, and the quotient tends to a multiple of `f'(w)`.

The numerator is a tensor whose graph holds `f`. So L'Hôpital's rule gives that limit: forward mode takes the
derivatives of numerator and gap along a direction that splits the values. Where the graph does not show how
the numerator depends on the values, the quotient is NaN.

The loss may also learn the values in another way, as from `diag(V^T A V)`. Then the numerator vanishes only
for this very `A`. A further pass, which moves `A` and holds the decomposition, tells that case apart.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.operands import epsilon, real_part

_ROUNDINGS = 32  # how many times the dtype's epsilon a computed value or numerator may be off
_MAX_COMPARED = 64  # nodes that are compared to find that two tensors are the same matrix

Gap = Callable[[Tensor], Tensor]  # linear in the values; its result has two matrix axes


class Fraction(NamedTuple):
    numerator: Tensor
    gap: Gap
    size: Tensor  # of the terms that cancel in the numerator, which sets its rounding error


def differences(values: Tensor) -> Tensor:
    """`values[j] - values[i]` at `[i, j]`."""
    return values[..., None, :] - values[..., :, None]


def sums(values: Tensor) -> Tensor:
    return values[..., None, :] + values[..., :, None]


def themselves(values: Tensor) -> Tensor:
    return values[..., None, :]


def select(condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
    """`where`, without the cost of following its choice through the contractions of a gradient."""
    return ow.where(ow.routing(condition), a, b)


def on_diagonal(n: ow.Dim) -> Tensor:
    return differences(ow.positions((n,))) == 0


def with_vectors(*, vectors: bool, **_attrs: Any) -> bool:
    """When a decomposition prefers reverse mode: only that can take the limits of its vectors."""
    return vectors


def is_unused(gradient: Tensor, result: Tensor) -> bool:
    """Whether `gradient` is the zeros that a rule gets for a result which the loss does not read."""
    return gradient.op is ow.zeros_like and gradient.info.forward is result.inputs[0]


def tangent_quotient(fraction: Fraction, values: Tensor) -> Tensor:
    """For forward mode, which cannot see what follows: NaN if a direction turns a repeated value's basis."""
    numerator, gap, unit = fraction.numerator, fraction.gap(values), epsilon(values)
    is_repeated = _is_within(gap, values, _ROUNDINGS * unit)
    vanishes = abs(numerator) <= _ROUNDINGS * unit * fraction.size
    return select(is_repeated, select(vanishes, _only_a_value(0, numerator), math.nan), numerator / gap)


def vector_quotients(
    fractions: Sequence[Fraction], results: Sequence[Tensor], gradients: Sequence[Tensor]
) -> list[Tensor]:
    """For the rule of a decomposition, whose first result is the values and whose others are vectors."""
    values, *vectors = results
    bases = {copy: copy for basis in vectors for copy in _copies(basis, gradients)}
    with contextlib.suppress(ow.GradientError):
        _refuse_effects(_later_nodes(gradients, values))
        # What ignores the choice of basis is not linear in the vectors, so its gradient varies with them.
        of_values, *of_vectors = (tangent is not None for tangent in ow.tangents(gradients, bases))
        values_leave = not of_values and values.shape in _from_outside(gradients[:1], values)
        if any(of_vectors) and not values_leave:
            return _checked(fractions, results, gradients, _limits(fractions, results, gradients))
        if not _from_outside(gradients[1:], values):
            return _quotients(fractions, values, [select(f.size == 0, 0, _nan(f)) for f in fractions])
    # Vectors that get no gradient are harmless, unless they were multiplied by an f(w) that is zero.
    is_idle = [(f.size == 0) & (_spread(f, abs(gradients[0])) == 0) for f in fractions]
    return _quotients(
        fractions, values, [select(idle, 0, _nan(f)) for f, idle in zip(fractions, is_idle, strict=True)]
    )


def weight_quotients(gaps: Sequence[Gap], weights: Tensor, values: Tensor) -> list[Tensor]:
    """Each `gap(weights) / gap(values)`, where the weights are the gradient of the values."""
    fractions = [Fraction(gap(weights), gap, ow.zeros((), values.dtype)) for gap in gaps]
    fractions = [f._replace(size=_spread(f, abs(weights))) for f in fractions]
    with contextlib.suppress(ow.GradientError):
        _refuse_effects(_later_nodes([weights], values))
        limits = _limits(fractions, [values], [weights])
        if any(limit is not None for limit in limits) or not _from_outside([weights], values):
            return _checked(fractions, [values], [weights], limits)
    return _quotients(fractions, values, list(map(_nan, fractions)))


def _nan(fraction: Fraction) -> Tensor:
    return ow.constant(math.nan, fraction.numerator.dtype)


def _spread(fraction: Fraction, sizes: Tensor) -> Tensor:
    """For each gap, the sum of the sizes that belong to its values."""
    return themselves(sizes) if fraction.gap is themselves else sums(sizes)


def _largest(matrices: Tensor) -> Tensor:
    return ow.vector_norm(matrices, (-2, -1), True, math.inf)


def _is_within(gap: Tensor, values: Tensor, ratio: float) -> Tensor:
    return abs(gap) <= ratio * _largest(themselves(values))


def _only_a_value(value: Tensor | float, numerator: Tensor) -> Tensor:
    """`value`, with a derivative that is not finite, since the true one would need a further limit."""
    return ow.sqrt(real_part(numerator - ow.stop_gradient(numerator))) + value


def _quotients(
    fractions: Sequence[Fraction], values: Tensor, limits: Sequence[Tensor | None]
) -> list[Tensor]:
    return [_quotient(fraction, values, limit) for fraction, limit in zip(fractions, limits, strict=True)]


def _quotient(fraction: Fraction, values: Tensor, limit: Tensor | None) -> Tensor:
    """The limit replaces a quotient only where the two agree to within the rounding of the quotient."""
    numerator, gap, size = fraction.numerator, fraction.gap(values), fraction.size
    unit = epsilon(values)
    is_close = _is_within(gap, values, math.sqrt(unit))
    is_repeated = _is_within(gap, values, _ROUNDINGS * unit)
    tolerance = select(is_repeated, math.sqrt(unit), ow.constant(_ROUNDINGS * unit, size.dtype))
    if limit is None:  # the numerator does not vary with the values, so it is zero nearby too
        agrees = is_close & (abs(numerator) <= tolerance * size) & (is_repeated | (numerator != 0))
        return select(agrees, 0, numerator / gap)
    limit = ow.routing(ow.stop_gradient(limit))
    # Functions such as sqrt(w) - 1 and exp(w) - 1 round by more than their own size tells.
    error = tolerance * (size + abs(limit) * _spread(fraction, abs(values)))
    error += _ROUNDINGS * unit * ow.minimum(abs(limit) * _largest(themselves(values)), _largest(size))
    agrees = is_close & (abs(numerator - gap * limit) <= error) & (is_repeated | (limit != 0))
    is_limit = select(ow.isfinite(limit), agrees, is_repeated)
    return select(is_limit, _only_a_value(limit, numerator), numerator / gap)


def _if_close(fractions: Sequence[Fraction], values: Tensor, compute: Callable[[], list[Tensor]]) -> Any:
    """One tensor like each numerator. Repeating the passes is costly, so it is 0 unless some gap is small."""
    is_needed = ow.constant(False)
    for f in fractions:
        is_close = _is_within(f.gap(values), values, math.sqrt(epsilon(values)))
        is_needed |= ow.any(is_close & ~on_diagonal(values.shape[-1]) if f.gap is differences else is_close)
    return ow.cond(is_needed, compute, lambda: [ow.zeros_like(f.numerator) for f in fractions])


def _limits(
    fractions: Sequence[Fraction], results: Sequence[Tensor], gradients: Sequence[Tensor]
) -> list[Tensor | None]:
    """L'Hôpital's quotients, or None for a numerator that does not vary with the values."""
    values, numerators = results[0], [f.numerator for f in fractions]
    varies: list[bool] = []

    def quotients(held: Sequence[Tensor]) -> list[Tensor]:
        from_zero = any(f.gap is not differences for f in fractions)
        direction = _splitting(values, math.sqrt(epsilon(values)), from_zero=from_zero)
        moved = dict.fromkeys(_copies(values, numerators), direction)
        slopes = ow.tangents(numerators, dict.fromkeys(held) | moved)
        varies.extend(slope is not None for slope in slopes)
        return [
            ow.zeros_like(f.numerator) if slope is None else slope / f.gap(direction)
            for f, slope in zip(fractions, slopes, strict=True)
        ]

    def limits() -> list[Tensor]:
        found, own = quotients(()), _all_copies(results, numerators)
        later = set(_later_nodes(gradients, values))
        if not any(varies) or not (others := [x for x in _of_other_vectors(gradients, own) if x in later]):
            return found
        # Forward mode cannot pass another repeated value. It need not, if nothing there can matter.
        spare = quotients(others)
        matter = _sensitive(fractions, values, gradients, spare, others, own)
        return [
            select(ow.isfinite(limit) | matters, limit, other)
            for limit, other, matters in zip(found, spare, matter, strict=True)
        ]

    found = _if_close(fractions, values, limits)
    return [limit if does else None for limit, does in zip(found, varies, strict=False)]


def _checked(
    fractions: Sequence[Fraction],
    results: Sequence[Tensor],
    gradients: Sequence[Tensor],
    limits: Sequence[Tensor | None],
) -> list[Tensor]:
    """The quotients, without the limits that miss a way from the matrix to the numerator."""
    values, found = results[0], _quotients(fractions, results[0], limits)
    own = _all_copies(results, [f.numerator for f in fractions])
    if not (bypasses := _bypasses(gradients, values, own)):
        return found
    held = [*own, *_of_other_vectors(gradients, own)]
    moved = dict.fromkeys(held) | {x: x for x in bypasses}
    if all(slope is None for slope in ow.tangents(gradients, moved)):
        return found

    def doubts() -> list[Tensor]:
        marks = _sensitive(fractions, values, gradients, limits, bypasses, held)
        return [ow.zeros_like(f.numerator) + mark for f, mark in zip(fractions, marks, strict=True)]

    def unaided(f: Fraction) -> Tensor:
        gap = f.gap(values)
        return select(_is_within(gap, values, _ROUNDINGS * epsilon(values)), math.nan, f.numerator / gap)

    return [
        select(doubt != 0, unaided(f), quotient)
        for f, doubt, quotient in zip(fractions, _if_close(fractions, values, doubts), found, strict=True)
    ]


def _sensitive(
    fractions: Sequence[Fraction],
    values: Tensor,
    gradients: Sequence[Tensor],
    limits: Sequence[Tensor | None],
    moved: Sequence[Tensor],
    held: Sequence[Tensor],
) -> list[Tensor]:
    """Where each numerator changes by more than rounding if `moved` go in an arbitrary direction."""
    directions = dict.fromkeys(held) | {x: _arbitrary(x, seed) for seed, x in enumerate(moved)}
    found = ow.tangents([*(f.numerator for f in fractions), *gradients], directions)
    slopes, (of_values, *of_vectors) = found[: len(fractions)], found[len(fractions) :]
    sizes = [_largest(slope) for slope in of_vectors if slope is not None]
    if of_values is not None:  # times the values, it has the units of the vectors' gradient
        sizes.append(_largest(themselves(of_values)) * (_largest(themselves(values)) if of_vectors else 1))
    marks = []
    for f, slope, limit in zip(fractions, slopes, limits, strict=True):
        size = sum(sizes) + (0 if limit is None else abs(limit) * _spread(f, abs(values)))
        marks.append(ow.constant(False) if slope is None else ~(abs(slope) <= epsilon(values) ** 0.5 * size))
    return marks


def _arbitrary(x: Tensor, seed: int) -> Tensor:
    """A direction of about the size of `x`, without a pattern that a loss could share."""
    if x.shape is None:
        raise ow.GradientError("the rank of a tensor is unknown")
    size = ow.vector_norm(select(ow.isfinite(x), x, 0), ord=math.inf)
    noise = ow.sin(ow.astype((ow.positions(x.shape) % 251 + seed + 1) ** 2, size.dtype))
    return ow.astype(noise * select(size > 0, size, 1), x.dtype)


def _is_inexact(x: Tensor) -> bool:
    return x.specs is None and ow.dtypes.is_inexact(x.dtype)


def _bypasses(gradients: Sequence[Tensor], values: Tensor, own: Sequence[Tensor]) -> list[Tensor]:
    """What the gradients read, other than through the decomposition, that may move when the matrix does.

    That is what the matrix is made of, and what entered the same loop, branch or `vmap`.
    """
    earlier, skipped = set(ow.walk(values.inputs[0].inputs)), set(own)
    entering = set(_later_nodes(gradients, values))
    return [
        x
        for x in ow.walk(gradients, lambda t: () if t in earlier or t in skipped else t.sources())
        if (x in earlier or (x.op.kind == "parameter" and x not in entering))
        and x.op.kind != "constant"
        and _is_inexact(x)
    ]


def _of_other_vectors(gradients: Sequence[Tensor], own: Sequence[Tensor]) -> list[Tensor]:
    """The vectors of other decompositions that the gradients read, and what the rules for them gave."""
    skipped = {result.inputs[0] for result in own}

    def has_vectors(call: Tensor | None) -> bool:
        if call is None or call in skipped:
            return False
        return call.op.prefers_reverse is with_vectors and with_vectors(**call.attrs)

    def is_wanted(x: Tensor) -> bool:
        is_basis = x.op.kind == "output" and x.attrs["index"] > 0 and has_vectors(x.inputs[0])
        return _is_inexact(x) and (is_basis or has_vectors(x.info.forward))

    return list(filter(is_wanted, ow.walk(gradients, lambda t: () if is_wanted(t) else t.sources())))


def _all_copies(results: Sequence[Tensor], readers: Sequence[Tensor]) -> list[Tensor]:
    return [copy for result in results for copy in _copies(result, readers)]


def _splitting(values: Tensor, ratio: float, *, from_zero: bool) -> Tensor:
    """A direction that spreads each cluster of values evenly, and leaves single values where they are."""
    order = ow.sign(differences(ow.positions(values.shape[-1:])))
    direction = ow.sum(select(_is_within(differences(values), values, ratio), order, 0), -1)
    if from_zero:  # then all the values near zero move upwards
        is_small = _is_within(themselves(values), values, ratio)
        direction += select(is_small[..., 0, :], ow.sum(is_small, -1), 0)
    return ow.astype(direction, values.dtype)


def _copies(result: Tensor, readers: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that stand for a result, also from other calls, as in `V, w = eigh(a)[1], eigvalsh(a)`."""
    decomposition = result.inputs[0]
    return [
        tensor
        for tensor in ow.walk(readers)
        if tensor.op is result.op
        and tensor.attrs == result.attrs
        and tensor.inputs[0].op is decomposition.op
        and _are_the_same(tensor.inputs[0].inputs[0], decomposition.inputs[0])
    ]


def _are_the_same(a: Tensor, b: Tensor) -> bool:
    """Whether a few equal ops have made both of the same tensors."""
    pairs = [(a, b)]
    for count, (x, y) in enumerate(pairs):
        if x is y:
            continue
        if count > _MAX_COMPARED or x.op is not y.op or x.op.effectful or len(x.inputs) != len(y.inputs):
            return False
        if x.op.kind == "constant":
            if not np.array_equal(x.attrs["value"], y.attrs["value"]):
                return False
        elif not x.inputs or x.attrs != y.attrs:
            return False
        pairs.extend(zip(x.inputs, y.inputs, strict=True))
    return True


def _later_nodes(gradients: Sequence[Tensor], values: Tensor) -> list[Tensor]:
    """What the gradients are made of since the user's call of the decomposition."""
    call = values.inputs[0]
    while call.info.forward is not None:  # a rule has decomposed the matrix again
        call = call.info.forward
    reached = ow.walk(gradients, lambda t: t.sources() if t.serial > call.serial else ())
    return [tensor for tensor in reached if tensor.serial > call.serial]


def _from_outside(gradients: Sequence[Tensor], values: Tensor) -> list[Any]:
    """The shapes of the gradients that enter a loop, a branch or a `vmap`, which hides what made them."""
    return [tensor.shape for tensor in _later_nodes(gradients, values) if tensor.op.kind == "parameter"]


def _refuse_effects(nodes: Sequence[Tensor]) -> None:
    """An MPI collective, say, would run again in only those processes whose values are close."""
    if any(node.op.effectful and not node.op.observes for node in ow.within(nodes)):
        raise ow.GradientError("an op with an effect cannot be repeated")
