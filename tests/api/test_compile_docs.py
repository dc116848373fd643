import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["compiling", "cuda-and-cutile", "projects"])
def test_examples_run(page, write):
    [example] = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S)
    exec(example, {"__name__": "__main__"})
