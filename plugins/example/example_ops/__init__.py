"""`ow.example`: an op of each kind, as a third party would write it."""

from example_ops.activation import mish
from example_ops.bessel import bessel_j
from example_ops.recurrence import linear_recurrence
from example_ops.sampling import grid_sample, pixels_at
from example_ops.soft_maximum import log_sum_exp

OPWEAVE_API = 1
__all__ = ["bessel_j", "grid_sample", "linear_recurrence", "log_sum_exp", "mish", "pixels_at"]
