"""Conformance checks for plugins. `backend` needs pytest, so it is imported by its own name."""

import sys

from lookalike_server.testing.checklist import Failure
from lookalike_server.testing.conformance import ConformanceError, check_plugin, find_failures

__all__ = ["ConformanceError", "Failure", "check_plugin", "find_failures"]

# Under pytest, failed checks then show their values.
if _pytest := sys.modules.get("pytest"):
    _pytest.register_assert_rewrite(f"{__name__}.backend")
