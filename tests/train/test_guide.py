import re
from pathlib import Path


def test_the_examples_in_the_guide_run():
    guide = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    assert examples
    exec("\n".join(examples), {"__name__": "guide"})
