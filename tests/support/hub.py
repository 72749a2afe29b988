"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import os
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import close_session, constants

from lookalike_plugins.extractors.vit.hub import Download

REPOSITORY, REVISION = "owner/model", "a" * 40


@dataclass
class Reply:
    """How an answer differs from the right one."""

    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    ignores_range: bool = False
    # Only so many bytes are sent. Then the connection is cut, or with `stalls` held open.
    cut: int | None = None
    stalls: bool = False


class Hub(ThreadingHTTPServer):
    """Serves `files` by name. It gives the `replies` in turn, and then the `usual` one. `requests` holds headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.replies, self.usual, self.requests = {}, [], Reply(), []
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.released.set()
        self.shutdown()
        self.server_close()

    @property
    def ranges(self):
        return [request["Range"].removeprefix("bytes=") for request in self.requests]

    def part(self, file, start=0, end=None, title="the part", **more):
        """The `Download` of some bytes of one of `files`."""
        content = self.files[file][start:end]
        digest = hashlib.sha256(content).hexdigest()
        return Download(title, REPOSITORY, REVISION, file, start, len(content), digest, **more)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.headers)
        reply = hub.replies.pop(0) if hub.replies else hub.usual
        status, headers, body = 200, {}, hub.files.get(self.path.rpartition("/")[2])
        if body is None:
            status, body = 404, b""
        elif not reply.ignores_range:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            status, headers, body = 206, {"Content-Range": f"bytes {first}-{last}/{len(body)}"}, body[first : last + 1]
        body = body if reply.body is None else reply.body
        with suppress(ConnectionError):
            self.send_response(reply.status or status)
            for name, value in (headers | {"Content-Length": len(body)} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: reply.cut])
        if reply.stalls:
            hub.released.wait()

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_in_hub(monkeypatch, folder):
    """A hub that this process and its children use, with LOOKALIKE_CACHE at `cache` and HF_HOME at `hf` in `folder`."""
    with Hub() as hub:
        home = folder / "hf"
        for name in [name for name in os.environ if name.startswith("HF_") and "TELEMETRY" not in name]:
            monkeypatch.delenv(name)
        for name, value in {
            "LOOKALIKE_CACHE": folder / "cache",
            "HF_HOME": home,
            "HF_ENDPOINT": hub.url,
            "HF_HUB_DOWNLOAD_TIMEOUT": 120,
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, str(value))
        # The hub's client reads its settings at import.
        for name, value in {
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_DOWNLOAD_TIMEOUT": 120,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("lookalike_plugins.extractors.vit.hub._RETRY_SECONDS", 0)
        try:
            yield hub
        finally:
            close_session()
