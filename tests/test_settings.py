import pytest

from lookalike_server.api import RefusalError
from lookalike_server.settings import Settings


def test_arguments_outrank_variables_which_outrank_the_file(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text("port = 1\r\nworkers = 1\r\n[limits]\r\nhits = 1\r\nexamples = 1\r\n", "utf-8-sig")
    for name in "PORT", "WORKERS", "LIMITS__HITS":
        monkeypatch.setenv(f"LOOKALIKE_{name}", "2")
    settings = Settings.load(config, port=3, host=None)
    assert (settings.port, settings.workers, settings.limits.hits, settings.limits.examples) == (3, 2, 2, 1)


@pytest.mark.parametrize(
    ("text", "words"), [("prot = 1", "prot"), ("port = ", "line 1|end of"), ("[limits]\nhits = 0", "limits.hits")]
)
def test_mistakes_are_named(tmp_path, text, words):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(RefusalError, match=words):
        Settings.load(tmp_path / "settings.toml")
