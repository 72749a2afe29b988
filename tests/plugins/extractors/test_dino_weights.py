"""Downloads from a mock hub. Each runs in a new process, as the hub's client reads its settings at import."""

import hashlib
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from safetensors.numpy import save

from lookalike_plugins.extractors.dino.weights import REVISION

FILE = save({"bias": np.arange(3, dtype=np.float32)})
DIGEST = hashlib.sha256(FILE).hexdigest()
FETCHED = "[0. 1. 2.]\n"
SCRIPT = f"""
from lookalike_plugins.extractors.dino import weights
from lookalike_server.api import RefusalError
weights._SHA256 = "{DIGEST}"
try:
    print(weights.fetch_weights()["bias"])
except RefusalError as refusal:
    print(refusal.reason, refusal)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        self.send_response(200 if self.path.endswith(f"/{REVISION}/model.safetensors") else 404)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{DIGEST}"')
        self.send_header("Content-Length", str(len(self.server.file)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.file)


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.file, server.requests = FILE, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(tmp_path):
    def run(port, **settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{port}", **settings}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    return run


def test_weights_are_downloaded_once_with_a_progress_bar(hub, fetch):
    # The hub draws its bar on a terminal, or with this setting.
    first = fetch(hub.server_port, TQDM_POSITION="-1")
    assert first.stdout == FETCHED
    assert "100%" in first.stderr
    hub.requests = 0
    assert fetch(hub.server_port).stdout == FETCHED
    assert hub.requests == 0


def test_damaged_weights_are_refused_and_then_downloaded_again(hub, fetch):
    hub.file = FILE[:-1] + b"?"
    refusal = fetch(hub.server_port).stdout
    assert refusal.startswith("MODEL_UNAVAILABLE")
    assert "damaged" in refusal
    hub.file = FILE
    assert fetch(hub.server_port).stdout == FETCHED


def test_without_a_network_the_refusal_says_what_to_do(fetch, tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        result = fetch(not_listening.getsockname()[1])
    assert result.stdout.startswith("MODEL_UNAVAILABLE")
    assert "LOOKALIKE_CACHE" in result.stdout
    assert str(tmp_path) not in result.stdout
    assert "Retry" not in result.stderr


def test_offline_mode_is_obeyed(hub, fetch):
    assert fetch(hub.server_port, HF_HUB_OFFLINE="1").stdout.startswith("MODEL_UNAVAILABLE")
    assert hub.requests == 0
