"""The rarer routines of LAPACK, as host ops through SciPy. None has a derivative."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


def _lapack(name: str, a: np.ndarray) -> Any:
    from scipy.linalg import get_lapack_funcs  # noqa: PLC0415 (it is slow to import)

    return get_lapack_funcs(name, (a,))


def _geqp3(a: np.ndarray, fixed: np.ndarray) -> Any:
    if fixed.any():
        raise ValueError("geqp3 with columns that are fixed beforehand is not supported")
    return _lapack("geqp3", a)(a)[:3]


def _householder_product(a: np.ndarray, weights: np.ndarray) -> Any:
    return _lapack("orgqr", a)(a, weights)[:1]


def _hessenberg(a: np.ndarray) -> Any:
    return _lapack("gehrd", a)(a)[:2] if len(a) > 1 else (a, 0)


def _tridiagonal(a: np.ndarray, *, lower: bool) -> Any:
    if len(a) == 1:
        return a.real, a[0].real, 0, 0
    return _lapack("hetrd" if np.iscomplexobj(a) else "sytrd", a)(a, lower=lower)[:4]


def _schur(a: np.ndarray) -> Any:
    if not np.isfinite(a).all():
        return np.nan, np.nan
    form, *_, vectors, _, failed = _lapack("gees", a)(lambda *_: None, a)
    return (np.nan, np.nan) if failed else (form, vectors)


def _left_eigenvectors(a: np.ndarray) -> Any:
    from scipy.linalg import eig  # noqa: PLC0415

    return [eig(a, left=True)[1] if np.isfinite(a).all() else np.nan]


_ROUTINES: dict[str, Callable[..., Any]] = {
    "geqp3": _geqp3,
    "householder_product": _householder_product,
    "hessenberg": _hessenberg,
    "lower tridiagonal": lambda a: _tridiagonal(a, lower=True),
    "upper tridiagonal": lambda a: _tridiagonal(a, lower=False),
    "schur": _schur,
    "left eigenvectors": _left_eigenvectors,
}


@ow.op
def lapack_routine(operands: Sequence[Tensor], *, routine: str, results: Any) -> tuple[ow.Spec, ...]:
    """A routine's results for each matrix of the first operand. `results` has a shape and dtype for each."""
    if routine not in _ROUTINES:
        raise ValueError(f"routine must be one of {tuple(_ROUTINES)}, not {routine!r}")
    return tuple(ow.Spec((*operands[0].shape[:-2], *shape), dtype) for shape, dtype in results)


@lapack_routine.host
def _(operands: Sequence[np.ndarray], *, routine: str, results: Any) -> tuple[np.ndarray, ...]:
    stack = operands[0].shape[:-2]
    outputs = tuple(np.zeros((*stack, *shape), dtype) for shape, dtype in results)
    for index in np.ndindex(stack) if operands[0].size else ():
        for output, value in zip(outputs, _ROUTINES[routine](*(x[index] for x in operands)), strict=False):
            output[index] = value
    return outputs


@lapack_routine.gradient
def _(_dys: Any, _ys: Any, _operands: Sequence[Tensor], *, routine: str, results: Any) -> NoReturn:
    raise ow.GradientError(f"{routine}: this routine of LAPACK has no derivative")


@lapack_routine.batch
def _(operands: Sequence[Tensor], **attrs: Any) -> Any:
    return lapack_routine(operands, **attrs)


@lapack_routine.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    reflection, expect = [np.array([[-5], [0.5]]), np.array([1.6])], (np.array([[-0.6], [-0.8]]),)
    yield Sample(reflection, routine="householder_product", results=(((2, 1), "float64"),), expect=expect)


lapack_routine.check_only(order=0, float32=False)
