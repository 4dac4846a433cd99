"""A contraction reads a broadcast operand in place, so its offset may lack any of its axes."""

import itertools

import numpy as np
import pytest

import opweave as ow

SIZES = {"b": 3, "m": 50, "k": 9, "n": 17}


@pytest.mark.parametrize("subscripts", ["mk,kn->mn", "km,nk->mn", "bmk,bkn->bmn", "mkn,kn->mn"])
def test_every_choice_of_repeated_axes(rng, subscripts):
    shapes = [[SIZES[letter] for letter in term] for term in subscripts.split("->")[0].split(",")]
    forms = [list(itertools.product(*((1, n) for n in shape))) for shape in shapes]
    operands = [[rng.normal(size=form) for form in each] for each in forms]

    def products(xp, lefts, rights):
        return [
            xp.einsum(subscripts, *map(xp.broadcast_to, pair, shapes))
            for pair in itertools.product(lefts, rights)
        ]

    found = ow.jit(lambda *arrays: products(ow, *arrays))(*operands)
    np.testing.assert_allclose(found, products(np, *operands), rtol=1e-10, atol=1e-12)
