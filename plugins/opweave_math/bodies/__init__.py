"""Scalar functions that kernels get in place of `math.exp` and its kin: without calls, so that they vectorise."""

from opweave_math.bodies import exponentials, selection

__all__ = ["exponentials", "selection"]
