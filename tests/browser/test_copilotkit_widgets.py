"""The example's MCP App, on the server that the manual's own command starts."""

import os
import re
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.needs import ROOT
from tests.support.processes import Server, free_port

from .pages import Chat, example_server, thread_of


@pytest.fixture(scope="module")
def site(built_example, tmp_path_factory):
    """In a clone whose `.venv` is installed, and is not on the path."""
    clone, port = tmp_path_factory.mktemp("clone"), free_port()
    (clone / ".venv").symlink_to(sys.prefix)
    (clone / "examples").symlink_to(ROOT / "examples")
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/copilotkit.md").read_text(), re.S)[1]
    command = ["sh", "-c", f"{commands.splitlines()[-1]} --port {port}"]
    with (
        Server(command, port, cwd=clone, env={"PATH": os.defpath, "PYTHONPATH": ""}) as server,
        example_server(built_example, server.wait_until_ready().url) as example,
    ):
        yield example.url
        assert "Traceback" not in server.log


@pytest.fixture
def chat(page, site):
    chat = Chat(page, site)
    chat.ask("Split the bill", "Change the number of people")
    return chat


@pytest.fixture
def widget(page):
    return page.frame_locator("[data-testid=mcp-app-iframe]").frame_locator("iframe")


def test_a_widget_is_drawn_calls_back_and_is_there_after_a_reload(chat, widget, site):
    runs = f"{site}/api/threads/{thread_of(chat.page)}/runs"
    expect(widget.locator("output")).to_have_text("€28.00 each")
    widget.get_by_label("More people").click()
    expect(widget.locator("output")).to_have_text("€21.00 each")

    chat.page.reload()
    expect(widget.locator("output")).to_have_text("€28.00 each")
    widget.get_by_label("Fewer people").click()
    expect(widget.locator("output")).to_have_text("€42.00 each")
    assert len(httpx.get(runs).json()["runs"]) == 1

    widget.get_by_text("Tell the agent").click()
    chat.wait_for("Noted: We are 2, and pay €42 each.")
    assert len(httpx.get(runs).json()["runs"]) == 2


def test_a_widget_works_while_a_reply_or_a_question_is_pending(chat, widget):
    chat.send("story")
    expect(chat.replies.last).to_contain_text("Once")
    widget.get_by_label("More people").click()
    expect(widget.locator("output")).to_have_text("€21.00 each")
    expect(chat.replies.last).not_to_contain_text("The end.")
    chat.page.get_by_test_id("copilot-send-button").click()

    chat.send("refund")
    expect(chat.button("Approve")).to_be_enabled()
    chat.page.reload()
    widget.get_by_label("Fewer people").click()
    expect(widget.locator("output")).to_have_text("€42.00 each")
    chat.button("Approve").click()
    chat.wait_for("Refunded $25")
