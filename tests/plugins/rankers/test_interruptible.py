import contextvars
import threading

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from lookalike_plugins.rankers.papers.interruptible import interruptible
from lookalike_server.api import RefusalError
from lookalike_server.api.cancellation import caller_gone

POINTS = np.random.default_rng(0).normal(size=(600, 4))


class Leaving(threading.Event):
    """A caller that goes after so many checkpoints."""

    def __init__(self, patience):
        super().__init__()
        self.patience, self.checkpoints = patience, 0

    def is_set(self):
        self.checkpoints += 1
        return self.checkpoints > self.patience


def fitted(estimator, caller):
    def fit():
        caller_gone.set(caller)
        with interruptible():
            return estimator.fit(POINTS)

    return contextvars.Context().run(fit)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "start", "centres"),
    [(KMeans, {"init": "random"}, "cluster_centers_"), (GaussianMixture, {"init_params": "k-means++"}, "means_")],
)
def test_every_iteration_has_a_checkpoint_and_the_result_is_the_same(kind, start, centres):
    def estimator(iterations):
        return kind(20, n_init=1, max_iter=iterations, tol=0, random_state=0, **start)

    plain, short, long = estimator(7).fit(POINTS), Leaving(np.inf), Leaving(np.inf)
    fitted(estimator(2), short)
    assert np.array_equal(getattr(fitted(estimator(7), long), centres), getattr(plain, centres))
    assert long.checkpoints >= short.checkpoints + 5
    with pytest.raises(RefusalError):
        fitted(estimator(7), Leaving(short.checkpoints))
