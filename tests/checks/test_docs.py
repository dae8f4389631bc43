"""The manual lists every check and setting."""

import re
from pathlib import Path

from django_ratelimit_guard import checks, conf


def test_the_docs_list_every_check_and_setting():
    docs, codes = Path(__file__).parents[2] / "docs", r"\b[EW]0\d\d\b"
    source = "".join(file.read_text() for file in Path(checks.__file__).parent.glob("*.py"))
    in_source = set(re.findall(codes, source))
    assert set(re.findall(codes, (docs / "checks.md").read_text())) == in_source
    rows = re.findall(r"^\| `([A-Z_0-9]+)`", (docs / "settings.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(conf.SETTINGS)
