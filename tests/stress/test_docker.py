"""Checks the image without a Docker engine, by doing what the Dockerfile says in a folder."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest
import trustme

from tests.stress.rig import can_unshare
from tests.support.processes import ROOT

KEY = "a-key-for-the-test-only"
# SIOCSIFFLAGS, with IFF_UP.
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"


def instructions():
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "docker/Dockerfile").read_text()).replace("\\\n", " ")
    return [line.split(maxsplit=1) for line in text.splitlines() if line]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr
    return done


class Replay:
    """Every stage is built at `root`, since a virtual environment cannot be moved, and is then set aside."""

    def __init__(self, folder):
        self.root, self.stage = folder / "root", None
        self.facts, self.variables = {}, {}
        (base := folder / "base").mkdir()
        (base / "python").symlink_to(Path(sys._base_executable).resolve())
        self.path = f"{base}:/usr/bin:/bin"
        for word, rest in instructions():
            rest = re.sub(r"(?<![\w/.])/(opt|src|data|tmp)\b", lambda found: f"{self.root}{found[0]}", rest)
            if word in ("USER", "VOLUME", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT", "CMD"):
                self.facts[word] = rest
            else:
                getattr(self, f"_{word.lower()}")(rest)

    def _from(self, rest):
        if self.stage:
            self.root.rename(self.root.with_name(self.stage))
        (self.root / "tmp").mkdir(parents=True)
        self.stage, self.variables = rest.partition(" AS ")[2], {"PATH": self.path}

    def _env(self, rest):
        for name, value in (pair.split("=", 1) for pair in shlex.split(rest)):
            self.variables[name] = Template(value).substitute(self.variables)

    _arg = _env

    def _copy(self, rest):
        *sources, target = rest.split()
        if sources[0].startswith("--from="):
            stage = self.root.with_name(sources.pop(0).removeprefix("--from="))
            sources = [stage / Path(source).relative_to(self.root) for source in sources]
        for source in (ROOT / source for source in sources):
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            else:
                Path(target).mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)

    def _run(self, rest):
        # Only root can give a folder away. Here the image's user is the present one under another number.
        rest = re.sub(r" -o \d+ -g \d+", "", rest)
        outside = {name: value for name, value in os.environ.items() if not name.startswith(("LOOKALIKE", "PYTHON"))}
        run(["sh", "-c", rest], env=outside | self.variables, cwd=self.root)

    def contained(self, *command, **variables):
        """Runs as the image's user, with the install read-only and no network but its own loopback."""
        user, group = self.facts["USER"].split(":")
        script = (
            f'mount --bind -o ro "$0" "$0" && python -c "{LOOPBACK_UP}" && '
            f'exec unshare --map-user={user} --map-group={group} "$@"'
        )
        line = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-c", script, self.root / "opt", *command]
        env = self.variables | {"LOOKALIKE_HOST": "127.0.0.1", "LOOKALIKE_API_KEY": KEY} | variables
        return run(line, env=env, cwd=self.root)


def test_the_build_context_holds_what_is_copied_and_nothing_else():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    copies = [rest.split()[:-1] for word, rest in instructions() if word == "COPY" and "--from" not in rest]
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == {source for each in copies for source in each}


@pytest.mark.slow
def test_the_dockerfiles_steps_give_a_server_that_needs_no_root_network_or_writable_install(tmp_path):
    if not can_unshare():
        pytest.skip("user namespaces are not allowed")
    image = Replay(tmp_path)
    facts = image.facts
    assert facts["VOLUME"] == image.variables["LOOKALIKE_DATA"]
    commands = (
        json.loads(facts["ENTRYPOINT"]) + json.loads(facts["CMD"]),
        json.loads(facts["HEALTHCHECK"].split("CMD")[1]),
    )
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "authority.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := str(tmp_path / "server.pem"))
    tls = {"LOOKALIKE_TLS_CERT": pem, "LOOKALIKE_TLS_KEY": pem, "LOOKALIKE_TLS_CA": trusted}
    # The second start finds the first one's items in the volume.
    for added, variables in (2, {}), (0, tls):
        done = image.contained("python", Path(__file__).with_name("in_container.py"), json.dumps(commands), **variables)
        assert json.loads(done.stdout) == {
            "user": "10001:10001",
            "routes": [],
            "writable": [],
            "healthy before": False,
            "added": added,
            "found": "slope",
            "preset": "dino",
            "status": 0,
        }
        assert "Search" in [json.loads(line).get("method") for line in done.stderr.splitlines()]
        assert KEY not in done.stderr
    print(run(["du", "-sm", image.root / "opt"]).stdout.split()[0], "MiB on top of the base image")
    for stage in "root", "build":
        shutil.rmtree(tmp_path / stage)


@pytest.mark.slow
def test_the_compose_file_needs_a_key_and_publishes_on_loopback():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    config = [*compose, "--file", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    keyless = subprocess.run(config, capture_output=True, text=True)
    assert keyless.returncode
    assert "LOOKALIKE_API_KEY" in keyless.stderr
    service = json.loads(run(config, env=os.environ | {"LOOKALIKE_API_KEY": KEY}).stdout)["services"]["lookalike"]
    assert service["environment"] == {"LOOKALIKE_API_KEY": KEY}
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    assert [str(port["target"]) for port in service["ports"]] == dict(instructions())["EXPOSE"].split()
