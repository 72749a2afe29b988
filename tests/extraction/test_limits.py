import io
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from lookalike_server.api import Reason, RefusalError
from lookalike_server.api.cancellation import caller_gone
from lookalike_server.extraction.decoding import Decoder
from lookalike_server.extraction.limits import PixelBudget
from tests.extraction.making import FORMATS, decode, encoded, png, quadrants, refusal


def test_the_byte_limit_is_exact():
    data = encoded(quadrants(), "PNG")
    assert decode(data, max_bytes=len(data)).info.width == 96
    assert "limits.image_bytes" in refusal(data, max_bytes=len(data) - 1).message


@pytest.mark.parametrize("format_name", FORMATS)
def test_the_pixel_limit_is_checked_before_decoding(format_name, monkeypatch):
    data = encoded(quadrants(), format_name)
    assert decode(data, max_pixels=96 * 64).info.width == 96
    monkeypatch.setattr(Image.Image, "load", lambda image: pytest.fail("pixels were decoded"))
    error = refusal(data, max_pixels=96 * 64 - 1)
    assert error.reason == Reason.LIMIT_EXCEEDED
    assert "limits.pixels" in error.message


def test_a_tiny_file_that_claims_a_vast_size_is_refused():
    assert "limits.pixels" in refusal(png((10**6, 10**6), 8, 6, [b""])).message


@pytest.mark.parametrize("format_name", ["TIFF", "WEBP", "PNG"])
def test_the_host_program_keeps_its_own_limit_and_warnings(format_name, monkeypatch):
    data = encoded(quadrants(), format_name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert decode(data).info.width == 96
        warnings.warn("the host's own", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["the host's own"]
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(data))


def test_threads_share_a_decoder_with_a_small_budget():
    files = [encoded(quadrants((40 + step, 40)), name) for step in range(8) for name in ("PNG", "JPEG", "GIF")]
    decoder = Decoder(2**20, 2**20, pixel_budget=1700)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decoder.decode, files)) == [decode(data, inspect=False) for data in files]


def queue_up(budget, pixels, admitted):
    def work():
        with budget.reserve(pixels):
            admitted.append(pixels)

    before = len(budget._queue)
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while len(budget._queue) == before and thread.is_alive():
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
    assert not budget._queue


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
