"""Tests the page's content at the latest log entry and at earlier ones."""

import re

import pytest
from playwright.sync_api import expect

from host import create_task_chain


def locate_node(page, name):
    return page.locator("#graph").get_by_role("link", name=name)


def test_page_follows_run_and_slider_shows_earlier_state(page, host):
    host.launch_run(create_task_chain(2), max_tokens=1000)
    page.goto(host.get_login_url())
    expect(locate_node(page, "t1, ready")).to_be_visible()

    first_turn = host.start_turn()
    expect(locate_node(page, "t1, running")).to_be_visible()
    running_seq = host.get_summary()["seq"]
    host.end_turn(
        first_turn, output="the first result", usage={"input_tokens": 200, "output_tokens": 50}
    )
    expect(page.locator("#tokens")).to_contain_text("25% of 1,000")
    host.end_turn(host.start_turn("bob"))
    expect(page.locator("#status")).to_have_text("done")
    locate_node(page, "t1, completed").click()
    expect(page.locator("#panel")).to_contain_text("the first result")

    page.get_by_role("slider").fill(str(running_seq))
    expect(locate_node(page, "t1, running")).to_be_visible()
    expect(locate_node(page, "t2, blocked")).to_be_visible()
    expect(page.locator("#panel")).not_to_contain_text("the first result")
    expect(page.locator("#tokens")).to_contain_text("0% of 1,000")
    expect(page.locator("#timeline a")).to_have_count(1)
    expect(page.get_by_role("button", name="Pause")).to_be_disabled()

    page.get_by_role("slider").press("Home")
    expect(page.locator("#graph")).to_contain_text("No tasks yet")
    page.get_by_role("link", name="Go live").click()
    expect(locate_node(page, "t2, completed")).to_be_visible()


def test_slider_seeks_across_checkpoints_match_replay(page, host):
    host.launch_run(create_task_chain(150))
    for _ in range(150):
        host.end_turn(host.start_turn())
    page.goto(host.get_login_url())
    for seq in (290, 40, 260, 256, 255, 270, 3):
        counts = host.send_request(f"/v1/runs/docs/replay?at={seq}")["counts"]
        page.get_by_role("slider").fill(str(seq))
        expect(page.locator("#position")).to_contain_text(f"log entry {seq} of")
        expect(page.locator("#progress b")).to_have_text(str(counts["completed"]))


def test_task_phase_is_waiting_while_run_is_paused(page, host):
    host.launch_run(create_task_chain(2))
    page.goto(host.get_login_url())
    expect(locate_node(page, "t1, ready")).to_be_visible()
    host.send_request("/v1/runs/docs/pause", {})
    expect(locate_node(page, "t1, waiting")).to_be_visible()
    expect(locate_node(page, "t2, blocked")).to_be_visible()


def test_time_figure_excludes_pauses(page, host):
    host.launch_run(create_task_chain(1))
    host.send_request("/v1/runs/docs/pause", {})
    paused_seq = host.get_summary()["seq"]
    page.goto(host.get_login_url())
    expect(page.locator("#position")).to_contain_text(f"log entry {paused_seq} of")
    time_at_pause = page.locator("#time b").inner_text()

    host.send_request("/v1/runs/docs/tools/task_create", {"subject": "Created during the pause"})
    expect(page.locator("#tasks")).to_contain_text("Created during the pause")
    expect(page.locator("#time b")).to_have_text(time_at_pause)


def test_turn_panel_shows_input_and_calls_at_selected_log_entry(page, host):
    host.launch_run(create_task_chain(1))
    turn = host.start_turn()
    seq_before_call = host.get_summary()["seq"]
    page.goto(host.get_login_url())
    page.locator("#lane-ada a rect").click()
    panel = page.locator("#panel")
    expect(panel.locator("pre").last).to_have_text(turn["prompt"])
    host.call_tool(turn, "task_note", text="half way")
    host.end_turn(turn, "rate_limited", retry_after="1h")
    expect(panel).to_contain_text("half way")
    expect(page.locator("#lane-ada .rate-limit")).to_be_attached()

    page.get_by_role("slider").fill(str(seq_before_call))
    expect(panel.locator("header")).to_contain_text("running")
    expect(panel).not_to_contain_text("half way")


def test_update_preserves_focus_scroll_panel_and_input(page, host):
    host.launch_run(create_task_chain(20))
    page.goto(host.get_login_url())
    locate_node(page, "t2, blocked").click()
    expect(page.locator("#why")).to_contain_text("waits for t1")
    page.get_by_label("To", exact=True).select_option("bob")
    message_box = page.get_by_label("Message", exact=True)
    message_box.focus()
    page.keyboard.type("unsent draft")
    page.locator(".component").evaluate("graph => graph.scrollTo(900, 0)")
    initial_bounds = message_box.bounding_box()

    # A problem inserts a section above all other sections.
    host.send_request("/v1/runs/docs/tools/task_create", {"subject": "No eligible member"})
    host.end_turn(host.start_turn())
    expect(page.locator("#why")).to_contain_text("is ready")
    assert message_box.bounding_box() == pytest.approx(initial_bounds, abs=1)
    expect(message_box).to_be_focused()
    expect(message_box).to_have_value("unsent draft")
    expect(page.get_by_label("To", exact=True)).to_have_value("bob")
    expect(page.locator(".component")).to_have_js_property("scrollLeft", 900)


def test_large_run_shows_subgraph_and_supports_keyboard_search(page, host):
    host.launch_run(create_task_chain(2000))
    page.goto(host.get_login_url())
    expect(page.locator("#graph header")).to_contain_text("of 2,000 tasks")
    assert page.locator(".node").count() <= 36

    page.keyboard.press("/")
    page.keyboard.type("step 1777")
    expect(page.locator("#tasks tbody tr")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#panel")).to_be_focused()
    expect(locate_node(page, "t1777, blocked")).to_be_attached()
    page.keyboard.press("Escape")
    expect(page.locator("#panel")).to_have_count(0)
    expect(page.locator("#tasks tbody a")).to_be_focused()


def test_run_list_links_to_runs_and_reused_name_shows_new_run(page, host):
    host.launch_run(create_task_chain(1))
    host.launch_run(create_task_chain(2), name="other")
    page.goto(host.get_login_url())
    page.get_by_role("link", name="other").click()
    expect(page).to_have_title(re.compile("^other"))
    expect(page.locator(".node")).to_have_count(2)

    host.run_command("archive", "other")
    host.run_command("delete", "other")
    host.launch_run(create_task_chain(3), name="other")
    expect(page.locator(".node")).to_have_count(3)


def test_narrow_viewport_has_no_horizontal_overflow(page, host):
    host.launch_run(
        [{"id": "x" * 128, "subject": "y" * 500, "eligible_member_ids": []}, *create_task_chain(9)]
    )
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(host.get_login_url())
    expect(page.locator("#needs")).to_be_visible()
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)
