"""Prints the results, each table as soon as it is known."""

from collections.abc import Iterable, Sequence

from lookalike_server.evaluation import Estimate


def paragraph(text: str) -> None:
    print(text, end="\n\n", flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    paragraph("\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]))


def ratio(numerator: float, denominator: float) -> str:
    """To three significant digits, without an exponent."""
    return f"{float(f'{numerator / denominator:.3g}'):,g}"


def with_error(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.mean:{sign}.3f} ± {estimate.error:.3f}"
