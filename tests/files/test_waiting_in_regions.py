"""A region captures the random stream of a composite that waits for the feeds. The file holds it once."""

import numpy as np

import opweave as ow


def test_a_gradient_that_waits_inside_a_branch_is_saved(tmp_path):
    x, y = ow.input("x", ("m",)), ow.input("y", ("n",))
    slope = ow.cond(ow.sum(x) > 0, lambda: ow.grad(lambda a: ow.sum(a * y))(x), lambda: x)
    ow.save(ow.compile([x, y], slope), tmp_path / "branch.safetensors")
    assert ow.load(tmp_path / "branch.safetensors")(np.ones(1), np.arange(3.0)).tolist() == [3]
