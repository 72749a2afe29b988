"""Writes a new plugin package from the templates beside this file."""

import re
from importlib.metadata import distributions
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.engine.wording import invalid, quoted

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_LONGEST_NAME = 40
_EVAL_FLAGS = {
    "extractor": "--preset $name",
    "measure": "--rankers knn knn:measure=$name",
    "ranker": "--rankers knn $name",
    "reranker": "--rankers knn knn:rerank=$name",
}
KINDS = tuple(_EVAL_FLAGS)


def write_package(folder: Path, name: str, kind: str, registry: Registry) -> None:
    """`folder` must not exist."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise invalid(
            f"{quoted(name)} cannot name a plugin. Use up to {_LONGEST_NAME} ASCII letters and digits, starting with "
            "a letter, with single hyphens or underscores between words."
        )
    words = re.split("[-_]", name.lower())
    # The prefix keeps a name such as `class` or `json` from being a keyword or hiding a module.
    module, distribution = "_".join(["lookalike", *words]), "-".join(["lookalike", *words])
    if folder.exists() or folder.is_symlink():
        raise invalid(f"{folder} already exists, and was left as it is. Choose another name, or another folder.")
    _check_free(name, kind, registry)
    # The SDK's own distribution is never installed beside the server.
    if distribution == "lookalike-client" or find_spec(module) or any(distributions(name=distribution)):
        raise invalid(f"The package name {distribution} is taken. Choose another name.")

    stem = "".join(word.capitalize() for word in (words[:-1] if words[-1] == kind else words)) or "My"
    fields = {"name": name, "kind": kind, "module": module, "distribution": distribution}
    fields |= {"Class": stem + kind.capitalize(), "eval_flags": Template(_EVAL_FLAGS[kind]).substitute(fields)}
    paths = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{kind}.py": f"src/{module}/__init__.py",
        "test.py": f"tests/test_{module}.py",
    }
    folder.mkdir()
    for template, path in paths.items():
        text = (files(__name__) / "templates" / f"{template}.template").read_text("utf-8")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(Template(text).substitute(fields), "utf-8")


def _check_free(name: str, kind: str, registry: Registry) -> None:
    # An extractor's name is a preset's too.
    for table in registry.tables:
        shared = table.kind == kind or (table.kind, kind) == ("preset", "extractor")
        if shared and (name in table.plugins or name == "auto" or (kind, name) == ("reranker", "none")):
            owner = table.sources.get(name, "the server")
            raise invalid(f"The {table.kind} name '{name}' is taken by {owner}. Choose another name.")
