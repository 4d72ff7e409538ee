"""The playground, in a browser."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
import trio
from playwright.sync_api import expect

from tests.support.official import official_client
from tests.support.processes import hypercorn

from .agents import MARKUP
from .pages import PHONE, PIXEL, Playground, expect_failed_requests, thread_of


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with hypercorn(cwd=folder, AGUI_AGENT="tests.browser.agents:several") as server:
        yield server.url


@pytest.fixture
def playground(page, url):
    return Playground(page, url)


def results(url, page):
    messages = httpx.get(f"{url}/threads/{thread_of(page)}/messages").json()["messages"]
    return [message["content"] for message in messages if message["role"] == "tool"]


def test_a_run_has_a_timeline_and_a_failed_tool_shows_its_result(playground, page):
    playground.ask("delegate", "Heard")
    expect(page.locator(".run > button")).to_contain_text(re.compile("finished.*1,230 in, 54 out"))
    rows = page.locator(".timeline li")
    expect(rows).to_have_count(5)
    expect(rows.first).to_have_text(re.compile(r"^large1,200 in, 50 out · \d+ ms"))
    expect(rows.filter(has_text="researcher › small")).to_have_text(
        re.compile(r"30 in, 4 out · (\d{3} ms|[\d.]+ s)")
    )
    expect(rows.filter(has_text="broken")).to_contain_text("failed")

    failed = page.locator(".call", has_text="broken")
    expect(failed.locator(".heading")).to_contain_text("Failed")
    expect(failed.get_by_text("The disk is full.")).to_be_in_viewport(ratio=1)
    expect(page.locator(".call .heading", has_text="researcher")).to_contain_text("Done")


def test_the_events_after_a_reload_are_those_that_were_sent(playground, page):
    playground.ask("todo buy milk", "Added")
    playground.ask("shuffle", "Shuffled.")
    rows = page.locator("#events summary")
    expect(rows.last).to_have_text("RUN_FINISHED")
    expect(page.get_by_text("STATE_DELTA")).to_have_count(3)
    assert playground.state == {"a/b": [0, 9]}
    seen_live = rows.all_text_contents()
    page.reload()
    expect(rows).to_have_text(seen_live)

    page.get_by_role("button", name="Run 1").click()
    page.get_by_text("TOOL_CALL_START").click()
    expect(page.locator("details[open]")).to_contain_text('"toolCallName": "add_todo"')


def test_the_panes_follow_through_a_change_of_state_but_not_while_one_is_read(playground, page):
    page.set_viewport_size({"width": 1280, "height": 520})
    playground.ask("busywork", "Heard")
    playground.ask("todo " + "many words " * 30, "Added")
    expect(page.locator("#events-title")).to_have_text("Events of run 2")
    expect(page.get_by_text("RUN_FINISHED")).to_be_in_viewport()
    expect(playground.replies.last).to_be_in_viewport()

    playground.send("story")
    expect(playground.replies.last).to_contain_text("Once")
    page.get_by_role("region", name="Conversation").press("Home")
    expect(playground.prompts.first).to_be_in_viewport()
    playground.button("Stop").click()
    expect(page.locator("#ending")).to_have_text("The run was stopped.")
    expect(playground.prompts.first).to_be_in_viewport()


def test_markdown_is_drawn_without_remote_images_or_scripts(playground, page):
    playground.send("markdown")
    expect(page.get_by_role("heading", name="Sums")).to_be_visible()
    expect(playground.replies.locator("pre")).to_have_text("x**2 + y**2")
    expect(page.get_by_role("cell")).to_have_text(["Tea", "3"])
    expect(playground.replies.get_by_role("link")).to_have_text(["Docs", "pixel"])
    expect(playground.replies.locator("img")).to_have_count(0)


def test_markup_from_the_user_and_the_agent_stays_text(playground, page):
    playground.send(f"markup {MARKUP}")
    for _ in ("live", "replayed"):
        expect(page.locator("#interrupts p")).to_have_text(MARKUP)
        expect(playground.prompts).to_contain_text(MARKUP)
        expect(page.locator("#messages .reasoning")).to_have_text(MARKUP)
        expect(playground.replies.locator("p")).to_contain_text('<img src=x onerror="document')
        assert playground.state == {MARKUP: MARKUP}
        assert page.locator("main, nav, #state, #events").locator("img, script, i").count() == 0
        page.reload()


def test_stopped_and_failed_answers_say_so_after_a_reload(playground, page, tmp_path):
    playground.send(f"pause {tmp_path / 'never'}")
    expect(playground.replies).to_have_text("Before.")
    expect(playground.status).to_have_text("The agent is working…")
    playground.box.fill("a draft")
    playground.button("Stop").click()
    expect(page.locator("#ending")).to_have_text("The run was stopped.")
    page.mouse.down(click_count=2)  # the rest of a slow double click
    page.mouse.up(click_count=2)
    expect(playground.box).to_have_value("a draft")

    playground.box.clear()
    playground.send("crash")
    for _ in ("live", "reloaded"):
        expect(playground.replies).to_have_text([re.compile("This was cut short")] * 2)
        expect(page.locator("#ending")).to_contain_text("The run failed")
        expect(playground.prompts).to_have_count(2)
        assert "a secret" not in page.content()
        page.reload()


def test_an_open_tab_sees_joins_and_stops_the_runs_of_another(playground, page, url, tmp_path):
    expect(playground.box).to_be_visible()
    other = Playground(page.context.new_page(), page.url)
    expect(other.box).to_be_visible()
    playground.send(f"pause {tmp_path / 'cue'}")
    expect(other.replies).to_have_text("Before.")
    page.reload()
    other.send(f"pause {tmp_path / 'never'}")
    expect(other.page.locator("#queued")).to_contain_text("Queued")
    (tmp_path / "cue").touch()
    for tab in (playground, other):
        expect(tab.replies).to_have_text(["Before. After.", "Before."])
    expect(other.page.locator("#queued")).to_be_empty()
    playground.button("Stop").click()
    expect(other.page.locator("#ending")).to_have_text("The run was stopped.")

    httpx.delete(f"{url}/threads/{thread_of(page)}")
    expect(playground.problem).to_have_text("The thread was deleted.")
    expect(playground.replies).to_have_count(0)


def test_a_double_click_approves_one_call_and_an_outage_keeps_the_buttons(
    playground, page, url, console
):
    playground.send("twice")
    cards = page.locator("#interrupts form")
    expect(cards).to_have_count(2)
    page.reload()
    expect(cards).to_contain_text(['"order": "A-1"', '"order": "B-2"'])
    playground.button("Approve").first.dblclick()
    expect(playground.button("Approve").last).to_be_enabled()

    page.route("**/run", lambda route: route.abort())
    playground.button("Decline").last.click()
    expect(playground.problem).to_have_text("The server cannot be reached.")
    assert results(url, page) == []
    page.unroute("**/run")
    playground.button("Approve").first.click()
    playground.button("Decline").last.click()
    expect(page.locator(".heading span")).to_have_text(["Done", "Declined"])
    expect(playground.problem).to_be_hidden()
    expect_failed_requests(console)


def test_a_question_is_a_form_that_keeps_its_input_and_gives_the_reason(playground, page, url):
    playground.send("book")
    page.get_by_label("dinner").check()
    page.get_by_label("wine").check()
    page.get_by_label("Guests").press_sequentially("five")
    playground.button("Answer").click()
    expect(page.locator("#interrupts input:invalid")).to_have_count(1)
    page.get_by_label("Guests").fill("5")
    playground.button("Answer").click()
    expect(page.get_by_role("alert")).to_contain_text("tables are for an even number")
    expect(page.get_by_label("Guests")).to_have_value("5")
    page.get_by_label("Guests").fill("6")
    page.keyboard.press("Enter")
    playground.wait_for("Heard")
    booked = {"meal": "dinner", "guests": 6, "extras": ["wine"]}
    assert json.loads(results(url, page)[0]).items() >= booked.items()


def test_threads_are_listed_and_an_edit_makes_a_branch_to_switch_from(playground, page):
    playground.ask("weather in Oslo", "sunny in Oslo")
    playground.button("Edit").click()
    playground.box.fill("weather in Rome")
    playground.box.press("Enter")
    playground.wait_for("sunny in Rome")
    expect(playground.prompts).to_have_text(["weather in Rome"])
    playground.button("Run again").click()
    expect(page.locator("#branch option")).to_have_count(3)
    playground.wait_for("sunny in Rome")

    playground.button("New thread").click()
    expect(page.get_by_text("Send a message to start")).to_be_visible()
    page.get_by_role("link", name="weather in Oslo").click()
    page.get_by_label("Branch").select_option(label="Branch 1")
    expect(playground.prompts).to_have_text(["weather in Oslo"])
    expect(page.locator("#events-title")).to_have_text("Events of run 1")


def test_small_and_large_images_are_sent_and_shown_on_a_phone(playground, page):
    page.set_viewport_size(PHONE)
    sizes = {"small.png": PIXEL, "large.png": PIXEL + bytes(100_000)}
    expect(playground.box).to_be_visible()
    page.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in sizes.items()]
    )
    expect(playground.button("Remove large.png")).to_be_visible()
    playground.ask("What are these?", f"{len(PIXEL) + 100_000:,} bytes")
    for name in sizes:
        expect(page.get_by_alt_text(name)).to_have_js_property("naturalWidth", 1)
    expect(playground.button("Send")).to_be_in_viewport(ratio=1)
    playground.button("Runs").click()
    expect(page.get_by_role("button", name="Run 1")).to_be_in_viewport(ratio=1)


def test_a_chat_and_an_approval_need_only_the_keyboard_and_follow_dark_mode(playground, page):
    expect(playground.box).to_be_focused()
    page.keyboard.type("refund\n")
    expect(playground.button("Approve")).to_be_visible()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    expect(playground.button("Approve")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".heading span")).to_have_text("Done")
    expect(playground.box).to_be_focused()

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 24, 29)")


def test_a_slow_server_shows_as_waiting_and_a_refusal_keeps_the_draft(page, url, console):
    def next_held():
        while not held:
            page.wait_for_timeout(20)
        return held.pop()

    held = []
    page.route(re.compile("/connect|/run$"), lambda route: held.append(route))
    playground = Playground(page, url)
    expect(playground.status).to_have_text("Connecting…")
    next_held().continue_()
    expect(playground.status).to_be_empty()

    playground.send("weather")
    expect(playground.status).to_have_text("Sending…")
    expect(playground.button("Send")).to_be_disabled()
    next_held().fulfill(status=429, json={"message": "Too many runs."})
    expect(playground.problem).to_have_text("Too many runs.")
    expect(playground.box).to_have_value("weather")

    page.unroute_all()
    playground.box.press("Enter")
    playground.wait_for("sunny")
    expect(playground.problem).to_be_hidden()
    expect_failed_requests(console)


def test_a_draft_whose_answer_was_lost_is_sent_again_but_runs_once(playground, page, url, console):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/run", lose_the_answer)
    playground.send("shuffle")
    expect(playground.problem).to_have_text("The server cannot be reached.")
    page.unroute_all()
    playground.button("Send").click()
    expect(playground.box).to_have_value("")
    assert len(httpx.get(f"{url}/threads/{thread_of(page)}/runs").json()["runs"]) == 1
    expect_failed_requests(console)


def test_an_unknown_agent_is_named_and_the_demo_offers_what_works_here(page, url):
    playground = Playground(page, f"{url}/#agent=nobody")
    expect(playground.problem).to_contain_text("There is no agent “nobody”")
    expect(playground.box).to_be_hidden()
    page.get_by_label("Agent").select_option("an other")
    expect(page.get_by_text("A scripted demo.")).to_be_visible()
    playground.ask("shuffle", "attached image")
    expect(playground.replies).not_to_contain_text(re.compile("color|confirm|hotels"))


def test_a_long_thread_draws_only_its_end(page, url):
    turns = [
        {"id": f"{role}{n}", "role": role, "content": f"**{role}** {n}"}
        for n in range(1000)
        for role in ("user", "assistant")
    ]
    last = {"id": "last", "role": "user", "content": "shuffle"}
    httpx.post(url, json={"threadId": "long", "runId": "r", "messages": [*turns, last]}, timeout=45)
    playground = Playground(page, f"{url}/#thread=long")
    playground.ask("weather", "sunny")
    expect(playground.replies.last).to_be_in_viewport()
    expect(page.locator("#messages > *")).to_have_count(100)
    playground.button("Earlier messages").click()
    expect(page.locator("#messages > *")).to_have_count(200)


def test_a_hundred_photos_are_all_shown_and_never_uploaded_again(page, url):
    script = """
        const agent = new HttpAgent({ url, threadId: "photos" });
        for (let n = 0; n < 100; n++) {
          const photo = Buffer.concat([Buffer.from(pixel), Buffer.alloc(100_000, n)]);
          const source = { type: "data", mimeType: "image/png", value: photo.toString("base64") };
          agent.addMessage({ id: `photo${n}`, role: "user", content: [{ type: "image", source }] });
        }
        await agent.runAgent();
        agent.addMessage({ id: "text", role: "user", content: "shuffle" });
        const upload = JSON.stringify(agent.messages).length;
        await agent.runAgent();
        return [agent.messages.at(-1).content, upload];
    """
    with ThreadPoolExecutor() as apart:  # from Playwright's asyncio loop
        ask = partial(official_client, script, url=url, pixel=list(PIXEL))
        answer, upload = apart.submit(trio.run, ask).result()
    assert answer == "Shuffled."
    assert upload < 100 * 400  # a link for each

    playground = Playground(page, f"{url}/#thread=photos")
    with page.expect_request("**/run") as sent:
        playground.ask("weather", "sunny")
    assert int(sent.value.header_value("content-length")) < 300
    page.reload()
    playground.button("Earlier messages").click()
    photos = page.locator("#messages img")
    expect(photos).to_have_count(100)
    shown = photos.evaluate_all("""async (photos) => {
        for (const photo of photos) {
          photo.scrollIntoView();
          await photo.decode();
        }
        return photos.filter((photo) => photo.naturalWidth).map((photo) => photo.src);
    }""")
    assert len(set(shown)) == 100


def test_keys_are_checked_and_a_user_leaves_nothing_behind_under_a_prefix(page, console, tmp_path):
    with hypercorn(cwd=tmp_path, AGUI_API_KEYS="ann:one,bob:two", AGUI_PREFIX="/my/api") as server:
        playground = Playground(page, f"{server.url}/my/api")

        def sign_in(key):
            page.get_by_label("API key").fill(key)
            playground.button("Sign in").click()

        for key, reason in (("wrong", "does not know that key"), ("“one”", "character “")):
            sign_in(key)
            expect(playground.problem).to_contain_text(reason)
        sign_in("one")
        playground.ask("weather", "sunny")
        page.reload()
        expect(page.get_by_role("link", name="weather")).to_be_visible()
        playground.button("Sign out").click()
        sign_in("two")
        expect(page.get_by_text("Send a message to start")).to_be_visible()
        assert "weather" not in page.locator("body").inner_text()
        page.close()
    expect_failed_requests(console)
