"""Files that hold an older version of an op, or an op that has moved."""

import operator
from pathlib import Path

import numpy as np
import pytest

import opweave as ow


@pytest.mark.filterwarnings("ignore:.*no installed plugin publishes")
def test_deferred_gradients_are_upgraded_without_their_forward_node(tmp_path):
    @ow.composite(name="scaled_cube")
    def first(x, *, by):
        return by * operator.index(x.shape[0]) * x**3

    first.shape(lambda x, **_: x.spec)
    x = ow.input("x", ("n",), "float64")
    slope = ow.gradients(first(x, 2), x, x)
    ow.save(ow.compile([x], slope), tmp_path / "slope")
    ow.save(ow.compile([x], ow.gradients(slope, x, x)), tmp_path / "curvature")

    @ow.composite(name="scaled_cube", version=2)
    def second(x, *, percent):
        return percent / 100 * operator.index(x.shape[0]) * x**3

    second.shape(lambda x, **_: x.spec)
    second.upgrade(1)(lambda by: {"percent": 100 * by})
    values = np.array([1.0, 2.0])
    np.testing.assert_array_equal(ow.load(tmp_path / "slope")(values), 12 * values**3)
    np.testing.assert_array_equal(ow.load(tmp_path / "curvature")(values), 36 * values**3)


def test_a_check_that_has_moved_to_another_plugin_still_runs():
    # The file holds `interp(5.0, [0.0, 2.0], [0.0, 1.0], period=period)`.
    periodic = ow.load(Path(__file__).with_name("checked_period.safetensors"))
    assert periodic(4.0) == 0.5
    with pytest.raises(ValueError, match="period must not be 0"):
        periodic(0.0)
