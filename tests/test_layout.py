"""What tests share lies in helper modules, so that any test file can be moved or deleted."""

import re
from pathlib import Path


def test_no_test_imports_another_test_module():
    imports = re.compile(r"^\s*(?:from|import) tests\b.*\btest_\w+", re.MULTILINE)
    files = list(Path(__file__).parent.rglob("*.py"))
    assert len(files) > 100
    assert [(str(each), line) for each in files for line in imports.findall(each.read_text())] == []
