import re

import pytest

from tests.corpus import MODELS

PAGE = (MODELS.parent / "docs/migrating.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^## (\w+)\n.*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("section", ["Lua", "load_lua", "OpenCV", "torchfile"])
def test_the_example_runs(section, monkeypatch):
    code = dict(EXAMPLES)[section]
    for extra in re.findall(r"^import (torch\w*)", code, re.MULTILINE):
        pytest.importorskip(extra)
    monkeypatch.chdir(MODELS.parent)
    exec(code, {})
