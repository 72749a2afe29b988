"""The real engine on a temporary folder, for checks that need a collection."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL.Image import Image

from lookalike_server.api import Floats, Metadata, RefusalError
from lookalike_server.engine.engine import Engine
from lookalike_server.engine.ingest.batches import NewItem
from lookalike_server.engine.search.request import Example, Search
from lookalike_server.settings import Settings
from lookalike_server.testing.checklist import require
from lookalike_server.testing.samples import Stripes

Content = Image | Floats


def example(content: Content) -> Example:
    if not isinstance(content, Image):
        return Example(vector=content.astype("<f4").tobytes())
    file = io.BytesIO()
    content.save(file, "PNG")
    return Example(image=file.getvalue())


class Sandbox:
    """An item's id is its number in the collection."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._names = map(str, count())

    def collection(
        self, preset: str, contents: Sequence[Content] = (), metadata: Sequence[Metadata] = (), keep_copies: bool = True
    ) -> str:
        name = self.engine.catalogue.create(next(self._names), preset, exist_ok=False, keep_copies=keep_copies).name
        self.add(name, contents, metadata)
        return name

    def add(self, collection: str, contents: Sequence[Content], metadata: Sequence[Metadata] = ()) -> None:
        first = self.engine.catalogue.get(collection).count
        items = [
            NewItem(str(first + place), one.image, one.vector, metadata[place] if metadata else {})
            for place, one in enumerate(map(example, contents))
        ]
        with closing(self.engine.ingest()) as ingest:
            for outcome in ingest.commit(ingest.begin(collection, items)):
                if isinstance(outcome, RefusalError):
                    raise outcome

    def scores(self, collection: str, **query: Any) -> dict[int, float]:
        """Every hit's score by its number, best first."""
        answer = self.engine.searcher.search(Search(collection, limit=100, **query))
        return {int(hit.item.id): hit.score for hit in answer.hits}

    def require_hits(self, collection: str, expected: int, **query: Any) -> None:
        found = len(self.scores(collection, **query))
        require(found == expected, f"The search gave {found} hits, not {expected}.")


@contextmanager
def sandbox_with(plugins: Sequence[object]) -> Iterator[Sandbox]:
    with TemporaryDirectory(prefix="lookalike-check-") as folder:
        # Not loaded from the environment, which may name a store that holds real collections.
        settings = Settings.model_construct(data=Path(folder))
        with closing(Engine(settings, [Stripes, *plugins])) as engine:
            yield Sandbox(engine)
