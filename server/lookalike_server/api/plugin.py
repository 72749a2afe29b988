"""What extractors, measures, rankers, rerankers and backends have in common."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Plugin:
    """A named class with options. The first paragraph of its docstring describes it to users."""

    name: ClassVar[str]

    class Options(BaseModel):
        """Subclass this to declare options, as pydantic fields with defaults, bounds and descriptions."""

        model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or self.Options()
