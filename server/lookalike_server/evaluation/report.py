"""What an evaluation found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lookalike import Failure
from lookalike_server.evaluation.protocols import Examples, Protocol, Trial


@dataclass(frozen=True)
class Estimate:
    """A mean over the queries, and its standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, values: Sequence[float], clusters: Sequence[str] = ()) -> Self:
        """With each value's cluster, the error is cluster-robust: √(G / (G - 1) · Σ r²) / n.

        G counts the clusters, and r is the sum of one cluster's deviations from the mean.
        """
        mean = float(np.mean(values))
        if not clusters:
            return cls(mean, float(np.std(values, ddof=1) / np.sqrt(len(values))))
        sums = np.bincount(np.unique(clusters, return_inverse=True)[1], np.subtract(values, mean))
        return cls(mean, float(np.sqrt(len(sums) * np.var(sums, ddof=1)) / len(values)))


@dataclass(frozen=True)
class Curve:
    x_label: str
    y_label: str
    x: list[int]
    y: list[Estimate]


@dataclass(frozen=True)
class Result:
    """One method's figures, or else the `problem` that stopped it and that problem's `reason` code.

    `differences` are from the reference method, query by query. `by_query` is in the order of the report's `queries`,
    with None where a figure does not apply. A figure that applies to fewer than two queries is left out.
    `refused` lists the queries that the server would not take, which count as misses.
    """

    method: str
    figures: dict[str, Estimate] = field(default_factory=dict)
    differences: dict[str, Estimate] = field(default_factory=dict)
    median_ms: float | None = None
    p99_ms: float | None = None
    problem: str | None = None
    reason: str | None = None
    refused: list[Failure] = field(default_factory=list)
    curves: dict[str, Curve] = field(default_factory=dict, repr=False)
    by_query: dict[str, list[float | None]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, method: str, trials: Sequence[Trial], protocol: Protocol, clusters: Sequence[str] = ()) -> Self:
        """`clusters` has one name for each trial, or none."""
        names = max((trial.figures for trial in trials), key=len)
        by_query = {name: [float(t.figures[name]) if name in t.figures else None for t in trials] for name in names}
        curves = {}
        for name, axes in protocol.axes.items():
            if len(rows := [trial.curves[name] for trial in trials if name in trial.curves]) > 1:
                own = [cluster for cluster, trial in zip(clusters, trials, strict=False) if name in trial.curves]
                points = [Estimate.of(column, own) for column in np.array(rows).T]
                curves[name] = Curve(axes.x, axes.y, list(range(axes.start, axes.start + len(points))), points)
        median, p99 = np.percentile([1000 * seconds for trial in trials for seconds in trial.seconds], [50, 99])
        return cls(
            method,
            _estimates(by_query, clusters),
            median_ms=float(median),
            p99_ms=float(p99),
            refused=[trial.refused for trial in trials if trial.refused],
            curves=curves,
            by_query=by_query,
        )

    def against(self, reference: "Result", clusters: Sequence[str] = ()) -> Self:
        differences = {
            name: [
                None if a is None or b is None else a - b for a, b in zip(values, reference.by_query[name], strict=True)
            ]
            for name, values in self.by_query.items()
            if name in reference.by_query
        }
        return replace(self, differences=_estimates(differences, clusters))


def _estimates(by_query: Mapping[str, Sequence[float | None]], clusters: Sequence[str]) -> dict[str, Estimate]:
    estimates = {}
    for name, values in by_query.items():
        if len(known := [value for value in values if value is not None]) > 1:
            own = [cluster for cluster, value in zip(clusters, values, strict=False) if value is not None]
            estimates[name] = Estimate.of(known, own)
    return estimates


@dataclass(frozen=True)
class Report:
    """`results` is by method. `failed` lists the items and queries that could not be read, and so took no part."""

    dataset: str
    preset: str
    protocol: str
    items: int
    unlabelled: int
    labels: int
    seed: int
    exact: bool
    reference: str
    results: dict[str, Result]
    failed: list[Failure]
    queries: list[Examples] = field(repr=False)

    @property
    def title(self) -> str:
        unlabelled = f" ({self.unlabelled:,} unlabelled)" if self.unlabelled else ""
        labels = f"{unlabelled}, {self.labels:,} labels" if self.labels else ""
        return (
            f"{self.dataset}: {self.items:,} items{labels}, preset {self.preset}; "
            f"protocol {self.protocol}, {len(self.queries):,} queries, seed {self.seed}{', exact' * self.exact}"
        )
