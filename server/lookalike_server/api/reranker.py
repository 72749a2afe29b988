"""The contract for a second look at a ranker's best candidates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api.candidates import Candidates
from lookalike_server.api.codes import CodeIndex, CodeSource
from lookalike_server.api.extractor import ArraySource
from lookalike_server.api.features import Floats, Indices
from lookalike_server.api.ranker import Mode, Query


@dataclass(frozen=True, eq=False)
class Reranking:
    """A reranker's answer.

    scores: (candidates,), finite; higher is better.
    boxes: (candidates, 4), or (examples, candidates, 4): where the example was found in each, as left, top, right and
        bottom in fractions of the picture, or NaN where it was not. `explain` shows them.
    verified: (candidates,), whether the example's very thing is in each. It becomes `hit.verified`.
    wants_more: the best may lie past these candidates. A reranker whose `depth` is None is then called again, with the
        next most similar items too, until there are no more or it has had several thousand.
    """

    scores: Floats
    boxes: Floats | None = None
    verified: NDArray[np.bool_] | None = None
    wants_more: bool = False


class Reranker(ArraySource, CodeSource, ABC):
    """Orders the best of a ranker's candidates again. An instance serves one search.

    Those that it scores stay ahead of the rest. Filters, ties, grouping and paging are the engine's job.
    Its own arrays are stored in collections whose preset names it. Any that are not stored are made during the search.
    """

    serves: ClassVar[tuple[Mode, ...]] = ("like",)

    depth: int | None = 50
    """How many candidates it gets, or None for all that the ranker scored. `__init__` may set it from the options."""

    verifies: ClassVar[bool] = False
    """Whether it gives `verified`, and so serves `verified_only`. It is then also asked about items judged relevant."""

    uses_regions: ClassVar[bool] = False
    """Whether candidates should have any regions there are."""

    uses_pictures: ClassVar[bool] = False
    """Whether it calls `picture` on the examples. A session then keeps the uploaded ones in memory."""

    def nominate(self, query: Query, index: CodeIndex) -> Indices:
        """Up to a few hundred keys from the index, best first. Those that the search allows join the candidates.

        One that is not among the best `depth` comes last, and is a hit there only if it is scored above one of those.
        """
        raise NotImplementedError

    @abstractmethod
    def rerank(self, query: Query, candidates: Candidates) -> Reranking | None:
        """Scores one or more candidates, which come best first with their `scores` so far. None changes nothing."""
