"""Shows how far a download is."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


def megabytes(size: int) -> str:
    return f"{max(1, round(size / 1e6)):,} MB"


@contextmanager
def progress(title: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the bytes done. It draws a bar on a terminal, and elsewhere logs each tenth."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled
    from tqdm import tqdm

    # Warnings, since the command line shows no lower level from a plugin, and a silent wait looks like a hang.
    logger.warning("Downloading %s (%s). This happens once.", title, megabytes(total - done))

    def log(now: int) -> None:
        nonlocal done
        if 10 * now // total > 10 * done // total:
            logger.warning("Downloading %s: %d%% of %s.", title, 100 * now // total, megabytes(total))
        done = now

    if are_progress_bars_disabled():
        yield lambda now: None
    elif sys.stderr and sys.stderr.isatty():
        with tqdm(desc="Downloading", total=total, initial=done, unit="B", unit_scale=True) as bar:

            def draw(now: int) -> None:
                bar.update(now - bar.n)

            yield draw
    else:
        yield log
