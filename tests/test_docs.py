"""The manual names everything that users can reach, and its links lead somewhere."""

import re

import pytest

from lookalike import Client, Collection
from lookalike._rpc.connection import _METHODS
from lookalike._search.queries import Query
from lookalike_server.api import Reason
from lookalike_server.api.hooks import Hooks
from lookalike_server.cli.main import COMMANDS, build_parser
from lookalike_server.settings import Limits, Settings
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def public(kind):
    return [name for name in vars(kind) if not name.startswith("_")]


def flags(names):
    (commands,) = build_parser()._subparsers._group_actions
    parsers = [commands.choices[name] for name in names]
    return {flag for parser in parsers for action in parser._actions for flag in action.option_strings} - {
        "-h",
        "--help",
    }


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("errors", list(Reason)),
        ("settings", [*Settings.model_fields, *(f"limits.{name}" for name in Limits.model_fields)]),
        ("plugins", public(Hooks)),
        ("cli", [*(f"lookalike {name}" for name in COMMANDS), *sorted(flags(COMMANDS.keys() - {"eval"}))]),
        ("evaluation", sorted(flags(["eval"]))),
        ("sdk", [*public(Client), *public(Collection), *Query.__annotations__]),
        ("grpc", [method.rpartition("/")[2] for method in _METHODS.values()]),
    ],
)
def test_everything_is_documented(page, names):
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / f"docs/{page}.md").read_text()))
    assert [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", code)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
