"""Gets the publisher's weights through the Hugging Face cache, and caches the model that is built from them."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from platformdirs import user_cache_path

from lookalike_server.api import Floats, Reason, RefusalError
from lookalike_server.api.weights import weights_digest

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_FILE = "model.safetensors"
_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
_REPLY_SECONDS = 10

Weights = Mapping[str, Floats]

logger = logging.getLogger(__name__)

_DIGEST_SIZE = hashlib.sha256().digest_size


def fetch_weights() -> Weights:
    """Reads the weights, downloading them first if they are missing or damaged."""
    from huggingface_hub import try_to_load_from_cache
    from safetensors.numpy import load_file

    path = try_to_load_from_cache(REPOSITORY, _FILE, revision=REVISION)
    if not isinstance(path, str) or not _is_intact(path):
        path = _download()
    return load_file(path)


def _download() -> str:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        # This fails at once without a network, where the download would retry for minutes.
        get_hf_file_metadata(hf_hub_url(REPOSITORY, _FILE, revision=REVISION), timeout=_REPLY_SECONDS)
        logger.info("Downloading %s (88 MB). This happens once.", REPOSITORY)
        path = hf_hub_download(REPOSITORY, _FILE, revision=REVISION, force_download=True)
    except Exception as error:  # The hub lets through the errors of whichever HTTP client it uses.
        logger.warning("Could not download %s: %s", REPOSITORY, error)
        raise _unavailable("could not be downloaded (the server's log says why)") from error
    if not _is_intact(path):
        raise _unavailable("arrived damaged")
    return path


def _is_intact(path: str) -> bool:
    try:
        return weights_digest(Path(path)) == _SHA256
    except OSError:
        return False


def _unavailable(what_happened: str) -> RefusalError:
    return RefusalError(
        Reason.MODEL_UNAVAILABLE,
        f"The model {REPOSITORY} (88 MB) {what_happened}. Let the server reach huggingface.co, or a mirror "
        "named by HF_ENDPOINT, with HF_HUB_OFFLINE unset and HF_HOME writable, and try again. Or use the "
        "preset once on a connected machine with LOOKALIKE_CACHE set to a folder, copy that folder to the "
        "server, and set LOOKALIKE_CACHE there.",
    )


def cached(name: str, build: Callable[[], bytes]) -> bytes:
    """The model that `build` returns, kept on disk behind its SHA-256. Processes share one build.

    A damaged file is built again. A cache that cannot be written costs only a build at each start.
    """
    from filelock import FileLock

    chosen = os.environ.get("LOOKALIKE_CACHE")
    path = (Path(chosen).expanduser() if chosen else user_cache_path("lookalike", appauthor=False)) / name
    if (model := _read(path)) is not None:
        return model
    with ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(f"{path}.lock"))
        except OSError as error:
            _warn_not_cached(error)
            return build()
        if (model := _read(path)) is None:
            model = build()
            _write(path, model)
        return model


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            digest, model = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    return model if hashlib.sha256(model).digest() == digest else None


def _write(path: Path, model: bytes) -> None:
    partial = Path(f"{path}.partial")
    try:
        partial.write_bytes(hashlib.sha256(model).digest() + model)
        partial.replace(path)
    except OSError as error:
        _warn_not_cached(error)
        with suppress(OSError):
            partial.unlink()


def _warn_not_cached(error: OSError) -> None:
    logger.warning("Could not cache the model (%s). Set LOOKALIKE_CACHE to a writable folder.", error)
