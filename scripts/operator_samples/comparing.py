"""Whether an outcome is that of eager mode, up to rounding."""

from collections.abc import Callable
from typing import Any

import torch

from operator_samples.cases import Outcome

# Relative to each element, and a tenth of it relative to the tensor's largest, for sums that cancel.
_TOLERANCES = {torch.float16: 4e-3, torch.float32: 2e-5, torch.float64: 1e-9}
_SLACK = 4  # times eager mode's own rounding error, where the problem is ill-conditioned


def _parts(x: torch.Tensor) -> torch.Tensor:
    x = x.detach().to_dense().resolve_conj()
    return (torch.view_as_real(x) if x.is_complex() else x).double()


def _largest(x: torch.Tensor) -> float:
    return x.nan_to_num(0, 0, 0).abs().max().item() if x.numel() else 0.0


def _differing(found: torch.Tensor, wanted: torch.Tensor, slack: float = 0.0) -> torch.Tensor:
    if not (found.is_floating_point() or found.is_complex()):
        return found.to_dense() != wanted.to_dense()
    tolerance = _TOLERANCES.get(found.dtype.to_real(), 2e-2)
    found, wanted = _parts(found), _parts(wanted)
    return ~torch.isclose(found, wanted, tolerance, tolerance / 10 * _largest(wanted) + slack, equal_nan=True)


def _difference(found: Any, wanted: Any, exact: Callable[[], Any], has_values: bool) -> str | None:
    if not isinstance(wanted, torch.Tensor) or not isinstance(found, torch.Tensor):
        same = type(found) is type(wanted) and (found == wanted or (found != found and wanted != wanted))
        return None if same else f"is {found!r}, not {wanted!r}"
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return f"is {found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if not has_values or not (differing := _differing(found, wanted)).any():
        return None
    if found.is_floating_point() or found.is_complex():
        if (precise := exact()) is not None and precise.shape == wanted.shape:
            slack = _SLACK * _largest(_parts(wanted) - _parts(precise))
            if not (differing & _differing(found, precise, slack)).any():
                return None
        found, wanted = _parts(found), _parts(wanted)
    place = tuple(differing.nonzero()[0].tolist())
    count = f"{int(differing.sum())} of {differing.numel()} differ"
    return f"is {found[place].item():.8g} at {place}, not {wanted[place].item():.8g} ({count})"


def difference(
    found: Outcome, wanted: Outcome, in_double: Callable[[], Outcome | None], *, has_values: bool
) -> str | None:
    """Describe the first difference. Eager mode in double precision settles whose rounding is at fault."""
    for part in ("results", "arguments", "gradients"):
        ours, theirs = getattr(found, part), getattr(wanted, part)
        if len(ours) != len(theirs):
            return f"there are {len(ours)} {part}, not {len(theirs)}"
        for position, pair in enumerate(zip(ours, theirs, strict=True)):

            def exact(part: str = part, position: int = position) -> Any:
                outcome = in_double()
                return outcome and getattr(outcome, part)[position]

            if problem := _difference(*pair, exact, has_values):
                return f"{part}[{position}] {problem}"
    return None
