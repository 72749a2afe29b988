import pytest

from lookalike import Item, Vector
from lookalike_server import embedded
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
