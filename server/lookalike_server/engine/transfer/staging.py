"""Staged collections, hidden from clients while an import or a rebuild fills them."""

from typing import Literal

from lookalike_server.api import Backend, CollectionInfo, Reason, RefusalError

Purpose = Literal["import", "rebuild"]


def staged_name(collection: str, purpose: Purpose) -> str:
    return f"{collection}/{purpose}"


def is_staged(name: str) -> bool:
    return "/" in name


def is_missing(refusal: RefusalError) -> bool:
    return refusal.reason == Reason.COLLECTION_NOT_FOUND


def look_up(backend: Backend, name: str) -> CollectionInfo | None:
    try:
        with backend.view(name) as view:
            return view.info
    except RefusalError as refusal:
        if not is_missing(refusal):
            raise
    return None


def drop_if_there(backend: Backend, name: str) -> bool:
    try:
        backend.drop(name)
    except RefusalError as refusal:
        if not is_missing(refusal):
            raise
        return False
    return True
