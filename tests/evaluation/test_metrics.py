import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookalike_server.evaluation.metrics import mqur, ndcg_by_k, precision_by_k

labels = st.sets(st.sampled_from("abcde"))


@given(st.lists(st.booleans(), max_size=15))
def test_precision_is_the_relevant_share_of_the_first_k(relevant):
    assert precision_by_k(relevant, 10) == pytest.approx([sum(relevant[:k]) / k for k in range(1, 11)])


@given(labels, st.lists(labels, min_size=2, max_size=4))
def test_mqur_is_as_defined(item, examples):
    union = set().union(*examples)
    unique = [example - set().union(*examples[:n], *examples[n + 1 :]) for n, example in enumerate(examples)]
    assert mqur(item, examples) == (len(item & union) / len(union) if all(item & own for own in unique) else 0)


def test_mqur_needs_something_particular_to_each_example():
    examples = [{"sky", "sea"}, {"sky", "tree"}]
    assert [mqur(item, examples) for item in ({"sky", "sea"}, {"sea", "tree", "sun"})] == [0, 2 / 3]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=15))
def test_ndcg_is_as_defined(gains):
    def literal(k):
        gain = gains[0] + sum(gains[i - 1] / math.log2(i) for i in range(2, min(k, len(gains)) + 1))
        return gain / (1 + sum(1 / math.log2(i) for i in range(2, k + 1)))

    assert ndcg_by_k(gains, 10) == pytest.approx([literal(k) for k in range(1, 11)])
