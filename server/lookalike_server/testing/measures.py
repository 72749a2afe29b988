"""The checks for measures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lookalike_server.api import FeatureBatch, Floats, Measure, unit
from lookalike_server.api.scoring import exact_scores
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import (
    Checklist,
    given,
    require,
    require_same,
    require_same_from_threads,
    unchanged,
)


@dataclass
class MeasureSubject:
    make: Callable[[], Measure]

    @property
    def items(self) -> FeatureBatch:
        """Made anew each time, in case the measure changes them."""
        return samples.features_of(samples.themed(24), self.make().needs_regions)

    def table(self, queries: FeatureBatch, items: FeatureBatch) -> Floats:
        return _checked(self.make().pairwise(queries, items), "pairwise", len(queries), len(items))


def _checked(values: Floats, method: str, *shape: int) -> Floats:
    values = np.array(values, float)
    require(values.shape == shape, f"`{method}` gave the shape {values.shape}, not {shape}.")
    require(np.isfinite(values).all(), f"`{method}` gave NaN or infinity.")
    return values


CHECKS: Checklist[MeasureSubject] = Checklist()


@CHECKS.check(
    "`similarities` gives one finite number for each item, and `pairwise` a row of them for each query.",
    "Reduce over the last axis of `items.vectors`, and allow for negative values. For regions, set `needs_regions`.",
)
def finite_scores(subject: MeasureSubject) -> None:
    items = subject.items
    _checked(subject.make().similarities(subject.items[0], items), "similarities", len(items))
    subject.table(items.take(np.arange(3)), items)


@CHECKS.check(
    "Vectors of zeros, which flat pictures may give, and equal vectors have finite similarities.",
    "Guard divisions by a norm or a distance, and clip before `sqrt` or `arccos`. `unit` leaves zeros as they are.",
)
def odd_features(subject: MeasureSubject) -> None:
    pictures = [samples.blank(), *samples.themed(2)] * 2
    items = samples.features_of(pictures, subject.make().needs_regions)
    subject.table(items, items)


@CHECKS.check(
    "Batches of no items, one and two give results of the matching shape.",
    "Do not `squeeze` the result, and do not take a maximum or a mean across items.",
)
def tiny_batches(subject: MeasureSubject) -> None:
    items = subject.items
    for rows, columns in (1, 0), (0, 2), (1, 1), (2, 1), (1, 2):
        with given(f"{rows} queries and {columns} items"):
            subject.table(items.take(np.arange(rows)), items.take(np.arange(columns)))


@CHECKS.check(
    "The same features give the same similarities each time.",
    "Seed whatever is random, and keep nothing between calls.",
)
def repeatable(subject: MeasureSubject) -> None:
    measure = subject.make()
    tables = [one.pairwise(subject.items, subject.items) for one in (measure, measure, subject.make())]
    require_same(tables[:1] * 2, tables[1:], "The similarities of two calls")


@CHECKS.check(
    "Searches that run at once get the same similarities as they do alone.",
    "Keep the work in local variables, not in the class or the module.",
)
def thread_safe(subject: MeasureSubject) -> None:
    batches = [(subject.items.take(np.arange(first, first + 4)), subject.items) for first in range(4)]
    require_same_from_threads(lambda pair: subject.table(*pair), batches)


@CHECKS.check(
    "Each row of `pairwise` is what `similarities` gives for that query.",
    "Define one by the other, or leave `pairwise` out.",
)
def pairwise_agrees(subject: MeasureSubject) -> None:
    items = subject.items
    rows = np.array([subject.make().similarities(query, items) for query in items])
    require_same(rows, subject.table(items, items), "`similarities` and `pairwise`")


@CHECKS.check(
    "An item's similarity does not depend on the other items in its batch.",
    "Do not scale or centre by the batch: the engine splits a collection as it likes. A ranker may do so.",
)
def batch_free(subject: MeasureSubject) -> None:
    items = subject.items
    queries = items.take(np.arange(3))
    alone = np.hstack([subject.table(queries, items.take(np.array([place]))) for place in range(len(items))])
    require_same(subject.table(queries, items), alone, "The similarities in a batch and one at a time")


@CHECKS.check(
    "The query and the items are left as they were.", "Write `x = x - y`, not `x -= y`, and pass no input as `out`."
)
def inputs_unchanged(subject: MeasureSubject) -> None:
    queries, items = subject.items, subject.items
    with unchanged([queries, items], "`similarities`"):
        subject.make().similarities(queries[0], items)
    with unchanged([queries, items], "`pairwise`"):
        subject.make().pairwise(queries, items)


@CHECKS.check(
    "Items that are alike have higher similarities than items that are not.",
    "If it is a distance, return minus the distance, and define `distances` to undo that.",
)
def higher_is_closer(subject: MeasureSubject) -> None:
    table = subject.table(subject.items, subject.items)
    themes = np.arange(len(table)) % samples.THEMES
    alike = themes[:, None] == themes
    near, far = table[alike].mean(), table[~alike].mean()
    require(near > far, f"The mean was {near:.3g} for alike items, and {far:.3g} for the others.")


@CHECKS.check(
    "`distances` gives finite values from 0 up, which fall as similarities rise and are not all equal.",
    "Define `distances`. The default, 1 − similarity, suits only similarities of at most 1.",
)
def distances_fall(subject: MeasureSubject) -> None:
    table = subject.table(subject.items, subject.items)
    distances = _checked(subject.make().distances(table.copy()), "distances", *table.shape).ravel()[table.argsort(None)]
    require(distances.min() >= 0, f"A distance was {distances.min():.3g}.")
    require(np.diff(distances).max() <= 1e-6 * distances.max(), "A higher similarity had a greater distance.")
    require(distances[0] > distances[-1], f"Every distance was {distances[0]:.3g}.")


@CHECKS.check(
    "With `follows_metric`, it orders items exactly as `metric` does.",
    "Leave `follows_metric` unset, so that the engine re-ranks what the index finds.",
)
def follows_its_metric(subject: MeasureSubject) -> None:
    measure, items = subject.make(), subject.items
    if not measure.follows_metric:
        return
    vectors = unit(items.vectors) if measure.metric == "cosine" else items.vectors
    order = np.linalg.norm(vectors[:, None] - vectors, axis=2).argsort(axis=1)
    table = np.take_along_axis(subject.table(items, subject.items), order, axis=1)
    require(np.diff(table).max() <= 1e-5 * np.ptp(table), f"Its order differs from that of '{measure.metric}'.")


@CHECKS.check(
    "`from_index` gives what `similarities` does, or None.",
    "The index's scores are cosines under the metric `cosine`, and minus the squared distances under `l2`.",
)
def from_index_agrees(subject: MeasureSubject) -> None:
    measure, items = subject.make(), subject.items
    for query in items if measure.follows_metric else ():
        if (converted := measure.from_index(exact_scores(measure.metric, items.vectors, query.vector))) is not None:
            require_same(measure.similarities(query, items), np.asarray(converted), "`similarities` and `from_index`")
