"""The servers that a client may use, and how it reaches them."""

import ipaddress
import os
import re
from collections.abc import Sequence
from pathlib import Path

from lookalike._rpc.forks import inherited_grpc
from lookalike._rpc.relay import RelayTransport
from lookalike._rpc.transports import Target, Transport
from lookalike._types.pictures import unreadable
from lookalike.errors import invalid

Tls = bool | str | os.PathLike[str]

# gRPC's names for a target: an optional scheme, with any name server, and then the host and an optional port.
_HOST = re.compile(r"(?:(?:dns|ipv4|ipv6):(?://[^/]*/|/)?)?(?:\[(.*)\]|(.*?))(?::\w+)?", re.IGNORECASE | re.DOTALL)
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a new client would inherit the failures of an earlier one for the same address.
    ("grpc.use_local_subchannel_pool", 1),
    # Finds out a server that has vanished without closing its connections.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Endpoints:
    """The servers of a client. One is in use at a time, until it fails."""

    def __init__(self, transport: type[Transport], address: str | Sequence[str], api_key: str | None, tls: Tls) -> None:
        if isinstance(address, str):
            address = [address] if address.startswith("unix:") else [each.strip() for each in address.split(",")]
        if not isinstance(address, Sequence) or not address or not all(map(_is_address, address)):
            raise invalid(f"An address is a host and port, such as '127.0.0.1:50051', not {address!r}.")
        if api_key and not (isinstance(api_key, str) and api_key.isascii() and api_key.isprintable()):
            raise invalid("An API key is a str of only printable ASCII characters. Look for a stray line break.")
        headers, trust = (("authorization", f"Bearer {api_key}"),) if api_key else (), _trust(tls)
        self.address = ",".join(address)
        self._kind = transport
        self._targets = [
            Target(each, trust, (*_OPTIONS, ("grpc.enable_http_proxy", int(not _is_local(each)))), headers)
            for each in address
        ]
        self._in_use = 0
        self._by_process: dict[int, list[Transport]] = {}

    def __len__(self) -> int:
        return len(self._targets)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_by_process": {}}

    @property
    def transport(self) -> Transport:
        if (process := os.getpid()) not in self._by_process:
            transports = [self._kind(target) for target in self._targets]
            self._by_process.setdefault(process, [*map(RelayTransport, transports)] if inherited_grpc() else transports)
        return self._by_process[process][self._in_use]

    def fail_over(self, failed: Transport) -> None:
        """Switches to the next server, only once for calls that fail together."""
        if self.transport is failed:
            self._in_use = (self._by_process[os.getpid()].index(failed) + 1) % len(self)

    async def close(self) -> None:
        for transport in self._by_process.get(os.getpid(), []):
            await transport.close()


def _is_address(text: object) -> bool:
    return isinstance(text, str) and bool(text) and not text.startswith(("http://", "https://"))


def _is_local(address: str) -> bool:
    """Whether to bypass any HTTP proxy, which would get the key and pictures and then call its own localhost."""
    if address.startswith(("unix:", "unix-abstract:")) or not (named := _HOST.fullmatch(address)):
        return True
    host = (named[1] or named[2]).lower().removesuffix(".")
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_loopback or ip.is_unspecified


def _trust(tls: Tls) -> bool | bytes:
    if not tls or tls is True:
        return bool(tls)
    try:
        return Path(tls).read_bytes()
    except OSError as error:
        raise unreadable(tls, error) from None
