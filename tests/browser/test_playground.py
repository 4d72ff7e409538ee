"""The playground, in a browser."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.processes import hypercorn

from .agents import MARKUP
from .pages import Playground


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with hypercorn(cwd=folder, AGUI_AGENT="tests.browser.agents:several") as server:
        yield server.url


@pytest.fixture
def playground(page, url):
    return Playground(page, url)


def test_a_tool_call_shows_in_the_chat_the_state_and_the_timeline(playground, page):
    playground.send("todo buy milk")
    playground.wait_for("Added")
    expect(page.locator(".call")).to_contain_text('add_todo{"text":"buy milk"}Added')
    assert playground.state == {"todos": [{"text": "buy milk", "done": False}]}
    page.get_by_text("TOOL_CALL_START").click()
    expect(page.locator("details[open]")).to_contain_text('"toolCallName": "add_todo"')


def test_state_deltas_add_up_to_the_servers_state(playground, page):
    playground.send("shuffle")
    playground.wait_for("Shuffled.")
    expect(page.get_by_text("STATE_DELTA")).to_have_count(2)
    assert playground.state == {"a/b": [0, 9]}


def test_a_reload_rejoins_the_run(playground, page, tmp_path):
    playground.send(f"pause {tmp_path / 'cue'}")
    expect(playground.replies).to_have_text("Before.")
    page.reload()
    expect(playground.replies).to_have_text("Before.")
    (tmp_path / "cue").touch()
    expect(playground.replies).to_have_text("Before. After.")
    expect(page.locator(".user")).to_have_count(1)


def test_stop_ends_the_run_and_frees_the_thread(playground, tmp_path):
    playground.send(f"pause {tmp_path / 'never'}")
    expect(playground.replies).to_have_text("Before.")
    playground.button("Stop").click()
    playground.send("think")
    playground.wait_for("42")
    expect(playground.replies.first).to_have_text("Before.")


def test_approvals_and_questions_are_answered_even_after_a_reload(playground, page):
    playground.send("refund")
    expect(playground.button("Approve")).to_be_visible()
    page.reload()
    playground.button("Approve").click()
    playground.wait_for("Refunded")

    playground.send("refund")
    playground.button("Decline").click()
    playground.wait_for("declined")

    playground.send("ask")
    page.get_by_label("Answer").fill("11")
    playground.button("Answer").click()
    expect(page.get_by_role("alert")).to_contain_text("maximum of 10")
    page.get_by_label("Answer").fill("7")
    playground.button("Answer").click()
    playground.wait_for("You picked 7.")


def test_markup_from_the_user_and_the_agent_stays_text(playground, page):
    playground.send(f"markup {MARKUP}")
    for _ in ("live", "replayed"):
        expect(page.locator("#interrupts p")).to_have_text(MARKUP)
        expect(page.locator(".user")).to_contain_text(MARKUP)
        expect(page.locator("#messages .reasoning")).to_have_text(MARKUP)
        expect(playground.replies).to_have_text(MARKUP.replace("**", ""))
        assert playground.state == {MARKUP: MARKUP}
        assert page.locator("main, aside").locator("img, script, i").count() == 0
        page.reload()


def test_a_failed_run_is_reported_without_its_secrets(playground, page):
    playground.send("crash")
    expect(page.get_by_role("alert")).to_be_visible()
    assert "a secret" not in page.content()


def test_choosing_an_agent_starts_a_thread_with_it(playground, page):
    playground.send("shuffle")
    playground.wait_for("Shuffled.")
    page.get_by_label("Agent").select_option("an other")
    expect(page.get_by_text("A scripted demo.")).to_be_visible()
    playground.send("shuffle")
    playground.wait_for("scripted demo agent")


def test_it_asks_for_a_key_and_works_under_a_prefix(page, console, tmp_path):
    with hypercorn(cwd=tmp_path, AGUI_API_KEYS="me:right", AGUI_PREFIX="/my/api") as server:
        playground = Playground(page, f"{server.url}/my/api")
        for key in ("wrong", "right"):
            expect(page.get_by_role("alert")).to_contain_text("credentials")
            page.get_by_label("API key").fill(key)
            playground.button("Sign in").click()
        playground.send("weather")
        playground.wait_for("sunny")
        page.reload()
        playground.wait_for("sunny")
    console[:] = [error for error in console if "401" not in error]


def test_the_policy_lets_nothing_in_but_the_pages_own_script_and_style(url):
    policy = httpx.get(url).headers["content-security-policy"]
    rules = dict(rule.split(" ", 1) for rule in policy.split("; "))
    assert (rules["default-src"], rules["connect-src"]) == ("'none'", "'self'")
    assert rules["script-src"].startswith("'sha256-")
    assert "unsafe" not in policy
