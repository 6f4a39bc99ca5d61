"""Every link in the manual leads somewhere, and the index leads to every page."""

import re

from tests.manual.pages import PAGES, ROOT, prose


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_links_lead_to_a_file_and_a_heading():
    broken = [
        f"{page.name} links to {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    pages = set(ROOT.glob("docs/**/*.md"))
    assert pages - {file for file, _ in links(index)} == {index}
