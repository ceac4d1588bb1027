"""The manual names only what exists."""

import re

import pytest
from harness import ROOT

pytestmark = pytest.mark.quick


def test_each_promise_names_tests_that_exist():
    cited = re.findall(
        r"`(unit/|cluster/|emulated/)?([a-z_0-9]+)::(\w+)`", (ROOT / "docs/security.md").read_text()
    )
    assert len(cited) > 50
    for folder, name, words in cited:
        path = f"{folder or 'e2e/'}test_{name}.{'c' if folder == 'unit/' else 'py'}"
        source = (ROOT / "tests" / path).read_text()
        assert re.search(rf"^((async )?def test|TEST\()\w*{words}", source, re.MULTILINE), (
            path,
            words,
        )


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, path)
