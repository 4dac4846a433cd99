import itertools

from hypothesis import given
from hypothesis import strategies as st

from opweave.compiler.memory import Life, lay_out


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 4)), max_size=30))
def test_buffers_that_are_alive_together_never_overlap(found):
    lives = {key: Life(size, first, first + span) for key, (size, first, span) in enumerate(found)}
    offsets, total = lay_out(lives)
    assert all(offsets[key] % 64 == 0 and offsets[key] + life.nbytes <= total for key, life in lives.items())
    for (i, a), (j, b) in itertools.combinations(lives.items(), 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[i] + a.nbytes <= offsets[j] or offsets[j] + b.nbytes <= offsets[i]


def test_a_chain_needs_two_buffers():
    assert lay_out({i: Life(640, i, i + 1) for i in range(50)})[1] == 1280
