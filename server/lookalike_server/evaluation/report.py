"""What an evaluation found."""

from collections.abc import Sequence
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
    def of(cls, values: Sequence[float]) -> Self:
        return cls(float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values))))


@dataclass(frozen=True)
class Curve:
    x_label: str
    y_label: str
    x: list[int]
    y: list[Estimate]


@dataclass(frozen=True)
class Result:
    """One method's figures, or else the `problem` that stopped it and that problem's `reason` code.

    `differences` are from the reference method, query by query. `by_query` is in the order of the report's `queries`.
    """

    method: str
    figures: dict[str, Estimate] = field(default_factory=dict)
    differences: dict[str, Estimate] = field(default_factory=dict)
    median_ms: float | None = None
    p99_ms: float | None = None
    problem: str | None = None
    reason: str | None = None
    curves: dict[str, Curve] = field(default_factory=dict, repr=False)
    by_query: dict[str, list[float]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, method: str, trials: Sequence[Trial], protocol: Protocol) -> Self:
        by_query = {name: [float(trial.figures[name]) for trial in trials] for name in trials[0].figures}
        curves = {}
        for name in trials[0].curves:
            axes = protocol.axes[name]
            points = [Estimate.of(column) for column in np.array([trial.curves[name] for trial in trials]).T]
            curves[name] = Curve(axes.x, axes.y, list(range(axes.start, axes.start + len(points))), points)
        median, p99 = np.percentile([1000 * seconds for trial in trials for seconds in trial.seconds], [50, 99])
        figures = {name: Estimate.of(values) for name, values in by_query.items()}
        return cls(method, figures, median_ms=float(median), p99_ms=float(p99), curves=curves, by_query=by_query)

    def against(self, reference: "Result") -> Self:
        differences = {
            name: Estimate.of(np.subtract(values, reference.by_query[name]).tolist())
            for name, values in self.by_query.items()
            if name in reference.by_query
        }
        return replace(self, differences=differences)


@dataclass(frozen=True)
class Report:
    """`results` is by method. `failed` lists the items that could not be added, and so took no part."""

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
        return (
            f"{self.dataset}: {self.items:,} items{unlabelled}, {self.labels:,} labels, preset {self.preset}; "
            f"protocol {self.protocol}, {len(self.queries):,} queries, seed {self.seed}{', exact' * self.exact}"
        )
