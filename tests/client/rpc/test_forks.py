import pickle

import pytest

from lookalike import AsyncClient, Client, Crop, Id, Item, LookalikeError, Text, Vector
from tests.support.making import fill, png
from tests.support.processes import python

RUN = "import sys; from tests.support import forking; getattr(forking, sys.argv[1])(*sys.argv[2:])"


@pytest.mark.parametrize(
    "program",
    [
        "with_calls_open",
        "with_asyncio",
        pytest.param("before_any_call", marks=pytest.mark.slow),
        pytest.param("in_a_pool", marks=pytest.mark.slow),
        pytest.param("losing_the_helper", marks=pytest.mark.slow),
    ],
)
def test_a_forked_child_works_and_so_does_its_parent(client, vectors, program):
    fill(vectors, 5, dimensions=2)
    python(RUN, program, client.address, vectors.name)


@pytest.mark.slow
def test_a_forked_child_uses_an_embedded_server_and_leaves_it_running(tmp_path):
    python(RUN, "under_embedded", tmp_path)


def copied(value):
    return pickle.loads(pickle.dumps(value))


def test_a_pickled_client_collection_or_session_has_a_connection_of_its_own(client, vectors):
    fill(vectors, 5)
    with copied(client) as other:
        assert other.collection(vectors.name).count() == 5
    assert copied(vectors).count() == vectors.count() == 5
    assert copied(AsyncClient(client.address)).address == client.address
    with vectors.session(like=Id("00000")) as session:
        session.feedback(relevant=["00001"])
        with copied(session) as twin:
            assert twin.feedback(irrelevant=["00002"]) == session.feedback(irrelevant=["00002"])


def test_what_a_worker_sends_and_gives_back_can_be_pickled(client, photos):
    report = photos.add([Item("a", png(1)), Item("b", png(1)), Item("bad", b"no")])
    hits = photos.search(like=png(1), explain=True)
    values = [report, hits, photos.get("a", with_vectors=True), photos.info(), photos.duplicates(), *photos.export()]
    values += [Item("a", png(1)), Id("a"), Text("a"), Vector([1]), Crop(hits[0], box=(0, 0, 1, 1))]
    assert copied(values) == values
    assert vars(copied(hits)) == vars(hits)
    for fail in report.raise_for_failures, lambda: client.collection("absent"), lambda: Client(""):
        with pytest.raises(LookalikeError) as caught:
            fail()
        assert (type(error := copied(caught.value)), vars(error)) == (caught.type, vars(caught.value))
