"""Loads faiss, which is slow to import, on first use."""

from typing import Any


def load_faiss() -> Any:
    """Limits it to one thread too. OpenMP keeps that setting for each thread, so call this on each."""
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss
