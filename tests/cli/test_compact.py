import numpy as np
import pytest

from lookalike import Id, Item
from lookalike_server import embedded
from lookalike_server.cli.main import run
from tests.support.making import fill, ids, png
from tests.support.swatch import Swatch


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def test_it_erases_what_was_deleted_and_an_export_starts_again(data, cli, capsys):
    with embedded(data, plugins=[Swatch]) as client:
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
        return [any(secret in path.read_bytes() for path in data.iterdir()) for secret in secrets]

    assert all(found())
    assert run(["compact", "--forget-pruned"]) == 0
    assert "MB after" in capsys.readouterr().out
    assert not any(found())
    with embedded(data, plugins=[Swatch]) as client:
        (page,) = client.collection("photos").export(token)
        assert page.restart
        assert ids(record.item for record in page.records) == ["photo-0", "photo-1", "photo-2", "photo-4"]
        assert len(client.collection("vectors").search(like=Id("00000"), ranker="emr", limit=100)) == 28


def test_it_refuses_a_server_and_another_backend(data, capsys, monkeypatch):
    assert run(["compact", "--backend", f"postgresql:///none?host={data}"]) == 1
    assert "postgres.md" in capsys.readouterr().err
    monkeypatch.setenv("LOOKALIKE_SERVER", f"unix:{data}/none")
    assert run(["compact"]) == 1
    assert "--data" in capsys.readouterr().err
    assert not data.exists()
