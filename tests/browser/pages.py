"""Serving the example, and using it and the playground as a person would."""

import base64
import json
import re
import sys
import uuid
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.needs import ROOT
from tests.support.processes import Server, free_port

PATIENCE_MS = 45_000
PHONE = {"width": 390, "height": 780}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@contextmanager
def example_server(built, runtime_url):
    """The built app behind the example's own proxy. Vite runs one of these at a time."""
    port = free_port()
    command = ["node_modules/.bin/vite", "preview", "--outDir", built, "--strictPort"]
    with Server(
        [*command, "--host", "127.0.0.1", "--port", port],
        port,
        env={"AGUI_URL": runtime_url},
        cwd=ROOT / "examples/copilotkit",
    ) as server:
        yield server.wait_until_ready()


@contextmanager
def file_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]
    with Server(command, port, cwd=folder) as server:
        yield server.wait_until_ready()


def page_with_connection(built, **props):
    """The path of a copy of the app's page that gives the provider these props."""
    html = (built / "index.html").read_text()
    name = f"{uuid.uuid4()}.html"
    (built / name).write_text(re.sub(r'\{ "runtimeUrl".*?\}', json.dumps(props), html))
    return f"/{name}"


class Chat:
    def __init__(self, page, url):
        self.page = page
        self.messages = page.get_by_test_id("copilot-message-list")
        self.replies = page.get_by_test_id("copilot-assistant-message")
        self.prompts = page.get_by_test_id("copilot-user-message")
        self.suggestions = page.get_by_test_id("copilot-suggestion")
        self.threads = page.locator("nav li")
        page.goto(url)
        expect(self.suggestions.first).to_be_visible()  # shown once the chat has connected

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def wait_until_idle(self):
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def send(self, text):
        self.wait_until_idle()
        box = self.page.get_by_test_id("copilot-chat-textarea")
        box.fill(text)
        box.press("Enter")

    def wait_for(self, text):
        """Until a finished reply holds `text`."""
        expect(self.replies.last).to_contain_text(text)
        self.wait_until_idle()

    def ask(self, text, answer):
        self.send(text)
        self.wait_for(answer)

    def connect_again(self):
        """As CopilotKit does when a chat is mounted anew, on an agent that holds the thread."""
        self.page.locator("main").evaluate("""node => {
            let fiber = node[Object.keys(node).find(key => key.startsWith("__reactFiber"))];
            while (!fiber.memoizedProps?.value?.copilotkit) fiber = fiber.return;
            const { copilotkit } = fiber.memoizedProps.value;
            const agent = copilotkit.getAgent("default");
            return new Promise(resolve => {
                agent.subscribe({ onRunFinishedEvent: () => resolve() });
                copilotkit.connectAgent({ agent });
            });
        }""")

    def accent_color(self):
        return self.page.locator("nav h1").evaluate("node => getComputedStyle(node).color")


class Playground:
    def __init__(self, page, url):
        self.page = page
        self.replies = page.locator(".assistant")
        self.prompts = page.locator("#messages .bubble")
        self.box = page.get_by_label("Message", exact=True)
        self.status = page.get_by_role("status")
        self.problem = page.locator("#problem")
        page.goto(url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        expect(self.box).to_have_value("")  # the last one has been taken
        self.box.fill(text)
        self.button("Send").click()

    def wait_for(self, text):
        expect(self.replies.last).to_contain_text(text)
        expect(self.button("Stop")).to_be_disabled()

    def ask(self, text, answer):
        self.send(text)
        self.wait_for(answer)

    @property
    def state(self):
        return json.loads(self.page.locator("#state").text_content())


def thread_of(page):
    """The id in either page's address."""
    return re.search(r"thread=([\w-]+)", page.url)[1]


def expect_failed_requests(console):
    """The browser itself logs each request that fails."""
    console[:] = [line for line in console if "Failed to load resource" not in line]
