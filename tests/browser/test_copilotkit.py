"""The stock CopilotKit app against the stock server and its demo agent."""

import re
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.processes import free_port, hypercorn

from .pages import PHONE, PIXEL, Chat, example_server, expect_failed_requests, thread_of


class Backend(ExitStack):
    """The stock server, which can be killed and started again on the same port and database."""

    def __init__(self, folder):
        super().__init__()
        settings = {"AGUI_API_KEYS": "me:demo", "AGUI_AGENT": "tests.browser.agents:agent"}
        settings["AGUI_LIMITS__LEASE_SECONDS"] = "3"
        self._start = partial(hypercorn, cwd=folder, port=free_port(), **settings)
        self.server = self.enter_context(self._start())

    @contextmanager
    def killed(self):
        self.check_log()
        self.close()
        try:
            yield
        finally:
            self.server = self.enter_context(self._start())

    def check_log(self):
        assert self.server.log.count("Traceback") == self.server.log.count("RuntimeError: a secret")


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    with Backend(tmp_path_factory.mktemp("server")) as backend:
        yield backend
        backend.check_log()


@pytest.fixture(scope="module")
def site(built_example, backend):
    with example_server(built_example, backend.server.url) as example:
        yield example.url


@pytest.fixture
def chat(page, site):
    return Chat(page, site)


def stored_messages(chat):
    site = chat.page.url.partition("?")[0]
    return httpx.get(f"{site}api/threads/{thread_of(chat.page)}/messages").json()["messages"]


def statuses(chat):
    return chat.page.locator(".call summary span")


def alert(chat):
    return chat.page.get_by_role("alert")


def box(chat):
    return chat.page.get_by_test_id("copilot-chat-textarea")


def type_and_send(chat, text):
    """Without waiting for the reply before it."""
    box(chat).fill(text)
    box(chat).press("Enter")


def add_todo(chat, text):
    chat.page.get_by_label("New to-do").fill(text)
    chat.page.keyboard.press("Enter")


def wait_until_saved(chat):
    expect(chat.page.locator("aside")).to_have_attribute("aria-busy", "false")


def second_tab(chat):
    page = chat.page.context.new_page()
    page.goto(chat.page.url)
    return page


def run_out_of_patience(chat):
    expect(chat.page.get_by_role("status").filter(has_text="not answering")).to_be_visible()
    chat.page.clock.set_system_time(time.time() + 600)
    expect(alert(chat)).to_contain_text("The server did not come back")


def expect_logged(console, *causes):
    """CopilotKit logs each failure that it reports."""
    expect_failed_requests(console)
    console[:] = [line for line in console if not any(cause in line for cause in causes)]


def test_a_reply_grows_as_it_streams_and_stop_keeps_what_was_said(chat):
    chat.send("story")
    expect(chat.replies).to_contain_text("Once upon")
    expect(chat.replies).to_contain_text("lighthouse keeper wrote everything down")
    expect(chat.replies).not_to_contain_text("The end.")

    chat.page.get_by_test_id("copilot-send-button").click()
    chat.ask("weather in Porto", "sunny in Porto")
    expect(chat.replies.first).to_contain_text("lighthouse keeper")
    expect(chat.replies.first).not_to_contain_text("The end.")
    expect(chat.messages).to_contain_text("This reply was cut short.")


def test_a_reload_in_mid_run_rejoins_it_with_no_gap_or_repeat(chat, tmp_path):
    chat.send(f"pause {tmp_path / 'cue'}")
    expect(chat.replies).to_have_text("Before.")
    chat.page.reload()
    expect(chat.replies).to_have_text("Before.")
    (tmp_path / "cue").touch()
    expect(chat.replies).to_have_text("Before. After.")
    expect(chat.prompts).to_have_count(1)


def test_a_frontend_tool_changes_the_page_and_the_agent_hears_back(chat):
    chat.ask("color teal", "The page answered: The accent color is now teal.")
    assert chat.accent_color() == "rgb(0, 128, 128)"


def test_a_person_confirms_then_declines_after_a_reload(chat):
    chat.send("confirm")
    chat.button("Yes").click()
    chat.wait_for("You answered: Yes")

    chat.send("confirm")
    expect(chat.button("No")).to_be_visible()
    chat.page.reload()
    chat.button("No").click()
    chat.wait_for("You answered: No")


