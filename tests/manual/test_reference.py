"""The generated pages are those that the code gives now."""

from tests.manual.reference import generated_pages


def test_no_generated_page_is_stale():
    stale = [page.name for page, text in generated_pages().items() if page.read_text() != text]
    assert not stale, "Run: python -m tests.manual.reference"
