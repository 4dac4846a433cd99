"""The phase of a complex eigenvector or singular vector, which is chosen to make its largest element real.

Derivatives keep to that choice, so they are those of the vectors as returned.
"""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_linalg.clusters import select


def make_largest_real(vector: Any, partner: Any) -> None:
    """In a kernel, turn a vector's phase, and the phase of its partner in the opposite direction."""
    largest = 0
    for i in range(len(vector)):
        if abs(vector[i]) > abs(vector[largest]):
            largest = i
    size = abs(vector[largest])
    phase = complex(vector[largest].real / size, vector[largest].imag / size)
    for i in range(len(vector)):
        vector[i] *= phase.conjugate()
    for i in range(len(partner)):
        partner[i] *= phase
    vector[largest] = size


def turning(vectors: Tensor, tangent: Tensor) -> Tensor:
    """The multiple of each column to take from `tangent`, so that its largest element stays real."""
    return 1j * ow.sum(ow.imag(tangent) * _over_largest(vectors), -2, True)


def turning_gradient(vectors: Tensor, products: Tensor) -> Tensor:
    """What `turning` takes from a gradient, given the columns' inner products with their gradients."""
    return 1j * (ow.imag(products) * _over_largest(vectors))


def _over_largest(vectors: Tensor) -> Tensor:
    """Zeros, with the reciprocal of the element of each column that was made real."""
    sizes = ow.where(ow.imag(vectors) == 0, abs(ow.real(vectors)), 0)
    is_peak = sizes == ow.vector_norm(sizes, -2, True, float("inf"))
    return select(is_peak & (ow.cumsum(is_peak, -2) == 1), 1 / ow.real(vectors), 0)
