"""`lookalike search` with rerankers."""

import json

import numpy as np

from lookalike import Item
from lookalike_server import embedded
from lookalike_server.api import Preset, Reranker, Reranking
from lookalike_server.cli.main import run


class Wanted(Reranker):
    """Puts one id first."""

    name = "wanted"

    class Options(Reranker.Options):
        id: str = "c"

    def rerank(self, query, candidates):
        found = np.array([item.id == self.options.id for item in candidates.items])
        return Reranking(candidates.scores + 10 * found, verified=found)


def test_rerankers_are_listed_chosen_and_turned_off(tmp_path, capsys):
    with embedded(tmp_path, plugins=[Wanted, Preset(name="p", like_ranker="knn", rerankers=["wanted"])]) as client:
        client.create_collection("c", "p").add(Item(name, vector=[1, n]) for n, name in enumerate("abcd"))

        def said(*arguments):
            assert run([*arguments, "--server", client.address]) == 0
            return capsys.readouterr().out

        def hits(*arguments):
            found = json.loads(said("search", "c", "--like", "a", "--json", *arguments))
            return "".join(hit["id"].upper() if hit["verified"] else hit["id"] for hit in found)

        assert (hits(), hits("--rerank", "none"), hits("--ranker", "knn")) == ("Cbd", "bcd", "bcd")
        assert hits("--ranker", "knn", "--rerank", "wanted", "--options", '{"wanted.id": "d"}') == "Dbc"
        assert [line.split()[3] for line in said("search", "c", "--like", "a").splitlines()] == [
            "verified",
            "yes",
            "no",
            "no",
        ]
        assert "verified" not in said("search", "c", "--like", "a", "--rerank", "none")
        assert ["reranker", "wanted", "Puts", "one", "id", "first."] in map(str.split, said("plugins").splitlines())
