import numpy as np

from lookalike import Id, Item
from lookalike_server import embedded
from tests.support.making import fill, ids, png
from tests.support.swatch import Swatch


def test_it_erases_what_was_deleted_and_an_export_starts_again(cli):
    with embedded(cli.data, plugins=[Swatch]) as client:
        photos, vectors = client.create_collection("photos", "swatch"), client.create_collection("vectors", "vectors")
        photos.add([Item(f"photo-{n}", png(n), metadata={"caption": f"caption-{n}"}) for n in range(5)])
        token = list(photos.export())[-1].token
        (gone,) = photos.get("photo-3", with_vectors=True, with_copies=True)
        vector = fill(vectors, 30)[9]
        vectors.search(like=Id("00000"), ranker="emr")
        photos.delete("photo-3")
        vectors.delete("00009")
        assert "Stop it" in cli("compact", status=1).stderr
    secrets = [b"photo-3", b"caption-3", bytes.fromhex(gone.digest), gone.working_copy[-64:], vector.tobytes()]
    secrets.append(np.float32(gone.vector).tobytes())

    def found():
        return [any(secret in path.read_bytes() for path in cli.data.iterdir()) for secret in secrets]

    assert all(found())
    assert "MB after" in cli("compact", "--forget-pruned").stdout
    assert not any(found())
    with embedded(cli.data, plugins=[Swatch]) as client:
        (page,) = client.collection("photos").export(token)
        assert page.restart
        assert ids(record.item for record in page.records) == ["photo-0", "photo-1", "photo-2", "photo-4"]
        assert len(client.collection("vectors").search(like=Id("00000"), ranker="emr", limit=100)) == 28


def test_it_refuses_a_server_and_another_backend(cli):
    assert "postgres.md" in cli("compact", "--backend", "postgresql://127.0.0.1:1/none", status=1).stderr
    cli.env["LOOKALIKE_SERVER"] = "127.0.0.1:1"
    assert "--data" in cli("compact", status=1).stderr
    assert not cli.data.exists()
