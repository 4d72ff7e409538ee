"""docs/tutorial.md, with its files and commands as they stand there. Only the ports differ.

`TEST_VENV` names another virtual environment to follow it in, such as one with a built wheel.
"""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest
import trio
from playwright.sync_api import expect

from tests.support.model import chat_call, chat_end, chat_text, fake_model
from tests.support.needs import ROOT, require, require_node_modules
from tests.support.processes import Server, clean_environment, free_port

from .pages import expect_failed_requests

ENVIRONMENT = {
    "PATH": f"{os.environ.get('TEST_VENV', sys.prefix)}/bin:{os.environ['PATH']}",
    "PYTHONPATH": "",
}


class Tutorial:
    def __init__(self, folder):
        self.folder, self.port, self.page_port = folder, free_port(), free_port()
        text = (ROOT / "docs/tutorial.md").read_text().replace(":8000", f":{self.port}")
        self.text = text.replace("localhost:5173", f"127.0.0.1:{self.page_port}")

    def save(self, name):
        content = re.search(rf" as `{re.escape(name)}`.*?```\w+\n(.*?)```", self.text, re.S)[1]
        (self.folder / name).write_text(content)

    def command(self, start):
        return re.search(rf"```sh\n({start}.*)\n", self.text)[1]

    def promised_output(self, start):
        return re.search(rf"```sh\n{start}.*?```text\n(.*?)```", self.text, re.S)[1]

    def run(self, start, typed=""):
        return subprocess.run(
            ["bash", "-c", self.command(start)],
            cwd=self.folder,
            env=clean_environment(**ENVIRONMENT),
            input=typed,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout

    def serve(self):
        command = [*self.command("agui-trio serve").rstrip("&").split(), "--port", self.port]
        return Server(command, self.port, env=ENVIRONMENT, cwd=self.folder)

    def serve_page(self):
        """The example's packages stand in for `npm install`, so they must be the same."""
        example, page = require_node_modules("examples/copilotkit"), self.folder / "page"
        ours, its = (json.loads((place / "package.json").read_text()) for place in (page, example))
        installed = its["dependencies"] | its["devDependencies"]
        assert ours["dependencies"].items() <= installed.items()
        assert ours["overrides"] == its["overrides"]
        (page / "node_modules").mkdir()
        for package in (example / "node_modules").iterdir():
            if not package.name.startswith(".vite"):  # its cache
                (page / "node_modules" / package.name).symlink_to(package)
        command = ["node_modules/.bin/vite", "--host", "127.0.0.1", "--port", self.page_port]
        return Server(command, self.page_port, cwd=page)


@pytest.fixture
def tutorial(tmp_path):
    tutorial = Tutorial(tmp_path)
    tutorial.save("shop.py")
    tutorial.save(".env")
    return tutorial


async def test_with_a_model(tutorial):
    call = [chat_call(0, '{"order":"A-1"}', "look_up"), *chat_end("tool_calls")]
    async with fake_model(call, chat_text("A teapot.")) as model:
        lines = re.search(r"`(AGUI_MODEL=openai-chat:.*?)` and `(\w+=)", tutorial.text)
        settings = tutorial.folder / ".env"
        settings.write_text(f"{settings.read_text()}{lines[1]}\n{lines[2]}{model.url}\n")
        with tutorial.serve() as server:
            server.wait_until_ready()
            printed = await trio.to_thread.run_sync(tutorial.run, "agui-trio chat")
    assert printed.strip().endswith("A teapot.")
    assert model.requests[1].body["messages"][-1]["content"] == "Order A-1 is a teapot for $25."


def test_without_a_key_in_the_page_and_across_a_kill(tutorial, page, console):
    require("curl")
    answer = "Order A-2 is two cups for $12. It is now refunded. Is there anything else that I can"
    replies = page.get_by_test_id("copilot-assistant-message").filter(has_text="Order")
    with tutorial.serve() as server:
        server.wait_until_ready()
        promised = tutorial.promised_output("agui-trio chat")
        assert tutorial.run("agui-trio chat").split() == promised.split()
        tutorial.run("mkdir page")
        for name in ("package.json", "index.html", "main.jsx"):
            tutorial.save(f"page/{name}")

        with tutorial.serve_page() as site:
            with page.expect_response(re.compile("/connect$")):
                page.goto(site.wait_until_ready().url)
            box = page.get_by_test_id("copilot-chat-textarea")
            box.fill("Refund order A-2")
            box.press("Enter")
            expect(page.get_by_text("Refund order A-2?")).to_be_visible()
            page.reload()
            expect(page.get_by_test_id("copilot-user-message")).to_have_text("Refund order A-2")
            assert not (tutorial.folder / "refunds.txt").exists()

            page.get_by_role("button", name="Approve").click()
            expect(replies).to_contain_text("Order A-2")
            server.kill()
            with tutorial.serve() as restarted:
                expect(replies).to_have_text([f"{answer} do for you?"])
                thread = page.evaluate("sessionStorage.threadId")
                runs = httpx.get(f"{restarted.url}/threads/{thread}/runs").json()["runs"]
                page.close()
    assert runs[-1]["attempts"] == 2
    assert tutorial.run("cat refunds") == tutorial.promised_output("cat refunds")
    expect_failed_requests(console)
