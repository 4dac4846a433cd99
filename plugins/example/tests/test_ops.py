import pytest

import opweave as ow


@pytest.mark.parametrize("op", ow.op_names("example"))
def test_op(op):
    ow.check(op)
