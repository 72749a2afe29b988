import numpy as np
import pytest

from lookalike_server.api.graph import neighbour_graph, normalised, propagate


def similarities(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return -np.linalg.norm(points[:, None] - points, axis=2)


@pytest.mark.parametrize("neighbours", [1, 5, 100])
def test_each_vertex_links_to_its_nearest_others(neighbours):
    close = similarities(30)
    expected = np.zeros_like(close)
    for vertex, row in enumerate(close):
        nearest = np.argsort(-row)[1 : neighbours + 1]
        expected[vertex, nearest] = np.exp(row[nearest])
    np.testing.assert_allclose(neighbour_graph(close, neighbours, np.exp).toarray(), expected)


def test_outsiders_make_it_a_part_of_the_larger_graph():
    close = similarities(40)
    part = neighbour_graph(close[:15, :15], 6, np.exp, outside=close[:15, 15:])
    assert np.array_equal(part.toarray(), neighbour_graph(close, 6, np.exp).toarray()[:15, :15])


def test_all_that_tie_for_the_last_place_are_linked():
    assert np.array_equal(neighbour_graph(np.zeros((4, 4)), 1, np.exp).toarray(), 1 - np.eye(4))


@pytest.mark.parametrize("neighbours", [2, 40])
@pytest.mark.parametrize("shape", [(100,), (100, 3)])
def test_propagation_tends_to_the_closed_form(neighbours, shape):
    directed = neighbour_graph(similarities(100), neighbours, np.exp)
    w = np.maximum(directed.toarray(), directed.toarray().T)
    s = np.diag(w.sum(axis=1) ** -0.5) @ w @ np.diag(w.sum(axis=1) ** -0.5)
    y = np.random.default_rng(1).normal(size=shape)
    graph = normalised(directed)
    np.testing.assert_allclose(propagate(graph, y, 0.9, 1), 0.9 * s @ y + 0.1 * y)
    np.testing.assert_allclose(propagate(graph, y, 0.9, 300), 0.1 * np.linalg.inv(np.eye(100) - 0.9 * s) @ y)


def test_a_lone_vertex_keeps_its_own_share():
    graph = normalised(neighbour_graph(np.ones((1, 1)), 5, np.exp))
    assert propagate(graph, np.ones(1), 0.75, 3) == [0.25]
