"""Transforms in processes of their own: with other threads, on other machines and devices."""

import pytest
from processes import output

pytestmark = pytest.mark.slow

TRANSFORMS = """
import hashlib
def results(**options):
    digest = hashlib.sha256()
    for shape in [(301, 30), (70, 1000), (40, 103)]:
        a = np.random.default_rng(0).normal(size=shape)
        x = ow.input("x", shape, "float64")
        found = ow.compile([x], ow.fft.rfft2(x * 2), **options)(a)
        assert abs(found - np.fft.rfft2(a * 2)).max() < 1e-11
        digest.update(found.tobytes())
    return digest.hexdigest()
"""


def test_any_number_of_threads_gives_the_same_bits_and_a_warm_start_needs_no_numba():
    script = TRANSFORMS + "print(results(), 'numba' in sys.modules)"
    bits, _ = output(script, OPWEAVE_THREADS="1")
    assert output(script, OPWEAVE_THREADS="2") == output(script, OPWEAVE_THREADS="5") == [bits, "False"]


@pytest.mark.parametrize("level", ["avx2", "sse4"])
def test_a_processor_without_cheap_masks(level, tmp_path):
    script = "from opweave.scalar import vectors; vectors.host_processor = lambda: ('', '')"
    assert output(f"{script}{TRANSFORMS}print(results())", OPWEAVE_CPU=level, OPWEAVE_CACHE_DIR=str(tmp_path))


def test_a_function_for_a_gpu_takes_its_transforms_on_the_cpu():
    pytest.importorskip("numba_cuda")
    script = """
x = ow.input("x", (2, 6), "float64")
function = ow.compile([x], ow.fft.irfft(ow.fft.rfft(x * 2) * 3) + 1, device="cuda")
print(*function(np.ones((2, 6))).round(9).flat)
"""
    assert set(output(script)) == {"7.0"}
