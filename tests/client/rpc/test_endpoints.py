import socket

import pytest

from lookalike import Client
from lookalike._rpc.endpoints import _is_local
from lookalike_server.serving import running
from lookalike_server.settings import Settings


def test_loopback_never_goes_through_a_proxy(tmp_path, monkeypatch):
    with socket.socket() as proxy, running(Settings(data=tmp_path, port=0, http_port=0), private=False) as addresses:
        # Bound but not listening, so whatever is sent through it fails.
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in "no_proxy", "no_grpc_proxy":
            monkeypatch.delenv(name, raising=False)
        for host in "dns:///localhost", "dns:localhost", "LocalHost", "ipv4:127.0.0.1", "dns:///127.0.0.1":
            with Client(f"{host}:{addresses.grpc.rpartition(':')[2]}", patience=0) as client:
                assert client.collections() == []


@pytest.mark.parametrize(
    "address",
    ["localhost", "localhost.:1", "a.localhost:1", "ipv6:[::1]:1", "[::ffff:127.0.0.2]:1", "0.0.0.0:1", "unix:a:1"],
)
def test_other_names_of_this_machine(address):
    assert _is_local(address)


@pytest.mark.parametrize(
    "address", ["127.example:1", "localhost.example:1", "dns://127.0.0.1/photos.example:1", "[2001:db8::1]:1", ":1"]
)
def test_other_machines_may_be_reached_through_a_proxy(address):
    assert not _is_local(address)
