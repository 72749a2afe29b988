"""Compare rankers and rerankers with each other and with baselines, on labelled pictures or vectors."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from lookalike.errors import invalid
from lookalike_server.api import Reason
from lookalike_server.cli.connect import add_config_flag
from lookalike_server.cli.output import note, plain, print_table
from lookalike_server.evaluation import Estimate, Report, evaluate
from lookalike_server.evaluation.protocols import PROTOCOLS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A SPEC is a ranker, with any settings: manifold:measure=l1, knn:suggest=top,negative_weight=0.2, "
        "auto:rerank=none or auto:rerank=mine+copies,mine.weight=0.5"
    )
    add = parser.add_argument
    add(
        "dataset",
        metavar="DATASET",
        help="a folder of categories, a labels.csv, a captions.csv or their folder, or an .npz of vectors",
    )
    add("--preset", metavar="NAME", help="the features (default: dino, siglip for captions, or vectors for an .npz)")
    add("--rankers", metavar="SPEC", nargs="+", action="extend", help="what to compare (default: auto)")
    add("--no-baselines", dest="baselines", action="store_false", help="leave out the protocol's baselines")
    add("--reference", metavar="SPEC", help="what differences are taken from (default: the first)")
    add(
        "--protocol",
        choices=PROTOCOLS,
        help="default: captions if there are only those, queries if there are roles, "
        "pairs if the labels allow it, else feedback",
    )
    add("--queries", metavar="N", type=int, help="how many (default: 400 for pairs, 500 for copies, else 1000)")
    add("--rounds", metavar="N", type=int, help="rounds of feedback (default: 2 for crops, else 4)")
    add("--min-shared", metavar="N", type=int, default=20, help="items that a pair of labels needs (default: 20)")
    add("--seed", metavar="N", type=int, default=0, help="chooses the queries and the subset (default: 0)")
    add("--subset", metavar="N", type=int, help="use only this many items, chosen at random")
    add("--exact", action="store_true", help="choose candidates by comparing with every item")
    add("--json", metavar="FILE", type=Path, help="write the whole report there")
    add("--plots", metavar="DIR", type=Path, help="draw the curves there; needs the plots extra")
    add("--encoding", metavar="NAME", default="utf-8", help="that of the CSV files (default: utf-8)")
    add("--cache", metavar="DIR", type=Path, help="where features are kept (default: LOOKALIKE_CACHE, or your cache)")
    add_config_flag(parser, "a TOML file of settings, for its presets")


def run(arguments: argparse.Namespace) -> int:
    _check_outputs(arguments.json, arguments.plots)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    report = evaluate(**{name: given[name] for name in given.keys() - {"command", "json", "plots"}}, say=note)
    for failure in report.failed:
        note(f"failed, and left out: {failure.id}: {failure.reason}")
    _print_report(report)
    if arguments.json:
        with _writing(arguments.json):
            arguments.json.write_text(json.dumps(asdict(report)) + "\n")
    if arguments.plots:
        from lookalike_server.evaluation.plots import save_plots

        with _writing(arguments.plots):
            save_plots(report, arguments.plots)
    reasons = {result.reason for result in report.results.values()}
    return 1 if report.failed or None not in reasons or reasons - {None, Reason.UNSUPPORTED_QUERY} else 0


def _check_outputs(file: Path | None, plots: Path | None) -> None:
    """A long run should not end with nowhere to write."""
    if plots and not find_spec("matplotlib"):
        raise invalid("--plots needs matplotlib. Install Lookalike with its `plots` extra.")
    if file and file.is_dir():
        raise invalid(f"--json takes a file, and {file} is a folder.")
    for folder in filter(None, [file and file.parent, plots]):
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise invalid(f"Cannot write to {path}: {error.strerror}.") from None


def _print_report(report: Report) -> None:
    print(plain(report.title), end="\n\n")
    served = [result for result in report.results.values() if not result.problem]
    names = list(dict.fromkeys(name for r in sorted(served, key=lambda r: -len(r.figures)) for name in r.figures))
    if served:
        rows = [[r.method, *_cells(r.figures, names, ".3f"), f"{r.median_ms:.1f}", f"{r.p99_ms:.1f}"] for r in served]
        print_table(["method", *names, "median ms", "p99 ms"], rows)
    width = max(len(result.method) for result in served or report.results.values())
    for result in report.results.values():
        if result.problem:
            print(plain(f"{result.method:{width}}  not run: {result.problem}"))
        if result.refused:
            first, count = result.refused[0], f"{len(result.refused):,} of {len(report.queries):,} queries"
            told = f"{count} refused, and counted as misses. The first is for {first.id}: {first.reason}"
            print(plain(f"{result.method:{width}}  {told}"))
    if rows := [[result.method, *_cells(result.differences, names, "+.3f")] for result in served if result.differences]:
        print()
        print_table([f"minus {report.reference}", *names], rows)


def _cells(estimates: dict[str, Estimate], names: list[str], style: str) -> list[str]:
    return [f"{each.mean:{style}} ± {each.error:.3f}" if each else "-" for each in map(estimates.get, names)]
