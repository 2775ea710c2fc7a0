"""Headless Chromium that can reach loopback only."""

from contextlib import contextmanager

from helpers import find_program
from playwright.sync_api import expect, sync_playwright

DESKTOP_VIEWPORT = {"width": 1500, "height": 1000}
PHONE_VIEWPORT = {"width": 390, "height": 800}
_TIMEOUT_MILLISECONDS = 90_000


@contextmanager
def open_browser_page():
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic", "--no-proxy-server"]
    expect.set_options(timeout=_TIMEOUT_MILLISECONDS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium"), args=arguments) as browser,
    ):
        page = browser.new_page(viewport=DESKTOP_VIEWPORT)
        page.set_default_timeout(_TIMEOUT_MILLISECONDS)
        yield page
