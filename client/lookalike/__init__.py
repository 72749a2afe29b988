"""The Python SDK for Lookalike, an image-search server."""

from lookalike.applying import TableReport
from lookalike.async_client import AsyncClient
from lookalike.async_collection import AsyncCollection
from lookalike.client import Client, Collection, Session
from lookalike.descriptions import CollectionInfo, PluginInfo
from lookalike.duplicates import DuplicateGroup
from lookalike.errors import (
    AccessError,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    ItemsFailedError,
    LookalikeError,
    NotFoundError,
    ResourceExhaustedError,
    ServerError,
    UnavailableError,
)
from lookalike.examples import Crop, Id, Text, Vector
from lookalike.file_ids import id_of, path_of
from lookalike.hits import Hit, Hits, Match
from lookalike.items import Item, PictureInfo, StoredItem
from lookalike.metadata_table import MetadataTable, UnmatchedRow
from lookalike.reports import AddReport, Failure
from lookalike.session import AsyncSession

__all__ = [
    "AccessError",
    "AddReport",
    "AlreadyExistsError",
    "AsyncClient",
    "AsyncCollection",
    "AsyncSession",
    "Client",
    "Collection",
    "CollectionInfo",
    "Crop",
    "DuplicateGroup",
    "FailedPreconditionError",
    "Failure",
    "Hit",
    "Hits",
    "Id",
    "InvalidArgumentError",
    "Item",
    "ItemsFailedError",
    "LookalikeError",
    "Match",
    "MetadataTable",
    "NotFoundError",
    "PictureInfo",
    "PluginInfo",
    "ResourceExhaustedError",
    "ServerError",
    "Session",
    "StoredItem",
    "TableReport",
    "Text",
    "UnavailableError",
    "UnmatchedRow",
    "Vector",
    "id_of",
    "path_of",
]
