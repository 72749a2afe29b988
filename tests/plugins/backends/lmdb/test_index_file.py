import hashlib
import io

import numpy as np
import pytest

from lookalike import Id
from lookalike_server import embedded
from lookalike_server.api.codec import pack, unpack
from tests.support.making import fill

SETTINGS = {"backend_options": {"index_threshold": 500}}


@pytest.mark.parametrize(("name", "is_kept"), [("misfits", True), ("unknown", False)])
def test_a_file_with_the_first_releases_names_is_loaded_and_any_other_is_rebuilt(tmp_path, caplog, name, is_kept):
    with embedded(tmp_path, **SETTINGS) as client:
        fill(collection := client.create_collection("c", "vectors"), 600)
        collection.wait_until_ready()
        hits = collection.search(like=Id("00000"), ranker="knn")

    (path,) = tmp_path.glob("index-*.ivf")
    stored, edited = io.BytesIO(path.read_bytes()[32:]), io.BytesIO()
    facts = unpack(np.load(stored).tobytes())
    assert list(facts) == ["format", "uid", "training", "first_key", "scale", "reach", "contents"]
    np.save(edited, np.frombuffer(pack(facts | {"training": {"count": 600, "turnover": 600, name: 0}}), np.uint8))
    content = edited.getvalue() + stored.read()
    path.write_bytes(hashlib.sha256(content).digest() + content)

    with embedded(tmp_path, **SETTINGS) as client:
        assert client.collection("c").search(like=Id("00000"), ranker="knn") == hits
    assert ("built anew" not in caplog.text) == is_kept
