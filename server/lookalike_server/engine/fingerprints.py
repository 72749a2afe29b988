"""Says whether the features of two fingerprints compare, though an extractor has gained options between them.

An option that a fingerprint lacks counts as having its default. That default is then written into the stored
fingerprint, under `gained`, so that a later change to it is noticed as for any other option.
"""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lookalike_server.api import Part
from lookalike_server.blame import blaming
from lookalike_server.code_digest import stamped
from lookalike_server.engine.registry import Registry


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    version: str
    options: dict[str, Any]
    weight: float
    gained: dict[str, Any] = Field(default_factory=dict)


class _Fingerprint(BaseModel):
    model_config = ConfigDict(extra="forbid")

    decoding: int
    extractors: list[_Part]


class Fingerprints:
    def __init__(self, registry: Registry) -> None:
        self._extractors = registry.extractors.plugins
        self._defaults: dict[str, dict[str, Any]] = {}

    def compare(self, one: str, other: str) -> bool:
        """Whether features that were made under the two may share a collection."""
        return one == other or self._resolved(one) == self._resolved(other)

    def pinned(self, fingerprint: str) -> str:
        """The fingerprint to store: the same, with the defaults of any options that were gained since it was made."""
        if (parsed := _parse(fingerprint)) is None:
            return fingerprint
        before = parsed.model_copy(deep=True)
        for part in parsed.extractors:
            part.gained = self._gained(part) | part.gained
        return fingerprint if parsed == before else json.dumps(parsed.model_dump(exclude_defaults=True), sort_keys=True)

    def parts(self, fingerprint: str) -> tuple[Part, ...]:
        """The parts of a preset whose features would compare."""
        return tuple(
            Part(extractor=part.name, options=self._gained(part) | part.options, weight=part.weight)
            for part in _Fingerprint.model_validate_json(fingerprint).extractors
        )

    def _resolved(self, fingerprint: str) -> _Fingerprint | str:
        if (parsed := _parse(fingerprint)) is None:
            return fingerprint
        for part in parsed.extractors:
            part.options, part.gained = self._gained(part) | part.options, {}
        return parsed

    def _gained(self, part: _Part) -> dict[str, Any]:
        """Only options that the installed extractor has, so that going back to its earlier release locks nothing."""
        extractor = self._extractors.get(part.name)
        if extractor is None or stamped(extractor.version, extractor) != part.version:
            return part.gained
        if part.name not in self._defaults:
            with blaming("extractor", part.name):
                self._defaults[part.name] = _defaults(extractor.Options)
        defaults = self._defaults[part.name]
        return {name: part.gained.get(name, default) for name, default in defaults.items() if name not in part.options}


def _parse(fingerprint: str) -> _Fingerprint | None:
    """None for that of one's own vectors, and for any other text that an import brought."""
    try:
        return _Fingerprint.model_validate_json(fingerprint)
    except ValidationError:
        return None


def _defaults(options: type[BaseModel]) -> dict[str, Any]:
    """As a fingerprint would hold them. Options that serialise themselves as a whole have none."""
    written = options.model_json_schema(mode="serialization", by_alias=False).get("properties", {})
    names = {name for name, field in options.model_fields.items() if name in written and not field.is_required()}
    return options.model_construct().model_dump(mode="json", include=names) if names else {}
