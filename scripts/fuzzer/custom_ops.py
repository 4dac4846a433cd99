"""Ops as a third party would declare them, of the sorts that the built-in ones leave out."""

import math
from typing import Any

import numpy as np

import opweave as ow


@ow.elementwise
def repeated_halving(x: Any, *, times: int) -> Any:
    """A loop, so it runs lane by lane."""
    for _ in range(times):
        x = x * 0.5
    return x


@repeated_halving.gradient
def _(dy: Any, _y: Any, _x: Any, *, times: int) -> Any:
    return repeated_halving(dy, times=times)


@ow.elementwise
def checked_square(x: Any) -> Any:
    """It can raise, but never does for the numbers that graphs hold."""
    if x == 12345.6789:
        raise ValueError("an unlikely number")
    return x * x


@checked_square.gradient
def _(dy: Any, _y: Any, x: Any) -> Any:
    return 2 * dy * x


@ow.elementwise
def piecewise(x: Any, *, mode: str, mirrored: bool) -> Any:
    """Branches, one of which has a call without a vector form."""
    if mode == "sine" and x > 0:
        x = math.sin(x)
    return -x if mirrored else x


@piecewise.gradient
def _(dy: Any, _y: Any, x: Any, *, mode: str, mirrored: bool) -> Any:
    return dy * (ow.where(x > 0, ow.cos(x), 1) if mode == "sine" else 1) * (-1 if mirrored else 1)


@ow.elementwise
def fractional_part(x: Any) -> Any:
    return np.fmod(x, 1.0)


fractional_part.gradient(lambda dy, _y, _x: dy)


@ow.elementwise
def derived_branches(x: Any, y: Any, *, slope: float) -> Any:
    """This op and the next two declare no gradient. The first path is NaN for the others' elements."""
    if x > 0.25 and y > 0:
        return math.sqrt(x) * math.log(y + 1)
    if y > x:
        x = max(checked_square(x), y)
    return math.sin(x) * slope


@ow.elementwise
def derived_steps(x: Any, *, times: int) -> Any:
    """A branch in a loop of known length."""
    for k in range(1, times + 1):
        x = math.tanh(x) if x > 0.3 else x * 0.5 + 1 / k
    return x


@ow.elementwise
def derived_halving(x: Any) -> Any:
    """A loop whose length depends on the element."""
    count = 0
    while abs(x) > 0.7 and count < 5:
        x, count = x * 0.5, count + 1
    return x * x


@ow.op
def paired(x: Any, *, scales: tuple[float, float]) -> Any:
    """A general op on vectors, with two results and a kernel that threads share."""
    return x.spec, x.spec


@paired.cpu
def _(x: Any, first: Any, second: Any, *, scales: tuple[float, float], part: Any) -> None:
    for i in ow.share(part, x.shape[0]):
        first[i], second[i] = x[i] * scales[0], x[i] * scales[1]


@paired.gradient
def _(dy: Any, _y: Any, _x: Any, *, scales: tuple[float, float]) -> Any:
    return dy[0] * scales[0] + dy[1] * scales[1]


@ow.op
def scaled_rows(x: Any, *, factor: float, order: str) -> Any:
    """A general op on matrices, with attributes passed at run time and compiled in."""
    return x.spec


@scaled_rows.cpu
def _(x: Any, out: Any, *, factor: float, order: str) -> None:
    for step in range(x.shape[0]):
        row = step if order == "forwards" else x.shape[0] - 1 - step
        for column in range(x.shape[1]):
            out[row, column] = x[row, column] * factor


@scaled_rows.gradient
def _(dy: Any, _y: Any, _x: Any, *, factor: float, order: str) -> Any:
    return scaled_rows(dy, factor=factor, order=order)


@ow.op
def doubled_on_host(x: Any) -> Any:
    return x.spec


doubled_on_host.host(lambda x: x * 2)
doubled_on_host.gradient(lambda dy, _y, _x: doubled_on_host(dy))


@ow.op(effectful=True)
def noted(x: Any) -> Any:
    return x.spec


noted.host(lambda x: x)
noted.gradient(lambda dy, _y, _x: dy)


def at(x: ow.Tensor, method: str, axis: int, indices: ow.Tensor, values: ow.Tensor, mode: str) -> ow.Tensor:
    """A method of `x.at`, as a function that graphs can name."""
    return getattr(x.at[(slice(None),) * axis + (indices,)], method)(values, mode=mode)


def solved_by_factors(a: ow.Tensor, b: ow.Tensor, trans: int) -> ow.Tensor:
    return ow.linalg.lu_solve(ow.linalg.lu_factor(a), b, trans)


def log_determinant(a: ow.Tensor) -> ow.Tensor:
    return ow.linalg.slogdet(a).logabsdet


def attended_plainly(
    query: ow.Tensor, key: ow.Tensor, value: ow.Tensor, offset: int, added: bool
) -> ow.Tensor:
    scores, seen = (
        query @ key.mT * 0.125,
        ow.positions((query.shape[2], 1)) + offset >= ow.positions((key.shape[2],)),
    )
    mask = ow.astype(ow.where(seen, 0, -math.inf), scores.dtype)
    return ow.nn.softmax(scores + mask if added else ow.where(seen, scores, -math.inf)) @ value


def attended(query: ow.Tensor, key: ow.Tensor, value: ow.Tensor) -> ow.Tensor:
    return ow.nn.attention_with_totals(query, key, value, scale=0.125)[0]
