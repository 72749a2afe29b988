"""Digests the code and data that extractors depend on, whatever their `version` says."""

import ast
import hashlib
import re
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from lookalike_server.api.weights import weights_digest

# A file that has changed since then may differ from the code that this process runs.
_STARTED = time.time()
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_DYNAMIC_IMPORTS = {"import_module", "__import__", "spec_from_file_location", "exec"}
# The server's part in features is in the collection's fingerprint.
_IGNORED = {"lookalike_server", *sys.stdlib_module_names} - {"__main__"}


def source_digest(extractors: Iterable[type]) -> str | None:
    """Covers the modules that the classes import, however indirectly, and the data files of their packages.

    An installed library counts only by when it was installed. None means that the running code may not be in the files.
    """
    classes = [base for extractor in extractors for base in extractor.__mro__ if _top(base.__module__) not in _IGNORED]
    files = [getattr(sys.modules.get(base.__module__), "__file__", None) for base in classes]
    if not all(file and Path(file).is_file() for file in files) or any("<locals>" in c.__qualname__ for c in classes):
        return None
    walk = _Walk({_top(base.__module__) for base in classes})
    try:
        for base, file in zip(classes, files, strict=True):
            walk.read(Path(str(file)), sys.modules[base.__module__].__package__ or "")
        used = walk.files | walk.package_data()
        if any(_STARTED < file.stat().st_mtime <= time.time() for file in used):
            return None
        stamps = [f"{file} {weights_digest(file)}" for file in used]
    except (OSError, SyntaxError):
        return None
    names = [f"{base.__module__}.{base.__qualname__}" for base in classes]
    return hashlib.sha256(ascii([names, sorted(stamps), sorted(walk.libraries)]).encode()).hexdigest()


class _Walk:
    """Follows import statements, those inside functions too, without running them."""

    def __init__(self, own_packages: set[str]) -> None:
        self.files: set[Path] = set()
        self.libraries: set[str] = set()
        self._own_packages = own_packages
        self._words: set[str] = set()
        self._packages_listed: dict[str, list[Path]] = {}

    def read(self, file: Path, package: str) -> None:
        if file in self.files:
            return
        self.files.add(file)
        if file.suffix != ".py":
            return
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        for name in _imports(nodes, package):
            self._follow(name)
        dynamic = any(getattr(node, "id", getattr(node, "attr", None)) in _DYNAMIC_IMPORTS for node in nodes)
        texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        self._words.update(word for text in texts if " " not in text for word in re.split(r"[./\\]", text))
        if not package:
            self.files.update(_named_neighbours(file, texts))
            return
        for member in self._package_files(_top(package)):
            if dynamic:
                below = next(member.relative_to(root) for root in _roots(package) if member.is_relative_to(root))
                self.read(member, ".".join([_top(package), *below.parts[:-1]]))

    def package_data(self) -> set[Path]:
        """The packages' data files, less those that lie with other code, in a folder that ours never names."""
        members = [file for files in self._packages_listed.values() for file in files]
        ours = {folder for file in self.files for folder in file.parents}
        with_code = {file.parent for file in members if file.suffix == ".py" and file.stem != "__init__"}
        theirs = {folder for folder in with_code - ours if folder.name not in self._words}
        return {file for file in members if file.suffix != ".py" and file.parent not in theirs}

    def _follow(self, name: str) -> None:
        if _top(name) in _IGNORED or not (top := _locate(_top(name))):
            return
        home = Path(top.origin or next(iter(top.submodule_search_locations or ()), ""))
        if top.name not in self._own_packages and _LIBRARY_FOLDERS.intersection(home.parts):
            self.libraries.add(f"{home} {home.stat().st_mtime_ns}")
        elif (spec := _locate(name)) and spec.origin:
            self.read(Path(spec.origin), spec.parent or "")

    def _package_files(self, name: str) -> list[Path]:
        if name not in self._packages_listed:
            self._packages_listed[name] = [
                file
                for root in _roots(name)
                for file in root.rglob("*")
                if file.is_file() and not any(p == "__pycache__" or p[0] == "." for p in file.relative_to(root).parts)
            ]
        return self._packages_listed[name]


def _imports(nodes: list[ast.AST], package: str) -> Iterator[str]:
    """Leaves out a package that is only passed through: its `__init__` gathers unrelated plugins."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                parts = alias.name.split(".")
                yield from [alias.name] if alias.asname else (".".join(parts[: n + 1]) for n in range(len(parts)))
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{module}.{alias.name}" if _locate(f"{module}.{alias.name}") else module


def _locate(name: str) -> ModuleSpec | None:
    """As `find_spec`, which would import the module's parents."""
    parent, _, _ = name.rpartition(".")
    try:
        if not parent:
            return find_spec(name)
        spec = _locate(parent)
        folders = spec.submodule_search_locations if spec else None
        return PathFinder.find_spec(name, list(folders)) if folders else None
    except (KeyError, ValueError):
        return None


def _roots(package: str) -> list[Path]:
    spec = _locate(_top(package))
    return [Path(folder) for folder in (spec.submodule_search_locations or ())] if spec else []


def _named_neighbours(file: Path, texts: set[str]) -> set[Path]:
    """A lone module may lie among anything, so its data is only the files whose names it holds."""
    names = [text for text in texts if text.isprintable() and 0 < len(text.encode()) < 256]
    folders = [file.parent, *(file.parent / name for name in names if (file.parent / name).is_dir())]
    return {folder / name for folder in folders for name in names if (folder / name).is_file()}


def _top(module: str) -> str:
    return module.partition(".")[0]