def test_an_approval_survives_a_reload_and_a_declined_call_does_not_run(chat, console):
    chat.send("refund")
    expect(chat.button("Approve")).to_be_visible()
    chat.page.reload()
    expect(statuses(chat)).to_have_text(["Waiting for you"])
    chat.button("Approve").click()
    chat.wait_for("Refunded $25")

    chat.send("refund")
    chat.button("Decline").click()
    chat.wait_for("declined this call")

    chat.send("ask")
    chat.page.get_by_label("Answer").evaluate("input => input.removeAttribute('max')")
    chat.page.get_by_label("Answer").fill("11")
    chat.button("Answer").click()
    expect(chat.page.get_by_role("alert")).to_contain_text("maximum of 10")
    expect(chat.page.get_by_label("Answer")).to_have_value("11")
    console[:] = [error for error in console if "maximum of 10" not in error]
    chat.page.get_by_label("Answer").fill("7")
    chat.button("Answer").click()
    chat.wait_for("You picked 7.")
    expect(alert(chat)).to_have_count(0)
    expect(statuses(chat)).to_have_text(["Done", "Declined", "Done"])
    chat.page.reload()
    expect(statuses(chat)).to_have_text(["Done", "Declined", "Done"])
    assert [m["content"][:10] for m in stored_messages(chat) if m["role"] == "tool"] == [
        "Refunded $",
        "Error: The",
        "You picked",
    ]


def test_a_double_click_answers_one_of_two_approvals(chat):
    chat.send("twice")
    chat.button("Approve").first.dblclick()
    expect(chat.button("Approve").first).to_be_disabled()
    chat.button("Decline").last.click()
    expect(statuses(chat)).to_have_text(["Done", "Declined"])


def test_a_todo_is_stored_at_once_even_during_a_reply(chat, console, tmp_path):
    todos = chat.page.locator("aside li")
    add_todo(chat, "first of all")
    wait_until_saved(chat)
    expect_failed_requests(console)  # there was no list to add to
    chat.page.reload()
    expect(todos).to_have_text(["first of all"])

    chat.ask("todo buy milk", "Added")
    chat.send(f"pause {tmp_path / 'cue'}")
    expect(chat.replies.last).to_have_text("Before.")
    chat.page.get_by_label("buy milk").click()
    add_todo(chat, "walk the dog")
    wait_until_saved(chat)
    (tmp_path / "cue").touch()
    chat.wait_for("After.")
    expect(todos).to_have_text(["first of all", "buy milk", "walk the dog"])

    chat.page.get_by_label("walk the dog").click()
    chat.button("New thread").click()
    expect(todos).to_have_count(0)
    chat.page.go_back()
    expect(todos.locator(":checked + span")).to_have_text(["buy milk", "walk the dog"])
    chat.ask("state", '"buy milk", "done": true}')
    expect(todos).to_have_count(3)


def test_the_agent_suggests_what_to_ask_next_and_leaves_no_thread_behind(chat):
    chat.ask("think", "42")
    chat.suggestions.get_by_text("weather in Lisbon", exact=True).click()
    chat.wait_for("sunny in Lisbon")
    expect(chat.threads.first).to_contain_text("think")


def test_an_attached_image_reaches_the_agent_and_survives_a_reload(chat):
    image = {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL}
    chat.page.locator("input[type=file]").set_input_files(image)
    expect(chat.page.get_by_test_id("copilot-attachment-queue").locator("img")).to_be_visible()
    chat.ask("What is this?", f"image/png, {len(PIXEL)} bytes")
    chat.page.reload()
    expect(chat.prompts.locator("img")).to_have_js_property("naturalWidth", 1)


def test_threads_are_renamed_reopened_and_deleted(chat):
    chat.ask("weather in Oslo", "sunny in Oslo")
    chat.send("refund")
    expect(chat.button("Approve")).to_be_visible()
    chat.page.once("dialog", lambda dialog: dialog.accept("<b>Trip</b>"))
    with chat.page.expect_response(lambda response: response.request.method == "PATCH"):
        chat.threads.filter(has_text="weather in Oslo").get_by_label("Rename").click()
    chat.button("New thread").click()
    expect(chat.button("Approve")).to_have_count(0)

    chat.page.reload()
    chat.button("<b>Trip</b>").click()
    expect(chat.button("Approve")).to_be_visible()
    address = chat.page.url
    chat.page.once("dialog", lambda dialog: dialog.accept())
    chat.threads.filter(has_text="Trip").get_by_label("Delete").click()
    chat.page.wait_for_url(lambda url: url != address)

    chat = Chat(chat.page, address)
    expect(chat.replies).to_have_count(0)
    expect(chat.button("<b>Trip</b>")).to_have_count(0)


def test_a_surface_is_drawn_clicked_and_there_after_a_reload(chat):
    chat.ask("hotels", "Pick one")
    chat.button("Book").nth(1).click()
    chat.wait_for("You chose The Old Mill.")

    chat.page.reload()
    chat.wait_for("You chose The Old Mill.")
    expect(chat.prompts).to_have_count(1)
    chat.button("Book").nth(2).click()
    chat.wait_for("You chose Hotel Aurora.")


