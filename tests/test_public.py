"""What a new user meets first: the public names, and the manual's links and install commands."""

import re
from pathlib import Path

import pytest

import t7

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("module", [t7, t7.nn, t7.compat, t7.optim], ids=lambda m: m.__name__)
def test_completion_offers_the_public_names_and_no_others(module):
    assert dir(module) == sorted(module.__all__)
    assert all(hasattr(module, name) for name in dir(module))


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose)
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_t7_is_never_installed_by_a_name_that_anyone_could_take(page):
    assert not re.search(r"t7-runtime\[|pip install \W?t7", page.read_text(encoding="utf-8"))
