"""Runs the code in a page of the manual."""

import re

from tests.support.processes import ROOT


def _path(page):
    return ROOT / ("README.md" if page == "README" else f"docs/{page}.md")


def blocks(page, language="python"):
    """Each block of docs/PAGE.md in this language, with the number of its first line."""
    text = _path(page).read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, block.start(1)) + 1, block[1]) for block in found]


def run_page(page, replace=None, **names):
    """Runs the Python blocks in order in one namespace, which starts with `names`, and returns it.

    `replace` swaps text that cannot work in a test, such as an address or a preset that needs a download.
    """
    found = blocks(page)
    assert found, f"{page}.md has no Python blocks"
    for old, new in (replace or {}).items():
        assert any(old in code for _, code in found), f"{page}.md no longer has {old!r}"
        found = [(line, code.replace(old, new)) for line, code in found]
    for line, code in found:
        # Padded, so that a traceback shows the page's own lines.
        exec(compile("\n" * (line - 1) + code, str(_path(page)), "exec"), names)
    return names