def test_an_invalid_surface_is_retried_in_its_place(chat, tmp_path):
    chat.send(f"retry {tmp_path / 'cue'}")
    expect(chat.messages).to_contain_text("Retrying generation… (2/3 attempts)")
    expect(chat.button("Book")).to_have_count(0)
    (tmp_path / "cue").touch()
    expect(chat.button("Book")).to_have_count(3)
    expect(chat.messages).not_to_contain_text("Retrying generation")


def test_reasoning_and_surfaces_keep_their_places_when_a_thread_is_reopened(chat):
    chat.ask("think about order", "42")
    chat.ask("hotels", "Pick one")
    in_order = re.compile("^think about order.*Thought.*is 42.*hotels.*Casa Azul.*Pick one", re.S)
    expect(chat.messages).to_have_text(in_order)

    chat.button("New thread").click()
    expect(chat.page.get_by_text("What shall we try?")).to_be_visible()
    chat.button("think about order").click()
    expect(chat.messages).to_have_text(in_order)
    chat.connect_again()
    chat.ask("weather", "sunny")
    expect(chat.messages).to_have_text(in_order)
    chat.page.get_by_text("Thought for").click()
    expect(
        chat.page.get_by_text("Six sevens: five make 35, and one more makes 42.")
    ).to_be_visible()


def test_a_message_sent_during_a_reply_is_shown_and_outlives_a_reload(chat, tmp_path):
    chat.send(f"pause {tmp_path / 'cue'}")
    expect(chat.replies).to_have_text("Before.")
    for text in ("weather in Kyiv", "weather in Riga"):
        with chat.page.expect_response("**/run"):
            type_and_send(chat, text)
    expect(chat.prompts).to_have_text([re.compile("^pause"), "weather in Kyiv", "weather in Riga"])

    chat.page.reload()
    expect(chat.replies).to_have_text("Before.")
    (tmp_path / "cue").touch()
    chat.wait_for("sunny in Riga")
    expect(chat.messages).to_have_text(re.compile("Before. After.*sunny in Kyiv.*sunny in R", re.S))
    expect(chat.prompts).to_have_count(3)


def test_stop_ends_a_queued_message_too_and_keeps_it(chat, tmp_path):
    chat.send(f"pause {tmp_path / 'cue'}")
    expect(chat.replies).to_have_text("Before.")
    with chat.page.expect_response("**/run"):
        type_and_send(chat, "weather")
    chat.page.get_by_test_id("copilot-send-button").click()
    chat.wait_until_idle()
    expect(chat.messages).to_have_text(re.compile("Before.This reply was cut short.weather$"))


def test_a_message_sent_while_a_question_is_open_is_shown_and_outlives_a_reload(chat):
    chat.send("confirm")
    expect(chat.button("Yes")).to_be_visible()
    chat.send("refund")
    expect(chat.button("Approve")).to_be_visible()
    expect(chat.button("Yes")).to_have_count(0)

    chat.send("weather in Graz")
    expect(chat.prompts).to_have_text(["confirm", "refund", "weather in Graz"])
    chat.page.reload()
    expect(chat.prompts).to_have_text(["confirm", "refund", "weather in Graz"])
    chat.button("Approve").click()
    chat.wait_for("sunny in Graz")
    expect(statuses(chat)).to_have_text(["Done", "Done"])


def test_a_frontend_tool_that_is_called_after_a_reload_runs(chat, tmp_path):
    chat.send(f"paint {tmp_path / 'cue'}")
    expect(chat.replies).to_have_text("Before.")
    chat.page.reload()
    expect(chat.replies).to_have_text("Before.")
    (tmp_path / "cue").touch()
    chat.wait_for("Heard: The accent color is now teal.")
    assert chat.accent_color() == "rgb(0, 128, 128)"


def test_an_approval_that_cannot_be_sent_fails_and_can_be_given_later(chat, backend, console):
    chat.ask("todo outlive the server", "Added")
    chat.send("refund")
    expect(chat.button("Approve")).to_be_enabled()
    todo = chat.page.get_by_label("outlive the server", exact=True)
    with backend.killed():
        chat.button("Approve").click()
        run_out_of_patience(chat)
        expect(chat.button("Approve")).to_be_enabled()
        expect(statuses(chat)).to_have_text(["Done", "Waiting for you"])

        todo.click()
        expect(alert(chat)).to_contain_text("The to-do was not saved. The server did not answer.")
        expect(todo).not_to_be_checked()

        opened_meanwhile = second_tab(chat)
        expect(opened_meanwhile.get_by_role("alert")).to_contain_text("Could not connect")

    opened_meanwhile.get_by_role("button", name="Reload").click()
    expect(opened_meanwhile.get_by_role("button", name="Decline")).to_be_enabled()
    chat.button("Approve").click()
    chat.wait_for("Refunded $25")
    expect(alert(chat)).to_have_count(0)

    opened_meanwhile.get_by_role("button", name="Decline").click()
    expect(opened_meanwhile.locator(".call summary span")).to_have_text(["Done", "Done"])
    expect(opened_meanwhile.get_by_role("alert")).to_contain_text("answer")
    expect_logged(console, "did not come back", "502", "answer")


