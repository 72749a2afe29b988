"""Draws a report's curves. It needs the `plots` extra."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lookalike_server.evaluation.report import Curve, Report

_DASHES = ("-", "--", "-.", ":", (0, (8, 4)), (0, (2, 3)), (0, (6, 2, 1, 2, 1, 2)))


def save_plots(report: Report, folder: Path) -> None:
    """A PNG file for each curve, with a line for each method and a band of one standard error."""
    folder.mkdir(parents=True, exist_ok=True)
    served = [result for result in report.results.values() if result.curves]
    # Otherwise a name with dollar signs is taken for a formula.
    with rc_context({"text.parse_math": False}):
        for name in served[0].curves if served else ():
            figure = _draw(report.title, {result.method: result.curves[name] for result in served})
            figure.savefig(folder / f"{name}.png", dpi=120)


def _draw(title: str, curves: dict[str, Curve]) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    figure.suptitle(title.encode(errors="replace").decode(), fontsize="medium", wrap=True)
    axes = figure.subplots()
    for number, (method, curve) in enumerate(curves.items()):
        means, errors = np.array([(point.mean, point.error) for point in curve.y]).T
        # Dashes keep lines that coincide visible, and tell apart those that share a colour.
        dashes, marker = _DASHES[number % len(_DASHES)], "o" if len(means) <= 20 else ""
        (line,) = axes.plot(curve.x, means, linestyle=dashes, marker=marker, markersize=4, label=method)
        axes.fill_between(curve.x, means - errors, means + errors, color=line.get_color(), alpha=0.1, linewidth=0)
        axes.set(xlabel=curve.x_label, ylabel=curve.y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, handlelength=3)
    return figure
