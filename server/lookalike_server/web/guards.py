"""Stops other sites' pages from using the server through a visitor's browser: CSP, CSRF and DNS rebinding."""

import ipaddress

from aiohttp import web
from yarl import URL

from lookalike_server.api import Reason, RefusalError
from lookalike_server.settings import Settings

HEADERS = {
    # Trusted Types stop scripts from inserting text as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def check_host(request: web.Request, settings: Settings) -> None:
    """Refuses an unknown Host. In DNS rebinding, a site points its own name at this server to become same-origin.

    An IP address or `localhost` cannot be rebound. Such a site has no API key either, so a server with keys accepts
    any name unless `http_hosts` is set.
    """
    if settings.keys and not settings.http_hosts:
        return
    name = _host_of(f"http://{request.host}")
    if not (name in settings.http_hosts or name.rpartition(".")[2] == "localhost" or _is_address(name)):
        raise RefusalError(
            Reason.PERMISSION_DENIED,
            f"This server does not answer to the name {name[:100]!r}. If that is its name, add it to http_hosts.",
        )


def check_site(request: web.Request, settings: Settings) -> None:
    """Refuses cross-site requests. Browsers send Sec-Fetch-Site over TLS or on loopback, and otherwise only Origin."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        own = site in ("same-origin", "none")
    else:
        # A proxy may have replaced the Host.
        own = origin is None or origin.partition("://")[2] == request.host or _host_of(origin) in settings.http_hosts
    if not own:
        raise RefusalError(
            Reason.PERMISSION_DENIED, "Pages of other sites may not use this server. Call it from your own server."
        )


def _host_of(url: str) -> str:
    try:
        return URL(url).raw_host or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
