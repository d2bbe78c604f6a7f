"""Tests authentication, and reconnection after the host exits."""

import http.server
import queue
import signal
import threading
import urllib.error

import pytest
from playwright.sync_api import expect

from host import create_task_chain


def test_login_url_leaves_no_token_in_address_bar_or_cookies(page, host):
    host.launch_run(create_task_chain(1))
    assert "frame-ancestors 'none'" in page.goto(host.url).headers["content-security-policy"]
    expect(page.get_by_role("status")).to_contain_text("is not logged in")
    page.goto(host.get_login_url())
    expect(page.locator("h1")).to_have_text("docs")
    expect(page).to_have_url(f"{host.url}/?run=docs")
    assert page.context.cookies() == []
    page.reload()
    expect(page.locator("h1")).to_have_text("docs")


@pytest.mark.parametrize("path", ["/ui/view?run=docs", "/ui/report?run=docs"])
def test_view_and_report_require_user_token(host, path):
    host.launch_run(create_task_chain(1))
    for token, expected_status in [("none", 401), (host.start_turn()["token"], 403)]:
        with pytest.raises(urllib.error.HTTPError) as error:
            host.send_request(path, token=token)
        assert error.value.code == expected_status


def test_page_reconnects_and_sends_no_token_to_impostor(page, host, expected_errors):
    expected_errors.append("net::ERR_")
    host.launch_run(create_task_chain(2))
    page.goto(host.get_login_url())
    page.get_by_label("Message", exact=True).fill("unsent draft")
    host.stop(signal.SIGKILL)
    expect(page.get_by_role("status")).to_contain_text("is not responding")

    received_requests = queue.Queue()

    class ImpostorHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received_requests.put(f"{self.path}\n{self.headers}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"00" * 32)

    address = ("127.0.0.1", int(host.url.rpartition(":")[2]))
    with http.server.ThreadingHTTPServer(address, ImpostorHandler) as impostor:
        threading.Thread(target=impostor.serve_forever, daemon=True).start()
        requests = [received_requests.get(timeout=30) for _ in range(2)]
        impostor.shutdown()
    assert not any(host.token in request for request in requests)
    assert page.evaluate("sessionStorage.length") == 0

    host.start("serve")
    host.end_turn(host.start_turn())
    expect(page.locator("#progress b")).to_have_text("1")
    expect(page.get_by_role("status")).to_be_empty()
    expect(page.get_by_label("Message", exact=True)).to_have_value("unsent draft")


def test_standalone_ui_serves_page_without_modifying_log(page, host):
    # With stale_after=50ms, a host with a watchdog would log the lost turn and the absent runners.
    host.launch_run(create_task_chain(2))
    host.start_turn()
    host.stop()
    host.run_command("policy", "stale_after=50ms")
    initial_export = host.run_command("export")

    page.goto(host.start("ui"))
    expect(page.locator("main")).to_contain_text("No agents are running")
    page.locator("#graph").get_by_role("link", name="t1").click()
    page.get_by_role("slider").fill("2")
    expect(page.locator("#position")).to_contain_text("log entry 2 of")
    page.goto("about:blank")
    host.stop()
    assert host.run_command("export") == initial_export
