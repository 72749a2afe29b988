import pytest

from lookalike import exporting


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(exporting, "PAGE_BYTES", 500)
