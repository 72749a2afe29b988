"""CollectionService."""

import asyncio

from lookalike.v1 import collections_pb2 as pb
from lookalike.v1.collections_pb2_grpc import CollectionServiceServicer
from lookalike_server.api import CollectionInfo
from lookalike_server.engine.transfer.rebuilding import Step
from lookalike_server.rpc.access import caller
from lookalike_server.rpc.service import Service


class CollectionService(Service, CollectionServiceServicer):
    async def CreateCollection(
        self, request: pb.CreateCollectionRequest, context: object
    ) -> pb.CreateCollectionResponse:
        info = await self._run(
            self._engine.catalogue.create,
            request.name,
            request.preset,
            exist_ok=request.exist_ok,
            keep_copies=not request.discard_copies,
        )
        return pb.CreateCollectionResponse(collection=await self._run(self._message, info))

    async def GetCollection(self, request: pb.GetCollectionRequest, context: object) -> pb.GetCollectionResponse:
        info = await self._run(self._engine.catalogue.get, request.name)
        if request.load_models:
            await self._run(lambda: self._engine.presets.pipeline_of(info).load())
        return pb.GetCollectionResponse(collection=await self._run(self._message, info))

    async def ListCollections(self, request: pb.ListCollectionsRequest, context: object) -> pb.ListCollectionsResponse:
        def describe() -> list[pb.Collection]:
            return [self._message(info) for info in self._engine.catalogue.list() if caller.get().sees(info.name)]

        return pb.ListCollectionsResponse(collections=await self._run(describe))

    async def RebuildCollection(
        self, request: pb.RebuildCollectionRequest, context: object
    ) -> pb.RebuildCollectionResponse:
        rebuilds = self._engine.rebuilds
        state = await self._run(rebuilds.begin, request.name, request.preset, request.token)
        if isinstance(state, Step):
            # Waiting here leaves the request threads free, and a caller that goes cancels what has not started.
            await asyncio.gather(*map(asyncio.wrap_future, state.extractions), return_exceptions=True)
            state = await self._run(rebuilds.commit, state)
        return pb.RebuildCollectionResponse(token=state.token, done=state.done, total=state.total)

    async def DeleteCollection(
        self, request: pb.DeleteCollectionRequest, context: object
    ) -> pb.DeleteCollectionResponse:
        await self._run(self._engine.catalogue.delete, request.name)
        return pb.DeleteCollectionResponse()

    def _message(self, info: CollectionInfo) -> pb.Collection:
        problem = self._engine.catalogue.problem(info)
        pipeline = None if problem else self._engine.presets.pipeline_of(info)
        # First, since it may try again what has failed.
        ready = self._engine.refresh(info)
        return pb.Collection(
            name=info.name,
            preset=info.spec.preset,
            fingerprint=info.spec.fingerprint,
            dimensions=info.dimensions,
            count=info.count,
            revision=info.revision,
            keep_copies=info.spec.keep_copies,
            problem=problem,
            background_failure=self._engine.background_failure(info),
            reads_text=pipeline is not None and pipeline.reads_text,
            array_rerankers=[maker.source.name for maker in pipeline.rerankers] if pipeline else [],
            ready=ready,
        )
