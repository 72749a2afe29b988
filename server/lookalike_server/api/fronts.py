"""Pareto fronts."""

from bisect import bisect_left, bisect_right

import numpy as np

from lookalike_server.api.features import Floats, Indices


def pareto_fronts(scores: Floats) -> Indices:
    """The front of each point, from 1. scores: (criteria, points); higher is better.

    A point dominates another if it is no worse on every criterion and better on one. In lexicographic order
    it comes before all that it dominates, and whatever a front dominates, the fronts before it do too. So
    each point finds its front by binary search.
    """
    points, original = np.unique(-scores.T, axis=0, return_inverse=True)
    fronts = _in_the_plane(points[:, -1]) if len(scores) <= 2 else _in_space(points[:, 1:])
    return np.array(fronts, np.int64)[original]


def _in_the_plane(losses: Floats) -> list[int]:
    """A front dominates a later point exactly if its newest member does."""
    newest: list[float] = []
    fronts = []
    for loss in losses.tolist():
        front = bisect_right(newest, loss)
        newest[front : front + 1] = [loss]
        fronts.append(front + 1)
    return fronts


def _in_space(losses: Floats) -> list[int]:
    """Sets of points are bits of an integer, so one `&` tests a point against a whole front."""
    dominators = [(1 << point) - 1 for point in range(len(losses))]
    for column in losses.T:
        no_worse = 0
        for point in np.argsort(column, kind="stable").tolist():
            dominators[point] &= no_worse
            no_worse |= 1 << point
    members: list[int] = []
    fronts = []
    for point, above in enumerate(dominators):
        front = bisect_left(members, True, key=lambda front_members: not front_members & above)
        if front == len(members):
            members.append(0)
        members[front] |= 1 << point
        fronts.append(front + 1)
    return fronts
