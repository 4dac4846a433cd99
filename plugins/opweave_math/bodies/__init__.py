"""What kernels get in place of `math.exp` and its kin: bodies without calls, which vectorise.

All but the gamma functions stay within 4 ulp, with or without a fused multiply-add. Each function that a body
calls costs a cold start about 30 ms, so those that most models need (exp, log, tanh, sin, erf) call none and
repeat some lines.
"""

from opweave_math.bodies import circular, exponentials, gamma, gaussian, logarithms, powers, selection

__all__ = ["circular", "exponentials", "gamma", "gaussian", "logarithms", "powers", "selection"]
