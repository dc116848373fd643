import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["diff", "expectations"])
def test_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S)
    # The plugin has tests of its own.
    examples = [example for example in examples if "pytest" not in example]
    assert examples
    for example in examples:
        exec(example, {"__name__": "__main__"})
