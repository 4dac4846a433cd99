"""The printed IR after each of the compiler's passes."""

import numpy as np

import opweave as ow
from opweave import backend


def stages(inputs, outputs, updates=None, **options):
    """The IR by the name of the pass that gave it, for one call on zeros."""
    found = {}
    with backend.pipeline.observing(found.__setitem__):
        ow.compile(inputs, outputs, updates, **options)(*(np.zeros(x.shape, x.dtype) for x in inputs))
    return found


def printed(name, inputs, outputs, updates=None, **options):
    ir = stages(inputs, outputs, updates, **options)[name]
    return backend.listing(ir) if isinstance(ir, backend.Program | backend.Block) else str(ir)
