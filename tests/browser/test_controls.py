"""Tests the buttons and the message form."""

from playwright.sync_api import expect

from host import create_task_chain


def test_retry_button_resolves_problem(page, host):
    host.launch_run(create_task_chain(2))
    page.goto(host.get_login_url())
    turn = host.start_turn()
    host.call_tool(turn, "task_fail", reason="the disk is full")
    host.end_turn(turn, "ok")
    needs = page.locator("#needs")
    expect(needs).to_contain_text("the disk is full")
    needs.get_by_role("button", name="Retry").click()
    expect(needs).to_have_count(0)
    assert host.get_summary()["problems"] == []
    assert host.start_turn()["task"]["subject"] == "Step 1"


def test_assign_button_reassigns_task_without_eligible_members(page, host):
    host.launch_run([{"id": "a&b=#c", "subject": "No eligible member", "eligible_member_ids": []}])
    page.goto(host.get_login_url())
    page.locator("#needs").get_by_role("link", name="a&b=#c").click()
    page.locator("#panel").get_by_role("button", name="Assign to ada").click()
    expect(page.locator("#needs")).to_have_count(0)
    assert host.start_turn()["task"]["id"] == "a&b=#c"


def test_resume_button_raises_reached_limit(page, host):
    host.launch_run(create_task_chain(2), max_tokens=10)
    host.end_turn(host.start_turn(), usage={"input_tokens": 50})
    # Limits are checked when a turn is about to start.
    assert host.start_turn(wait="50ms") is None
    page.goto(host.get_login_url())
    page.get_by_role("button", name="Raise the limit and resume").click()
    expect(page.locator("#status")).to_have_text("working")
    expect(page.locator("#tokens")).to_contain_text("50% of 100")


def test_interrupt_pause_resume_and_send_controls(page, host):
    host.launch_run(create_task_chain(1))
    host.start_turn()
    page.goto(host.get_login_url())
    page.get_by_role("button", name="Interrupt").click()
    expect(page.locator("#events")).to_contain_text("interrupted")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#status")).to_have_text("paused")
    page.locator("#top").get_by_role("button", name="Resume").click()
    expect(page.locator("#status")).to_have_text("working")

    message_box = page.get_by_label("Message", exact=True)
    page.get_by_label("To", exact=True).select_option("bob")
    message_box.fill("Run the tests.")
    message_box.press("Control+Enter")
    expect(message_box).to_have_value("")
    assert [mail["text"] for mail in host.start_turn("bob")["mail"]] == ["Run the tests."]


def test_rejected_message_shows_error_and_keeps_input(page, host, expected_errors):
    expected_errors.append("status of 400")
    host.launch_run(create_task_chain(1))
    page.goto(host.get_login_url())
    message_box, text = page.get_by_label("Message", exact=True), "long " * 14_000
    message_box.fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("alert")).to_contain_text("limit")
    expect(message_box).to_have_value(text)


def test_message_retried_after_lost_response_is_delivered_once(page, host, expected_errors):
    expected_errors.append("ERR_FAILED")
    host.launch_run(create_task_chain(1))
    page.goto(host.get_login_url())
    page.route("**/message_send", lambda route: (route.fetch(), route.abort()), times=1)
    message_box = page.get_by_label("Message", exact=True)
    message_box.fill("Once.")
    message_box.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("no response")
    message_box.press("Control+Enter")
    expect(message_box).to_have_value("")
    assert host.get_summary()["members"][0]["unread_mail"] == 1
