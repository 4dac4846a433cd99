"""Ops that pass their input on unchanged."""

from collections.abc import Sequence

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import raw_op


@raw_op(lambda x: Sample(x, expect=x))
def Identity(input: Tensor) -> Tensor:
    """`input` itself."""
    return input


@raw_op(lambda x: Sample([x, x[0]], expect=(x, x[0])))
def IdentityN(input: Sequence[Tensor]) -> list[Tensor]:
    """Each tensor itself."""
    return list(input)


@raw_op(lambda x: Sample(x, expect=x))
def RefIdentity(input: Tensor) -> Tensor:
    """`input` itself; of a variable, its value before the call's updates."""
    return input


@raw_op(lambda x: Sample(x, expect=x))
def StopGradient(input: Tensor) -> Tensor:
    """`input`, as a constant to every gradient."""
    return ow.stop_gradient(input)


@raw_op(lambda x: Sample(x, expect=x))
def PreventGradient(input: Tensor, message: str = "") -> Tensor:
    """`input`. Asking for a gradient through it raises `ow.GradientError` with `message`."""
    return ow.prevent_gradient(input, message)


@raw_op(lambda x: Sample(x, message="x", expect=x))
def CheckNumerics(tensor: Tensor, message: str) -> Tensor:
    """`tensor`, or a FloatingPointError with `message` if it or its gradient is not finite."""
    return ow.check_numerics(tensor, message)


StopGradient.check_only(order=0)
PreventGradient.check_only(order=0)
