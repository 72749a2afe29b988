"""Says whether the features of two fingerprints compare, though an extractor has gained options or moved its weights.

An option that a fingerprint lacks counts as having its default. That default is then written into the stored
fingerprint, under `gained`, so that a later change to it is noticed as for any other option.

An option that names weights is compared by their digest if both fingerprints have one, and otherwise by its path.
"""

import json
from collections.abc import Set
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lookalike_server.api import Part
from lookalike_server.code_digest import stamped
from lookalike_server.engine.plugins.registry import Registry
from lookalike_server.plugin_errors import blaming
from lookalike_server.settings import merged


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    version: str
    options: dict[str, Any]
    weight: float
    gained: dict[str, Any] = Field(default_factory=dict)
    digests: dict[str, str] = Field(default_factory=dict)


class _Fingerprint(BaseModel):
    model_config = ConfigDict(extra="forbid")

    decoding: int
    extractors: list[_Part]


class Fingerprints:
    def __init__(self, registry: Registry) -> None:
        self._extractors = registry.extractors.plugins

    def compare(self, one: str, other: str) -> bool:
        """Whether features that were made under the two may share a collection."""
        if one == other:
            return True
        if (first := self._resolved(one)) is None or (second := self._resolved(other)) is None:
            return False
        for pair in zip(first.extractors, second.extractors, strict=False):
            weights = pair[0].digests.keys() & pair[1].digests.keys()
            for part in pair:
                part.options, part.digests = part.options | {name: part.digests[name] for name in weights}, {}
        return first == second

    def pinned(self, fingerprint: str, own: str = "") -> str:
        """The fingerprint to store: the same, with the defaults of any options that were gained since it was made.

        If it compares with `own`, that of its preset's recipe, it also takes the digests and paths of the weights.
        """
        if (parsed := _parse(fingerprint)) is None:
            return fingerprint
        before = parsed.model_copy(deep=True)
        for part in parsed.extractors:
            part.gained = merged(self._gained(part), part.gained)
        if (today := _parse(own)) and self.compare(own, fingerprint):
            for part, ours in zip(parsed.extractors, today.extractors, strict=True):
                part.digests |= ours.digests
                # A cluster's workers load the weights from these paths.
                for name in ours.digests.keys() & ours.options.keys():
                    (part.options if name in part.options else part.gained)[name] = ours.options[name]
        return fingerprint if parsed == before else json.dumps(parsed.model_dump(exclude_defaults=True), sort_keys=True)

    def parts(self, fingerprint: str) -> tuple[Part, ...]:
        """The parts of a preset whose features would compare."""
        return tuple(
            Part(extractor=part.name, options=merged(self._gained(part), part.options), weight=part.weight)
            for part in _Fingerprint.model_validate_json(fingerprint).extractors
        )

    def _resolved(self, fingerprint: str) -> _Fingerprint | None:
        if (parsed := _parse(fingerprint)) is None:
            return None
        for part in parsed.extractors:
            part.options, part.gained = merged(self._gained(part), part.options), {}
            if options := self._options(part):
                part.options = _with_sorted_sets(options, part.options)
        return parsed

    def _gained(self, part: _Part) -> dict[str, Any]:
        """Only options that the installed extractor has, so that going back to its earlier release locks nothing."""
        if (options := self._options(part)) is None:
            return part.gained
        with blaming("extractor", part.name):
            return _gained(options, part.options, part.gained)

    def _options(self, part: _Part) -> type[BaseModel] | None:
        extractor = self._extractors.get(part.name)
        return extractor.Options if extractor and stamped(extractor.version, extractor) == part.version else None


def extractor_names(fingerprint: str) -> list[str]:
    return [part.name for part in parsed.extractors] if (parsed := _parse(fingerprint)) else []


def _parse(fingerprint: str) -> _Fingerprint | None:
    """None for `OWN_VECTORS`, and for any other text from an import that is not a fingerprint."""
    try:
        return _Fingerprint.model_validate_json(fingerprint)
    except ValidationError:
        return None


def _gained(model: type[BaseModel], options: dict[str, Any], pinned: dict[str, Any]) -> dict[str, Any]:
    """What `options` lacks, within nested models too: as it was pinned, or else by today's defaults."""
    gained = {name: pinned.get(name, default) for name, default in _defaults(model).items() if name not in options}
    for name, value in (gained | options).items():
        nested = _kind(model, name, BaseModel)
        if nested and isinstance(value, dict) and (inner := _gained(nested, value, pinned.get(name) or {})):
            gained[name] = merged(inner, gained.get(name, {}))
    return gained


def _with_sorted_sets(model: type[BaseModel], options: dict[str, Any]) -> dict[str, Any]:
    """A set is written in the order of its hashes, which differs from process to process."""
    result = dict(options)
    for name, value in options.items():
        if isinstance(value, list) and _kind(model, name, Set):
            result[name] = sorted(value, key=repr)
        elif isinstance(value, dict) and (nested := _kind(model, name, BaseModel)):
            result[name] = _with_sorted_sets(nested, value)
    return result


def _kind(model: type[BaseModel], name: str, base: type) -> Any:
    """The subclass of `base` that the field is declared as, if any."""
    declared = model.model_fields[name].annotation if name in model.model_fields else None
    choices = get_args(declared) if get_origin(declared) in (Union, UnionType) else [declared]
    kinds = (get_origin(choice) or choice for choice in choices)
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, base)), None)


@cache
def _defaults(options: type[BaseModel]) -> dict[str, Any]:
    """The options' defaults, in a fingerprint's JSON form. Options with a serialiser of their own have none."""
    written = options.model_json_schema(mode="serialization", by_alias=False).get("properties", {})
    names = {name for name, field in options.model_fields.items() if name in written and not field.is_required()}
    return options.model_construct().model_dump(mode="json", include=names) if names else {}
