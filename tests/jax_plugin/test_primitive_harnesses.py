"""A sample of JAX's own test harnesses for each primitive, from the installed package."""

import collections
import re

import numpy as np
import pytest

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
comparing = pytest.importorskip("jax_plugin.primitive_cases")
case, value_differences = comparing.case, comparing.value_differences
SHARES, PER_PRIMITIVE, LARGEST = 4, 3, 20_000

# Dtypes of 8 bits or fewer are refused, and so is XLA's own Threefry. The others have results that
# JAX leaves open: the order of an unstable sort and of the many ties among 16-bit floats in
# `approx_top_k`, a factor's other triangle, and the phases of vectors.
LEFT_OUT = re.compile(
    r"float8|float4|int4|THREE_FRY|multiple_arrays.*isstable_False|^approx_top_k.*float16|^(cholesky|svd|eig)"
)


@pytest.mark.parametrize("share", range(SHARES))
def test_harnesses(share):
    by_primitive = collections.defaultdict(list)
    for harness in pytest.importorskip("jax._src.internal_test_util.test_harnesses").all_harnesses:
        if harness.filter("cpu") and not LEFT_OUT.search(harness.fullname):
            by_primitive[harness.group_name].append(harness)
    rng, cases = np.random.RandomState(share), []
    for name in sorted(by_primitive)[share::SHARES]:
        for harness in rng.permutation(by_primitive[name])[:PER_PRIMITIVE]:
            arguments = harness.dyn_args_maker(rng)
            if sum(map(np.size, arguments)) <= LARGEST:
                cases.append(case(harness.fullname, harness.dyn_fun, *arguments))
    assert len(cases) > 50
    assert value_differences(cases) == []
