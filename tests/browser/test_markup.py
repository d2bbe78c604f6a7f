"""Tests escaping, the Content-Security-Policy and search, on both the page and the report."""

import pytest
from playwright.sync_api import expect

from host import create_task_chain


def create_markup(field):
    return f"{field}\"'></template></pre></svg><img class=injected src=x onerror=alert(1)>&amp;"


@pytest.fixture(params=["page", "report"])
def open_view(request, page, host):
    def navigate():
        if request.param == "page":
            return page.goto(host.get_login_url())
        report_path = host.directory / "report.html"
        report_path.write_text(host.run_command("report", "--html"))
        return page.goto(report_path.as_uri())

    return navigate


def test_markup_in_user_text_is_escaped(page, host, open_view):
    fields = ("id", "subject", "description")
    host.launch_run(
        [{**{field: create_markup(field) for field in fields}, "metadata": {"<hr>": 1}}]
    )
    host.end_turn(host.start_turn(), "failed", error=create_markup("error"))
    turn = host.start_turn("bob", worker=create_markup("worker"))
    host.call_tool(turn, "message_send", to="user", text=create_markup("message"))
    host.call_tool(turn, "task_note", text=create_markup("note"))
    host.end_turn(turn, output=create_markup("output"))
    open_view()

    expect(page.locator("#mail")).to_contain_text(create_markup("message"))
    expect(page.locator("#tasks")).to_contain_text(create_markup("subject"))
    page.locator(".node").click()
    panel = page.locator("#panel")
    for field in (*fields, "error", "note", "output"):
        expect(panel).to_contain_text(create_markup(field))
    expect(page.locator(".injected, hr")).to_have_count(0)
    panel.get_by_role("link", name=turn["turn"]).click()
    expect(panel).to_contain_text(create_markup("worker"))
    expect(panel).to_contain_text("message_send")
    expect(page.locator(".injected, hr")).to_have_count(0)


def test_content_security_policy_blocks_injected_script_and_style(
    page, host, open_view, expected_errors
):
    expected_errors.append("Content Security Policy")
    host.launch_run(create_task_chain(1))
    open_view()
    expect(page.locator(".node")).to_have_css("display", "grid")
    page.evaluate(
        """() => {
            const texts = {script: "window.ran = true", style: "html body { display: none }"};
            for (const [tag, textContent] of Object.entries(texts)) {
                document.head.append(Object.assign(document.createElement(tag), {textContent}));
            }
        }"""
    )
    assert page.evaluate("window.ran") is None
    expect(page.locator(".node")).to_be_visible()


def test_search_finds_and_opens_task_beyond_first_page(page, host, open_view):
    host.launch_run(create_task_chain(250))
    open_view()
    page.get_by_label("Search tasks").fill("STEP 249")
    rows = page.locator("#tasks tbody tr:visible")
    expect(rows).to_have_count(1)
    rows.get_by_role("link").click()
    expect(page.locator("#why")).to_contain_text("waits for t248")
    page.keyboard.press("Escape")
    expect(page.locator("#panel")).to_have_count(0)


def test_report_of_large_run_states_omitted_task_count(page, host):
    host.launch_run(create_task_chain(10_002))
    report_path = host.directory / "report.html"
    report_path.write_text(host.run_command("report", "--html"))
    page.goto(f"{report_path.as_uri()}#task=t10000")
    expect(page.locator("#omitted")).to_have_text("2 more are not in this report.")
    page.locator("#panel").get_by_role("link", name="t10001").click()
    expect(page.locator("#panel")).to_contain_text("only the most urgent tasks")
