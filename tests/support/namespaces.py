"""Runs a process apart from this machine's network or mounts, where Linux allows it."""

import shutil
import subprocess

import pytest


def in_namespace(kind):
    """The command to put before another. `kind` is a flag of `unshare`, such as --net."""
    command = ["unshare", "--map-root-user", kind]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip(f"`unshare {kind}` is not available")
    return command
