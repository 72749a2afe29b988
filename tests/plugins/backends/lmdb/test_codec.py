import pytest

from lookalike import Item, Vector
from lookalike_plugins.backends.lmdb.store.catalogue import Header
from lookalike_server import api, embedded
from lookalike_server.api import CollectionSpec, ModelStamp, PictureInfo, Pruned, RefusalError
from lookalike_server.api.codec import pack, unpack_pruned, unpacker
from tests.support.making import refused


@pytest.mark.parametrize(
    ("sound", "garbled"), [(b"\xa8metadata", b"\xc1metadata"), (b"metadata", b"metadate"), (b"caption", b"capt\xffon")]
)
def test_an_item_that_cannot_be_decoded_is_named_as_damage(tmp_path, sound, garbled):
    with embedded(tmp_path) as client:
        client.create_collection("notes", "vectors").add([Item("a", vector=[1, 2], metadata={"text": "caption"})])
    store = tmp_path / "data.mdb"
    store.write_bytes(store.read_bytes().replace(sound, garbled))
    with embedded(tmp_path) as client:
        notes = client.collection("notes")
        with refused("STORE_UNREADABLE", "damaged.*backup"):
            notes.get("a")
        with refused("STORE_UNREADABLE", "damaged.*backup"):
            notes.search(like=Vector([1, 2]), where={"text": "caption"})


@pytest.mark.parametrize("name", [b"next_key", b"keep_copies", b"taken", b"heir"])
def test_a_garbled_name_never_gives_a_fields_default(name):
    header = Header(number=1, uid="u", spec=CollectionSpec("p", "f", "cosine"), models={"m": ModelStamp(1, 2)})
    pruned = [Pruned(api.Item("a", b"", picture=PictureInfo(1, 1, "PNG")))]
    value, unpack = (header, unpacker(Header, "it")) if name in pack(header) else (pruned, unpack_pruned)
    assert unpack(pack(value)) == value
    with pytest.raises(RefusalError, match="damaged"):
        unpack(pack(value).replace(name, name.upper()))