def test_a_page_whose_server_stays_dead_says_so_and_keeps_the_next_message(
    chat, backend, console, tmp_path
):
    chat.send(f"pause {tmp_path / 'cue'}")
    expect(chat.replies).to_have_text("Before.")
    while len(stored_messages(chat)) < 2:
        time.sleep(0.05)
    with backend.killed():
        run_out_of_patience(chat)
        chat.send("weather in Cork")
        chat.button("Stop trying").click()
        expect(box(chat)).to_have_value("weather in Cork")
        expect(chat.prompts).to_have_count(1)

    box(chat).press("Enter")
    chat.wait_for("sunny in Cork")
    expect(chat.messages).to_have_text(re.compile("Before.This reply was cut short.weather"))
    expect(chat.prompts).to_have_count(2)
    expect_logged(console, "did not come back", "502")


def test_a_failure_is_shown_until_the_next_attempt(chat, console):
    chat.send("crash")
    expect(alert(chat)).to_be_visible()
    expect(chat.messages).to_contain_text("This reply was cut short.")
    chat.ask("weather", "sunny")
    expect(alert(chat)).to_have_count(0)

    rename = chat.threads.first.get_by_label("Rename")
    chat.page.once("dialog", lambda dialog: dialog.accept("long " * 1000))
    rename.click()
    expect(alert(chat)).to_contain_text(re.compile("The thread was not renamed. .*characters"))
    expect(chat.page.locator("nav")).not_to_contain_text("AGUI_API_KEYS")
    chat.page.once("dialog", lambda dialog: dialog.accept("Short"))
    rename.click()
    expect(chat.threads.first).to_contain_text("Short")
    expect(alert(chat)).to_have_count(0)
    expect_logged(console, "agent_run_error_event")


def test_a_thread_deleted_in_one_tab_does_not_come_back_from_another(chat, console):
    chat.ask("todo keep a secret", "Added")
    other = second_tab(chat)
    other.once("dialog", lambda dialog: dialog.accept())
    other.locator("nav li").filter(has_text="keep a secret").get_by_label("Delete").click()
    other.wait_for_url(lambda url: url != chat.page.url)

    chat.send("weather in Nice")
    expect(alert(chat)).to_contain_text("The thread was deleted.")
    expect(chat.page.get_by_text("keep a secret")).to_have_count(0)
    expect(box(chat)).to_have_value("weather in Nice")
    assert stored_messages(chat) == []

    chat.ask("state", "{}")
    assert len(stored_messages(chat)) == 2
    expect_logged(console, "The thread was deleted.")


def test_back_and_forward_move_between_threads(chat):
    chat.ask("weather in Lyon", "sunny in Lyon")
    chat.button("New thread").click()
    expect(chat.page.get_by_text("What shall we try?")).to_be_visible()
    chat.ask("weather in Faro", "sunny in Faro")
    chat.page.go_back()
    expect(chat.prompts).to_have_text(["weather in Lyon"])
    chat.page.go_forward()
    expect(chat.prompts).to_have_text(["weather in Faro"])


def test_only_the_conversation_scrolls_and_a_phone_has_drawers(chat):
    overflow = """() => {
        const { scrollWidth, scrollHeight } = document.documentElement;
        return [scrollWidth - innerWidth, scrollHeight - innerHeight];
    }"""
    for number in range(1, 4):
        chat.send("busywork")
        expect(statuses(chat)).to_have_text(["Failed"] * 12 * number)
    chat.wait_for("The disk is full.")
    assert chat.page.evaluate(overflow) == [0, 0]

    chat.page.set_viewport_size(PHONE)
    expect(chat.threads.first).to_be_hidden()
    expect(box(chat)).to_be_in_viewport(ratio=1)
    assert chat.page.evaluate(overflow) == [0, 0]
    chat.button("To-dos").click()
    expect(chat.page.get_by_label("New to-do")).to_be_in_viewport(ratio=1)
    chat.page.keyboard.press("Escape")
    chat.button("Threads").click()
    chat.button("New thread").click()
    expect(chat.threads.first).to_be_hidden()
    expect(chat.suggestions.last).to_be_in_viewport(ratio=1)
