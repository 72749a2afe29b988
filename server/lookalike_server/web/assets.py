"""Serves the page's files. They hold no data, so they need no key."""

from pathlib import Path

from aiohttp import web

_PAGE = Path(__file__).with_name("page")
# Not left to `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def page_routes() -> list[web.RouteDef]:
    files = {f"/{file.relative_to(_PAGE).as_posix()}": file for file in _PAGE.rglob("*") if file.suffix in _TYPES}
    files["/"] = files.pop("/index.html")

    async def handle(request: web.Request) -> web.FileResponse:
        file = files[request.path]
        headers = {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8", "Cache-Control": "no-cache"}
        return web.FileResponse(file, headers=headers)

    return [web.get(path, handle) for path in files]
