"""The verifier refuses each way of damaging a right block."""

from dataclasses import replace

import numpy as np
import pytest
from passes import stages

import opweave as ow
from opweave.backend import (
    ALWAYS,
    Axis,
    Buffer,
    Cast,
    Load,
    Program,
    Reduce,
    Store,
    VerifyError,
    along,
    verify,
)
from opweave.compiler import pipeline
from opweave.modes import MODES


def block_of(function):
    x = ow.input("x", (4, 6))
    return stages([x], function(x))["simplify axes"]


def with_step(block, kind, change):
    """The block with each step of that kind in its last nest replaced."""
    *others, nest = block.items
    steps = tuple(change(step) if isinstance(step, kind) else step for step in nest.steps)
    return block.with_items([*others, replace(nest, steps=steps)])


def row_sums():
    return block_of(lambda x: x.sum(1))


def padded():
    return block_of(lambda x: ow.pad(x, 1))


DAMAGE = {
    "only 0 elements of the result": lambda: row_sums().with_items([]),
    "only 1 elements of the result": lambda: with_step(
        row_sums(), Store, lambda s: replace(s, offset=s.offset * 0)
    ),
    "step 0 leaves its buffer": lambda: with_step(
        row_sums(), Load, lambda s: replace(s, offset=s.offset + 1)
    ),
    "leaves its buffer": lambda: with_step(padded(), Load, lambda s: replace(s, guard=ALWAYS)),
    "is never stored": lambda: with_step(row_sums(), Cast, lambda s: Cast(s.dtype, 0)),
    "without a reduction": lambda: with_step(row_sums(), Reduce, lambda s: Cast(np.dtype("f4"), s.state)),
    "does not come before it": lambda: with_step(row_sums(), Reduce, lambda s: replace(s, state=2)),
    "an axis that has no loop": lambda: with_step(
        row_sums(), Load, lambda s: replace(s, offset=along(Axis(9, 2)))
    ),
    "stores int8 in a buffer of float32": lambda: with_step(
        row_sums(), Cast, lambda s: Cast(np.dtype("i1"), s.value)
    ),
    "read before it is written": lambda: with_step(
        row_sums(), Load, lambda s: replace(s, buffer=Buffer(24, s.dtype))
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    damaged = DAMAGE[message]()
    with pytest.raises(VerifyError, match=f"after the pass 'a test', .*{message}"):
        verify(damaged, "a test")


def test_a_write_to_a_feed_and_a_graph_that_is_not_specialised():
    block = block_of(lambda x: x + 1)
    feed = block.items[0].accesses[0].buffer
    with pytest.raises(VerifyError, match="a buffer with the role input is written"):
        verify(with_step(block, Store, lambda step: replace(step, buffer=feed)), "a test")
    x = ow.input("x", ("n",))
    with pytest.raises(VerifyError, match="has a size that is not known"):
        verify(Program((x,), (x,)), "a test")


def test_the_suite_verifies_after_every_pass(monkeypatch):
    assert MODES.verify
    monkeypatch.setattr(pipeline, "fuse_nests", lambda block: block.with_items([]))
    with pytest.raises(VerifyError, match="after the pass 'fuse nests'"):
        row_sums()
