"""The Python SDK for Lookalike, an image-search server."""

from lookalike.applying import TableReport
from lookalike.async_client import AsyncClient
from lookalike.async_collection import AsyncCollection
from lookalike.backups import verify_backup
from lookalike.client import Client, Collection, Import, Session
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
from lookalike.importing import AsyncImport
from lookalike.items import Item, PictureInfo, StoredItem
from lookalike.metadata_table import MetadataTable, UnmatchedRow
from lookalike.records import ExportPage, Record, Spec
from lookalike.reports import AddReport, Failure
from lookalike.session import AsyncSession

__all__ = [
    "AccessError",
    "AddReport",
    "AlreadyExistsError",
    "AsyncClient",
    "AsyncCollection",
    "AsyncImport",
    "AsyncSession",
    "Client",
    "Collection",
    "CollectionInfo",
    "Crop",
    "DuplicateGroup",
    "ExportPage",
    "FailedPreconditionError",
    "Failure",
    "Hit",
    "Hits",
    "Id",
    "Import",
    "InvalidArgumentError",
    "Item",
    "ItemsFailedError",
    "LookalikeError",
    "Match",
    "MetadataTable",
    "NotFoundError",
    "PictureInfo",
    "PluginInfo",
    "Record",
    "ResourceExhaustedError",
    "ServerError",
    "Session",
    "Spec",
    "StoredItem",
    "TableReport",
    "Text",
    "UnavailableError",
    "UnmatchedRow",
    "Vector",
    "id_of",
    "path_of",
    "verify_backup",
]
