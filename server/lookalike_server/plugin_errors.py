"""Error messages for the failures of plugins and of their options."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from lookalike_server.api import Reason, RefusalError
from lookalike_server.api.cancellation import NotReadyError

_log = logging.getLogger(__name__)


def plugin_fault(kind: str, name: str, fault: str) -> RefusalError:
    return RefusalError(Reason.PLUGIN_FAILED, f"The {kind} '{name}' {fault}.")


@contextmanager
def blaming(kind: str, name: str) -> Iterator[None]:
    """Names the plugin in what it raises. The exception's text may hold paths, so it goes to the log alone."""
    try:
        yield
    except (RefusalError, NotReadyError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in a Rust extension is not an `Exception`
        _log.exception("The %s '%s' failed", kind, name)
        raise plugin_fault(kind, name, f"raised {type(error).__name__}; the server's log has the details") from error


def describe_invalid(error: ValidationError) -> str:
    """Leaves out the values, which may be secrets."""
    problems = error.errors()[:5]
    return "; ".join(f"{'.'.join(map(str, problem['loc']))[:100]}: {problem['msg']}" for problem in problems)
