"""Times the default rankers, with stored items as examples."""

from typing import Any

import numpy as np

from benchmarks.timing import WARM_UP, Timings, while_time_lasts
from benchmarks.workload import HITS, UNFILTERED, Workload, recall
from lookalike import Collection, Id

AUTO, FEEDBACK, ALL_OF = "`auto`", "feedback round", "`all_of`"
_ROUNDS = 4
# An exact search of a large collection is slow.
CHECKED = 12


class RankerTimings:
    def __init__(self, collection: Collection, workload: Workload) -> None:
        self._collection, self._categories = collection, workload.categories
        self.timings = {name: Timings() for name in (AUTO, FEEDBACK, ALL_OF)}
        self._answers: dict[str, list[tuple[dict[str, Any], list[str]]]] = {name: [] for name in self.timings}
        random = np.random.default_rng([workload.seed, 2])
        count = WARM_UP + len(workload.timed[UNFILTERED])
        pairs = [[Id(str(n)) for n in random.choice(workload.size, 2, replace=False)] for _ in range(count)]
        for pair in pairs[:WARM_UP]:
            collection.search(like=pair[0])
            collection.search(all_of=pair)
        collection.wait_until_ready()
        pairs = pairs[WARM_UP:]
        for pair in while_time_lasts(pairs):
            self._search(AUTO, like=pair[0])
        for pair in while_time_lasts(pairs[: len(pairs) // _ROUNDS + 1]):
            self._give_feedback(pair[1])
        for pair in while_time_lasts(pairs):
            self._search(ALL_OF, all_of=pair)

    def check_against_exact(self) -> None:
        """Fills in the recalls: the share of the hits of `exact=True` that the first searches had."""
        for name, answers in self._answers.items():
            for arguments, found in answers[:CHECKED]:
                exact = self._collection.search(**arguments, limit=HITS, exact=True)
                self.timings[name].recalls.append(recall(found, [hit.id for hit in exact]))

    def _search(self, name: str, **arguments: Any) -> None:
        hits = self.timings[name].time(self._collection.search, **arguments, limit=HITS)
        self._answers[name].append((arguments, [hit.id for hit in hits]))

    def _give_feedback(self, example: Id) -> None:
        # Hits judged right would fill the page, and agree with an exact search whatever the index did.
        arguments: dict[str, Any] = {"like": example, "unjudged_only": True}
        sought = self._categories[int(example.id)]
        judged: dict[str, list[str]] = {"relevant": [], "irrelevant": []}
        with self._collection.session(**arguments, limit=HITS) as session:
            for _ in range(_ROUNDS):
                right = [hit.id for hit in session.suggestions if self._categories[int(hit.id)] == sought]
                wrong = [hit.id for hit in session.suggestions if hit.id not in right]
                self.timings[FEEDBACK].time(session.feedback, relevant=right, irrelevant=wrong)
                judged = {"relevant": judged["relevant"] + right, "irrelevant": judged["irrelevant"] + wrong}
                self._answers[FEEDBACK].append((arguments | judged, [hit.id for hit in session.hits]))
