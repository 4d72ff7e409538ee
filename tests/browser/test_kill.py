"""A page finishes its answer although the server is killed under it."""

from functools import partial
from pathlib import Path

import pytest
import trio
from playwright.sync_api import expect

from agui_trio import Agent
from tests.support.processes import free_port, hypercorn

from .pages import Chat, Playground, example_server, expect_failed_requests


async def pay() -> str:
    with Path("ledger").open("a") as ledger:  # noqa: ASYNC230
        ledger.write("paid\n")
    return "Paid"


async def pay_then_answer(turn):
    if turn.prompt != "Pay":
        await turn.call("copilotkitSuggest", {"suggestions": [{"title": "Pay", "message": "Pay"}]})
    elif turn.history[-1].role == "user":
        await turn.call("pay", {})
    else:
        await turn.say("Before.")
        while not Path("restarted").exists():
            await trio.sleep(0.02)
        await turn.say(" After.")


agent = Agent(pay_then_answer, tools=[pay])


@pytest.fixture
def start_server(tmp_path):
    return partial(
        hypercorn,
        cwd=tmp_path,
        port=free_port(),
        AGUI_AGENT="tests.browser.test_kill:agent",
        AGUI_LIMITS__LEASE_SECONDS="1",
    )


@pytest.fixture
def finishes_across_a_kill(start_server, tmp_path, console):
    def check(server, chat, meanwhile="Before.", afterwards="After."):
        chat.send("Pay")
        expect(chat.replies.last).to_have_text("Before.")
        server.kill()
        expect(chat.page.locator("body")).to_contain_text(meanwhile)
        (tmp_path / "restarted").touch()
        with start_server():
            chat.wait_for("After.")
            expect(chat.replies.filter(has_text="Before.")).to_have_text(["Before. After."])
            expect(chat.page.locator("body")).to_contain_text(afterwards)
            chat.page.close()
        assert (tmp_path / "ledger").read_text() == "paid\n"
        expect_failed_requests(console)

    return check


def test_the_example_app(page, built_example, start_server, finishes_across_a_kill):
    with start_server() as server, example_server(built_example, server.url) as site:
        finishes_across_a_kill(server, Chat(page, site.url))


def test_the_playground(page, start_server, finishes_across_a_kill):
    with start_server() as server:
        finishes_across_a_kill(server, Playground(page, server.url), "Trying again", "2 attempts")
