import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from host import Host

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

# No test asserts on timing, so the timeout is long enough for a heavily loaded machine.
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium was not found on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    host.start("serve")
    yield host
    host.stop()


@pytest.fixture
def expected_errors():
    """Substrings of the console errors that a test causes deliberately."""
    return []


@pytest.fixture
def page(browser, host, expected_errors):
    """A tab that fails its test on an unexpected console error or a cross-origin request."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    page, errors = context.new_page(), []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def record_cross_origin_request(request):
        if not request.url.startswith((host.url, "file:")):
            errors.append(request.url)

    page.on("console", record_console_error)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", record_cross_origin_request)
    yield page
    context.close()
    assert [error for error in errors if not any(text in error for text in expected_errors)] == []
