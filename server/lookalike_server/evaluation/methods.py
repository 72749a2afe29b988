"""A ranker with its settings: one row of a comparison."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from lookalike.errors import invalid


@dataclass(frozen=True)
class Method:
    """`measure` and `suggest` are by default the ranker's own. `rerank` and `options` are as in a search."""

    ranker: str
    measure: str | None = None
    suggest: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    rerank: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.suggest not in (None, "top", "informative"):
            raise invalid(f"`suggest` is top or informative, not {self.suggest!r}.")
        if isinstance(self.rerank, str):
            raise invalid(f"`rerank` takes a list, such as [{self.rerank!r}].")

    @classmethod
    def of(cls, spec: str | Self) -> Self:
        """Reads `RANKER` or `RANKER:NAME=VALUE,...`, where a name is `measure`, `suggest`, `rerank` or an option."""
        if not isinstance(spec, str):
            return spec
        ranker, _, rest = spec.partition(":")
        settings: dict[str, str] = {}
        for setting in rest.split(",") if rest else ():
            name, _, value = map(str.strip, setting.partition("="))
            if not (name and value) or name in settings:
                raise invalid(f"Cannot read {spec!r}. Give each setting once, as in manifold:measure=l1,alpha=0.9.")
            settings[name] = value
        measure, suggest = settings.pop("measure", None), settings.pop("suggest", None)
        named = settings.pop("rerank", None)
        rerank = None if named is None else () if named == "none" else tuple(map(str.strip, named.split("+")))
        return cls(ranker.strip(), measure, suggest, {name: _value(text) for name, text in settings.items()}, rerank)

    def __str__(self) -> str:
        rerank = None if self.rerank is None else "+".join(self.rerank) or "none"
        settings = {"measure": self.measure, "suggest": self.suggest, "rerank": rerank, **self.options}
        given = ",".join(f"{name}={value}" for name, value in settings.items() if value is not None)
        return f"{self.ranker}:{given}" if given else self.ranker


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
