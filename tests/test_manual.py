"""Every link in the manual leads somewhere, and every page can be reached from the README."""

import re

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def links_of(page):
    """Each is a file, and an anchor or an empty text."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", page.read_text("utf-8")))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}


def test_no_link_is_broken():
    links = [(page.name, file, anchor) for page in PAGES for file, anchor in links_of(page)]
    assert [link for link in links if not link[1].exists() or link[2] not in anchors_of(link[1])] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links_of(PAGES[0])}
