"""What docs/deploying.md promises."""

import re

from tests.corpus import MODELS


def test_threads_share_a_pipeline(monkeypatch):
    monkeypatch.chdir(MODELS.parent)
    page = (MODELS.parent / "docs/deploying.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
