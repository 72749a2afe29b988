import shutil
from contextlib import ExitStack

import pytest

from lookalike import Client
from lookalike_server.serving import running
from lookalike_server.settings import Settings
from tests.support import swatch
from tests.web.serving import Wordy


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts a server on loopback, and gives a client that has its `url`."""
    with ExitStack() as stack:

        def start(**given):
            settings = Settings.load(data=tmp_path_factory.mktemp("data"), port=0, default_preset="swatch", **given)
            addresses = stack.enter_context(running(settings, [swatch, Wordy], private=False))
            client = stack.enter_context(Client(addresses.grpc, settings.own_key))
            client.url = addresses.http
            return client

        yield start


@pytest.fixture(scope="module")
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or breaks the content security policy."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce") as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []
