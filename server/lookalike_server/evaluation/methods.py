"""A ranker with its settings: one row of a comparison."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lookalike.errors import invalid


@dataclass(frozen=True)
class Method:
    """`measure` and `suggest` are by default the ranker's own."""

    ranker: str
    measure: str | None = None
    suggest: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.suggest not in (None, "top", "informative"):
            raise invalid(f"`suggest` is top or informative, not {self.suggest!r}.")

    @classmethod
    def of(cls, spec: str | Self) -> Self:
        """Reads `RANKER` or `RANKER:NAME=VALUE,...`, where a name is `measure`, `suggest` or one of its options."""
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
        return cls(ranker.strip(), measure, suggest, {name: _value(text) for name, text in settings.items()})

    def __str__(self) -> str:
        settings = {"measure": self.measure, "suggest": self.suggest, **self.options}
        given = ",".join(f"{name}={value}" for name, value in settings.items() if value is not None)
        return f"{self.ranker}:{given}" if given else self.ranker


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
