"""Conformance checks for plugins. `backend` needs pytest, so it is imported by its own name."""

import sys

# Under pytest, failed checks then show their values.
if _pytest := sys.modules.get("pytest"):
    _pytest.register_assert_rewrite(f"{__name__}.backend")
