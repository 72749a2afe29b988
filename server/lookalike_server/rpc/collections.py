"""CollectionService."""

from lookalike.v1 import collections_pb2 as pb
from lookalike.v1.collections_pb2_grpc import CollectionServiceServicer
from lookalike_server.api import CollectionInfo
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
        return pb.CreateCollectionResponse(collection=self._message(info))

    async def GetCollection(self, request: pb.GetCollectionRequest, context: object) -> pb.GetCollectionResponse:
        info = await self._run(self._engine.catalogue.get, request.name)
        return pb.GetCollectionResponse(collection=self._message(info))

    async def ListCollections(self, request: pb.ListCollectionsRequest, context: object) -> pb.ListCollectionsResponse:
        collections = await self._run(self._engine.catalogue.list)
        return pb.ListCollectionsResponse(collections=map(self._message, collections))

    async def DeleteCollection(
        self, request: pb.DeleteCollectionRequest, context: object
    ) -> pb.DeleteCollectionResponse:
        await self._run(self._engine.catalogue.delete, request.name)
        return pb.DeleteCollectionResponse()

    def _message(self, info: CollectionInfo) -> pb.Collection:
        return pb.Collection(
            name=info.name,
            preset=info.spec.preset,
            fingerprint=info.spec.fingerprint,
            dimensions=info.dimensions,
            count=info.count,
            revision=info.revision,
            keep_copies=info.spec.keep_copies,
            problem=self._engine.catalogue.problem(info),
            ready=self._engine.models.refresh(info),
        )
