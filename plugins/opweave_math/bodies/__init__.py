"""What kernels get in place of `math.exp` and its kin: bodies without calls, which vectorise."""

from opweave_math.bodies import exponentials, selection

__all__ = ["exponentials", "selection"]
