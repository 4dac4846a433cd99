"""Integrals over one tail of a log-concave density, by Gauss and Legendre's rule on a row of panels."""

import math
from collections.abc import Callable
from typing import Any

# The positive half of the rule of 16 points on [-1, 1].
_NODES = (
    0.09501250983763744, 0.2816035507792589, 0.45801677765722737, 0.6178762444026438,
    0.755404408355003, 0.8656312023878318, 0.9445750230732326, 0.9894009349916499,
)  # fmt: skip
_WEIGHTS = (
    0.1894506104550685, 0.18260341504492358, 0.16915651939500254, 0.14959598881657674,
    0.12462897125553388, 0.09515851168249279, 0.062253523938647894, 0.027152459411754096,
)  # fmt: skip
_MAX_PANELS = 4000  # they widen by half each time, so these cover all floats
_NEGLIGIBLE = 60.0  # a fall of the logarithm, with room for a factor that grows


def panel_width(slope: Any, curvature: Any, clearance: Any) -> Any:
    """From the logarithm's derivatives, and the distance to where it stops being a straight line."""
    gentle = min(8.0 / abs(slope), 2.5 / math.sqrt(curvature))
    return min(gentle, max(1.5, 0.5 * clearance))


def tail_integral(profile: Callable[..., Any]) -> Callable[..., Any]:
    """Return a scalar function of `parameters`: the integral of `factor * exp(logarithm)` from 0 to infinity.

    `profile(v, parameters)` gives the logarithm, which is 0 at 0, the factor, and the `panel_width`.
    """

    def integral(parameters: Any) -> Any:
        start, total, peak = 0.0, 0.0, 0.0
        for _ in range(_MAX_PANELS):
            logarithm, _factor, width = profile(start, parameters)
            peak, half, panel = max(peak, logarithm), 0.5 * width, 0.0
            if logarithm < peak - _NEGLIGIBLE:
                return total
            if not 0.0 < width < math.inf:
                break
            for k in range(16):
                node = _NODES[k >> 1] if k & 1 else -_NODES[k >> 1]
                logarithm, factor, _width = profile(start + half + half * node, parameters)
                panel += _WEIGHTS[k >> 1] * factor * math.exp(logarithm)
            start, total = start + width, total + half * panel
        return math.nan

    return integral
