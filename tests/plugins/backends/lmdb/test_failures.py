import lmdb
import pytest

from lookalike_plugins.backends.lmdb.store.data_file import refusing_when_full
from lookalike_server.api import RefusalError


@pytest.mark.parametrize(
    ("platform", "code", "is_full"),
    [("win32", 112, True), ("win32", 39, True), ("win32", 5, False), ("linux", 112, False), ("linux", 5, True)],
)
def test_a_full_disk_is_known_by_the_systems_own_code(monkeypatch, platform, code, is_full):
    error = lmdb.Error("mdb_txn_commit")
    error.code, error.reason = code, "what the system says"
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        with pytest.raises(RefusalError if is_full else lmdb.Error) as caught, refusing_when_full():
            raise error
    assert (caught.value.reason == "STORAGE_FULL") == is_full
