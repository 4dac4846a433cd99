import pytest

import op_reference
import opweave as ow


def test_the_page_is_current():
    assert op_reference.PAGE.read_text("utf-8") == op_reference.page(), "run scripts/op_reference.py"


@pytest.mark.parametrize("plugin", op_reference.PLUGINS)
def test_all_that_is_public_has_a_docstring(plugin):
    assert not [name for name, x in op_reference.public(getattr(ow, plugin)) if not op_reference.summary(x)]
