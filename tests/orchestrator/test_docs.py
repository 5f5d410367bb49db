"""The manual is short, its tables are those of the code, and its links lead somewhere."""

import re
import runpy

import pytest

from helpers import CHECKOUT

MANUAL = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_stays_short():
    readme, *others = (len(page.read_text("utf-8").split()) for page in MANUAL)
    assert readme <= 900
    assert readme + sum(others) <= 32_000


def test_the_generated_tables_are_current():
    filled = runpy.run_path(str(CHECKOUT / "docs" / "tables.py"))["filled"]
    pages = [text for page in MANUAL if "<!-- end -->" in (text := page.read_text("utf-8"))]
    assert pages
    assert list(map(filled, pages)) == pages, "Run `make docs`."


@pytest.mark.parametrize("page", [*MANUAL, CHECKOUT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_code_names_only_pages_that_exist_and_every_image_is_shown():
    sources = [
        path for part in ("orchestrator", "workers", "theory", "dashboards") for path in (CHECKOUT / part).rglob("*.py")
    ]
    named = {name for path in sources for name in re.findall(r"docs/([\w-]+\.md)", path.read_text("utf-8"))}
    assert named <= {page.name for page in MANUAL}
    text = "".join(map(prose, MANUAL))
    assert [path.name for path in (CHECKOUT / "docs" / "images").iterdir() if path.name not in text] == []
