"""A large attachment is stored once. Clients get a link to it, and models its data."""

import base64
import json
import random

import pytest
from ag_ui.core import DataSource, ImagePart

from agui_trio import Agent, Limits, open_runtime
from agui_trio.server import api_keys
from agui_trio.testing import Call, Scripted
from tests.interaction.page import Page
from tests.support.official import official_client
from tests.support.serving import serving
from tests.support.streams import body, events_of, reduced, user

ANN = {"authorization": "Bearer key"}


def photo(number, kilobytes=100):
    return base64.b64encode(random.Random(number).randbytes(kilobytes * 750)).decode()


def holding(value, media_type="image/png", kind="image"):
    source = {"type": "data", "value": value, "mimeType": media_type}
    return [{"type": "text", "text": "Look"}, {"type": kind, "source": source}]


def media(messages):
    """Each attachment's data or address, or else the notice in its place."""
    parts = [m.content[-1] for m in messages if isinstance(m.content, list)]
    return [part.text if part.type == "text" else part.source.value for part in parts]


class Viewer:
    async def __call__(self, turn):
        self.seen = media(turn.messages)
        await turn.say("Nice.")


@pytest.mark.parametrize("prefix", ["", "/api/chat"])
async def test_a_page_gets_a_link_and_sends_only_that(tmp_path, prefix):
    viewer, options = Viewer(), {"identify": api_keys({"key": "ann"}), "prefix": prefix}
    async with serving(Agent(viewer), store=f"sqlite:{tmp_path}/db", **options) as http:
        http.base_url, http.headers = http.base_url.join(prefix), ANN
        page = Page(http)
        for number in (0, 1, 0):
            await page.say(holding(photo(number)))
        assert len(json.dumps(page.request())) < 3000
        await page.say("And?")
        assert viewer.seen == [photo(0), photo(1), photo(0)]
        assert len((await http.get("/threads/t1/branches")).json()["branches"]) == 1

        links = media((await page.reloaded()).messages)
        assert links == media(page.held.messages) and links[0] == links[2]
        assert "t1" not in links[0].partition("/attachments/")[2].split("/")
        http.headers = {}
        shown = await http.get(links[1])
        assert (shown.content, shown.headers["content-type"]) == (
            base64.b64decode(photo(1)),
            "image/png",
        )
        guessed = links[1][:-32] + "0" * 32  # by someone who has the same file
        assert (await http.get(guessed)).status_code == 404
        await http.delete("/threads/t1", headers=ANN)
        assert (await http.get(links[1])).status_code == 404


async def test_a_client_that_keeps_its_data_or_edits_beside_a_link_changes_no_attachment():
    viewer = Viewer()
    async with serving(Agent(viewer)) as http:
        first = user(holding(photo(0)))
        await http.post("/", json=body(first))
        events = events_of(await http.post("/", json=body(first, "And?")))
        assert len((await http.get("/threads/t1/branches")).json()["branches"]) == 1
        edited = reduced(events).messages[0]
        edited.content[0].text = "Look again"
        await http.post("/", json=body(edited))
        assert len((await http.get("/threads/t1/branches")).json()["branches"]) == 2
    assert viewer.seen == [photo(0)]


@pytest.mark.parametrize(
    "media_type", ["text/html", "image/svg+xml", "image/png\r\nx: y, text/html"]
)
async def test_an_attachment_can_never_run_as_a_page(media_type):
    async with serving(Agent(Viewer())) as http:
        page = Page(http)
        await page.say(holding(photo(0), media_type, "document"))
        headers = (await http.get(*media(page.held.messages))).headers
    assert headers["content-type"] == "application/octet-stream"
    assert (headers["content-disposition"], headers["x-content-type-options"]) == (
        "attachment",
        "nosniff",
    )
    assert "sandbox" in headers["content-security-policy"]


@pytest.mark.parametrize(
    ("options", "headers", "start"),
    [
        (
            {"public_url": "https://shop.example/chat/"},
            {},
            "https://shop.example/chat/attachments/",
        ),
        (
            {},
            {"x-forwarded-proto": "https", "x-forwarded-host": 'a"b', "x-forwarded-prefix": "/p"},
            "https://a%22b/p/attachments/",
        ),
    ],
)
async def test_behind_a_proxy_a_link_has_the_public_address(options, headers, start):
    async with serving(Agent(Viewer()), **options) as http:
        await Page(http).say(holding(photo(0)))
        (message, _) = (await http.get("/threads/t1/messages", headers=headers)).json()["messages"]
    assert message["content"][1]["source"]["value"].startswith(start)


async def test_the_oldest_give_way_for_the_model_and_stay_in_the_thread():
    viewer = Viewer()
    async with open_runtime(Agent(viewer), limits=Limits(attachment_bytes=250_000)) as runtime:
        for number in range(4):
            await (await runtime.start(holding(photo(number)), thread_id="t")).wait()
        assert viewer.seen[2:] == [photo(2), photo(3)]
        assert all("left out" in notice for notice in viewer.seen[:2])
        await (await runtime.start(holding(photo(9, 400)), thread_id="t")).wait()
        assert viewer.seen[-1] == photo(9, 400)
        oldest = media(await runtime.threads().messages("t"))[0]
        assert await runtime.threads().attachment(oldest) == (
            "image/png",
            base64.b64decode(photo(0)),
        )
        assert await runtime.threads("eve").attachment(oldest) is None


async def test_a_tools_image_is_kept_in_the_same_way():
    def screenshot() -> list[ImagePart]:
        return [ImagePart(source=DataSource(value=photo(0), mime_type="image/png"))]

    viewer = Viewer()
    agent = Agent(Scripted(Call("screenshot"), viewer, viewer), tools=[screenshot])
    async with open_runtime(agent) as runtime:
        for prompt in ("Go", "And?"):
            reply = await (await runtime.start(prompt, thread_id="t")).wait()
            assert viewer.seen == [photo(0)]
            assert media(reply.messages) == [photo(0)] * (prompt == "Go")
        assert len(str(await runtime.threads().events("t"))) < 20_000


async def test_a_thread_of_100_photos_takes_a_message_from_the_official_client():
    async with serving(Agent(Viewer()), limits=Limits(body_bytes=500_000)) as http:
        for number in range(100):
            sent = {"role": "user", "content": holding(photo(number))}
            (await http.post("/threads/t/messages", json=sent)).raise_for_status()
        script = """
            const loaded = connectTo(url, "t"), agent = agentAt(url, "t");
            await loaded.runAgent();
            agent.setMessages(loaded.messages);
            await say(agent, "Hello");
            return [agent.messages.length, agent.messages.at(-1).content];
        """
        assert await official_client(script, url=str(http.base_url)) == [102, "Nice."]
