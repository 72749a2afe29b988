"""Exact closeness in two steps: a float32 product with a bound on its error, then float64 for the few left.

Higher is closer: the cosine, or the negated squared distance.
"""

from collections.abc import Iterator

import numpy as np

from lookalike_server.api import Floats, Indices, Metric, Reader, checkpoint, unit
from lookalike_server.storage.matrix import Matrix

_EPSILON = float(np.finfo(np.float32).eps)
_UNDERFLOW = float(np.finfo(np.float32).smallest_normal)
# Scores that agree to this many digits tie. The slack keeps all that might on the shortlist.
_DIGITS = 12
_TIE_SLACK = 1e-10
_PRODUCTS_AT_ONCE = 2**23
_RESCORED_AT_ONCE = 256
_IDS_AT_ONCE = 1024
# Below this share of the matrix, copying out the wanted rows beats multiplying them all.
_GATHER_SHARE = 1 / 8


def contenders(matrix: Matrix, rows: Indices, probes: Floats, k: int) -> Iterator[tuple[Indices, Floats]]:
    """For each probe, the keys and exact scores of all the ascending rows that may be among its k closest."""
    probes = np.asarray(probes, np.float64)
    for probe, shortlist in zip(probes, _shortlists(matrix, rows, probes, k), strict=True):
        checkpoint()
        yield matrix.keys[shortlist], _scores_of_rows(matrix, shortlist, probe)


def _shortlists(matrix: Matrix, rows: Indices, probes: Floats, k: int) -> Iterator[Indices]:
    if len(rows) <= k:
        yield from (rows for _ in probes)
        return
    wanted = slice(matrix.size) if len(rows) == matrix.size else rows
    lengths = matrix.lengths[wanted]
    # The most by which a float32 product with a unit vector can be off.
    errors = (probes.shape[1] + 2) * (_EPSILON * lengths + _UNDERFLOW)
    if matrix.centre is None:
        scales = 1 / np.where(lengths > 0, lengths, np.inf)
        errors = errors * scales + _TIE_SLACK
        for products in _products(matrix, wanted, unit(probes)):
            yield rows[_may_be_best(products * scales, errors, k)]
    else:
        # −|x − p|² = 2 x·(p − c) − |x − c|² + a constant. With c amid the vectors, little cancels.
        spreads = matrix.spreads[wanted]
        offsets = probes - matrix.centre
        reaches = np.linalg.norm(offsets, axis=1)
        for reach, products in zip(reaches, _products(matrix, wanted, unit(offsets)), strict=True):
            slack = 2 * reach * errors + _TIE_SLACK * (spreads + reach**2)
            yield rows[_may_be_best(2 * reach * products - spreads, slack, k)]


def _products(matrix: Matrix, wanted: Indices | slice, directions: Floats) -> Iterator[Floats]:
    vectors = matrix.vectors[: matrix.size]
    if not isinstance(wanted, slice) and len(wanted) < _GATHER_SHARE * matrix.size:
        vectors, wanted = vectors[wanted], slice(None)
    step = max(_PRODUCTS_AT_ONCE // len(vectors), 1)
    for start in range(0, len(directions), step):
        for products in (vectors @ directions[start : start + step].astype(np.float32).T).T:
            yield products[wanted]


def _may_be_best(scores: Floats, errors: Floats, k: int) -> Indices:
    at_least = scores - errors
    at_least.partition(-k)
    return np.flatnonzero(scores + errors >= at_least[-k])


def _scores_of_rows(matrix: Matrix, rows: Indices, probe: Floats) -> Floats:
    metric: Metric = "cosine" if matrix.centre is None else "l2"
    parts = (
        matrix.vectors[rows[start : start + _RESCORED_AT_ONCE]] for start in range(0, len(rows), _RESCORED_AT_ONCE)
    )
    return np.concatenate([np.empty(0), *(exact_scores(metric, part, probe) for part in parts)])


def exact_scores(metric: Metric, vectors: Floats, probe: Floats) -> Floats:
    # einsum, unlike BLAS, gives a row the same last bits wherever it stands.
    vectors, probe = vectors.astype(np.float64), np.asarray(probe, np.float64)
    if metric == "cosine":
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors) * (probe @ probe))
        cosines: Floats = np.einsum("ij,j->i", vectors, probe) / np.where(lengths > 0, lengths, 1)
        return cosines.round(_DIGITS)
    vectors -= probe
    fractions, exponents = np.frexp(-np.einsum("ij,ij->i", vectors, vectors))
    rounded: Floats = np.ldexp(fractions.round(_DIGITS), exponents)
    return rounded


def best(snapshot: Reader, keys: Indices, scores: Floats, k: int) -> Indices:
    """The k keys of highest score. Ids are read only to break ties."""
    order = np.argsort(-scores)
    order = order[scores[order] >= scores[order[:k][-1]]]
    keys, scores = keys[order], scores[order]
    same = np.flatnonzero(scores[1:] == scores[:-1])
    if len(same):
        tied = np.union1d(same, same + 1)
        ids: list[str] = []
        for start in range(0, len(tied), _IDS_AT_ONCE):
            checkpoint()
            ids += [item.id for item in snapshot.items(keys[tied[start : start + _IDS_AT_ONCE]])]
        settled = sorted(zip((-scores[tied]).tolist(), ids, keys[tied].tolist(), strict=True))
        keys[tied] = [key for _, _, key in settled]
    closest: Indices = keys[:k]
    return closest
