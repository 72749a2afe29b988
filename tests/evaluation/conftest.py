import numpy as np
import pytest

from tests.support.making import png


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    """Three categories of four pictures."""
    for n in range(12):
        (tmp_path / f"set/{n % 3}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"set/{n % 3}/{n}.png").write_bytes(png(n))
    return tmp_path / "set"


@pytest.fixture
def clusters(tmp_path):
    """Four overlapping categories of 50 vectors."""
    random = np.random.default_rng(0)
    labels = np.arange(200) % 4
    np.savez(tmp_path / "set.npz", labels=labels, vectors=np.eye(8)[labels] + random.normal(0, 0.5, (200, 8)))
    return tmp_path / "set.npz"


@pytest.fixture
def mixtures(tmp_path):
    """Vectors with up to four labels each."""
    random = np.random.default_rng(0)
    has = random.random((300, 4)) < 0.4
    labels = [";".join(np.array(list("abcd"))[row]) for row in has]
    np.savez(tmp_path / "mixed.npz", labels=labels, vectors=has + random.normal(0, 0.4, has.shape))
    return tmp_path / "mixed.npz"
