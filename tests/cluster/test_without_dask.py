import sys

from lookalike_server.cli.main import run


def test_the_error_names_the_extra_and_nothing_is_created(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert run(["add", "photos", str(tmp_path), "--dask", "127.0.0.1:8786", "--data", str(tmp_path / "data")]) == 1
    assert ".[dask]" in capsys.readouterr().err
    assert not (tmp_path / "data").exists()
