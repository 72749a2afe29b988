import threading
import time

import pytest

from lookalike_server.api import RefusalError
from lookalike_server.api.cancellation import caller_gone
from lookalike_server.extraction.limits import PixelBudget


def queue_up(budget, pixels, admitted):
    def work():
        with budget.reserve(pixels):
            admitted.append(pixels)

    before = budget.waiting
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while budget.waiting == before and thread.is_alive():
        time.sleep(0.001)
    return thread


def test_pictures_that_fit_run_together():
    budget, admitted = PixelBudget(100), []
    with budget.reserve(60):
        queue_up(budget, 40, admitted).join(10)
        assert admitted == [40]


def test_an_oversized_picture_runs_alone_and_is_not_overtaken():
    budget, admitted = PixelBudget(100), []
    with budget.reserve(10):
        threads = [queue_up(budget, pixels, admitted) for pixels in (500, 1)]
        assert admitted == []
    for thread in threads:
        thread.join(10)
    assert admitted == [500, 1]


def test_a_thread_whose_caller_has_gone_leaves_the_queue():
    budget, gone = PixelBudget(100), threading.Event()
    gone.set()
    token = caller_gone.set(gone)
    with budget.reserve(100), pytest.raises(RefusalError, match="cancelled"), budget.reserve(1):
        pass
    caller_gone.reset(token)
    assert budget.waiting == 0


def test_nothing_joins_an_oversized_picture():
    budget, admitted = PixelBudget(100), []
    with budget.reserve(500):
        thread = queue_up(budget, 1, admitted)
        assert admitted == []
    thread.join(10)
    assert admitted == [1]


def test_a_failure_gives_its_room_back():
    budget, admitted = PixelBudget(100), []
    with pytest.raises(KeyError), budget.reserve(100):
        raise KeyError
    queue_up(budget, 100, admitted).join(10)
    assert admitted == [100]
