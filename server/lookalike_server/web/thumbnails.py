"""Serves working copies. A thumbnail is a `GetItems` call, so it has the same keys and limits."""

import hashlib
from contextlib import closing
from dataclasses import replace
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.message import Message

from lookalike.v1.items_pb2 import GetItemsRequest, GetItemsResponse
from lookalike_server.api import Reason, RefusalError
from lookalike_server.engine.wording import no_such_item, quoted
from lookalike_server.rpc.gate import Call, Gate
from lookalike_server.rpc.methods import Method
from lookalike_server.web.replies import sent

_CACHING = {"Cache-Control": "private, max-age=60", "Vary": "Authorization"}


def thumbnail_handler(gate: Gate, get_items: Method) -> Handler:
    method = replace(get_items, name="Thumbnail")

    async def handle(request: web.Request) -> web.Response:
        collection, item_id = request.query.get("collection", ""), request.query.get("id", "")

        async def receive() -> bytes:
            return GetItemsRequest(collection=collection, ids=[item_id], with_copies=True).SerializeToString()

        def render(reply: Message) -> bytes:
            items = cast(GetItemsResponse, reply).items
            if not items:
                raise no_such_item(item_id, collection, "Its id must be percent-encoded in the URL.")
            if not items[0].working_copy:
                raise RefusalError(Reason.NO_WORKING_COPIES, f"No picture is kept for {quoted(item_id)}.")
            return items[0].working_copy

        with closing(Call(gate, method)) as call:
            jpeg = await call.answer(request.headers.get("Authorization", ""), receive, render)
            tag = hashlib.sha256(jpeg).hexdigest()[:32]
            if any(held.value == tag for held in request.if_none_match or ()):
                response = web.Response(status=304, headers=_CACHING)
            else:
                response = web.Response(body=jpeg, content_type="image/jpeg", headers=_CACHING)
            response.etag = tag
            return await sent(request, response, gate.stall_seconds)

    return handle
