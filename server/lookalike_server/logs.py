"""Sets up the log of a `lookalike` process. A program that embeds the server keeps its own."""

import logging

from pythonjsonlogger.json import JsonFormatter

from lookalike_server.settings import Settings


def configure_logs(settings: Settings) -> None:
    handler = logging.StreamHandler()
    if settings.log_format == "json":
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp=True))
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    # Libraries stay at warnings: their debugging output can hold headers, and so keys.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("lookalike_server").setLevel(settings.log_level.upper())
