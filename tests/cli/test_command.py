"""The command as a user runs it: in processes of its own, on pipes and on a terminal."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import trio
import trustme

from agui_trio import BlockingClient
from tests.client.helpers import run_of
from tests.support.model import fake_model
from tests.support.needs import ROOT
from tests.support.processes import Server, clean_environment, free_port

COMMAND = [sys.executable, "-m", "agui_trio.cli"]


@contextmanager
def serve(*arguments, cwd, **env):
    port = free_port()
    with Server([*COMMAND, "serve", *arguments, "--port", port], port, env=env, cwd=cwd) as server:
        yield server.wait_until_ready()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with serve(cwd=tmp_path_factory.mktemp("demo"), AGUI_API_KEYS="ann:a,bob:b") as server:
        yield server


def command(*arguments, stdin="", token="a", cwd=None, **env):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        env=clean_environment(AGUI_TOKEN=token, **env),
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def output_of(*arguments, **options):
    done = command(*arguments, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_chat_reads_prompts_and_answers_from_a_pipe(demo):
    typed = "\ufeffthink\r\n\r\nrefund\r\nY\r\nask\r\nseven\r\n7\r\n"
    text = output_of("chat", demo.url.replace("http", "ws"), stdin=typed)
    for expected in "thinking: Six sevens", "← refund Refunded $25", "You picked 7.":
        assert expected in text


def test_an_unanswered_approval_fails_and_can_be_taken_up_again(demo):
    done = command("chat", demo.url, "refund", "--thread", "paused", "--json")
    assert done.returncode == 1
    assert done.stderr.endswith("Go on with --thread paused\n")
    assert json_lines(done.stdout)[-1]["outcome"]["type"] == "interrupt"
    text = output_of("chat", demo.url, "--thread", "paused", stdin="no\n")
    assert text.startswith("> refund\n→ refund {")
    assert "declined" in text


@pytest.mark.parametrize(("kind", "answer"), [("number", 7), ("no such type", "NaN")])
async def test_an_answer_is_strict_json_and_a_broken_schema_takes_any(kind, answer):
    question = {"id": "i", "reason": "input_required", "responseSchema": {"type": kind}}
    paused = run_of(outcome={"type": "interrupt", "interrupts": [question]})
    async with fake_model(paused, run_of()) as server:
        await trio.to_thread.run_sync(lambda: output_of("chat", server.url, "Hi", stdin="NaN\n7\n"))
    assert server.requests[1].body["resume"][0]["payload"] == answer


def test_chat_on_a_terminal_stops_the_run_on_ctrl_c(demo):
    def type_and_expect(keys, expected):
        os.write(terminal, keys)
        seen = b""
        while not re.search(expected, seen, re.DOTALL):
            assert select.select([terminal], [], [], 60)[0], seen
            seen += os.read(terminal, 4096)

    prompt = b"m>"  # after its style's code
    terminal, device = pty.openpty()
    take_terminal = "import os; os.login_tty(0); from agui_trio.cli import main; main()"
    env = clean_environment(AGUI_TOKEN="a", TERM="xterm", PROMPT_TOOLKIT_NO_CPR="1")
    arguments = [sys.executable, "-c", take_terminal, "chat", demo.url]
    with subprocess.Popen(arguments, stdin=device, env=env) as chat:
        try:
            type_and_expect(b"", prompt)
            type_and_expect(b"story\r", b"Once upon")
            type_and_expect(b"\x03", b"stopped.*" + prompt)
            type_and_expect(b"refund\r", rb"\[y/N\]")
            type_and_expect(b"y\r", rb"Refunded.*" + prompt)
            os.write(terminal, b"\x04")
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(terminal)
            os.close(device)


@pytest.mark.parametrize(
    ("typed", "last_words"), [("story\n", "Once"), ("weather\n", r"\nIt is .*\n")]
)
def test_ctrl_c_ends_a_script_with_status_130(demo, typed, last_words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = clean_environment(AGUI_TOKEN="a")
    with subprocess.Popen([*COMMAND, "chat", demo.url], env=env, text=True, **pipes) as chat:
        print(end=typed, file=chat.stdin, flush=True)
        text = ""
        while not re.search(last_words, text):
            text += chat.stdout.read(1) or pytest.fail(chat.stderr.read())
        chat.send_signal(signal.SIGINT)
        assert (chat.wait(60), chat.stderr.read().strip()) == (130, "")


def test_threads_are_listed_shown_exported_and_deleted(demo):
    evil = "todo \x1b[2J[red]\x9b"
    with BlockingClient(demo.url, headers={"authorization": "Bearer b"}) as client:
        client.thread("one").send(evil)
        client.thread("old").send("state")
        client.threads.archive("old")
        events = client.threads.events("one")

    table = output_of("threads", "list", demo.url, token="b")
    shown = output_of("threads", "show", demo.url, "one", token="b")
    export = output_of("threads", "export", demo.url, token="b")
    assert re.search(r"\none +\d{4}-.* default +todo \\x1b\[2J\[red\]", table)
    assert "old" not in table
    assert "→ add_todo" in shown
    assert (table + shown + export).replace("\n", "").isprintable()
    exported = {thread["id"]: thread for thread in json_lines(export)}
    assert exported["old"]["archived"] is True
    assert exported["one"]["messages"][0]["content"] == evil
    assert len(exported["one"]["events"]) == len(events)
    assert len(exported["one"]["state"]["todos"]) == 1

    assert output_of("threads", "delete", demo.url, "one", token="b") == "Deleted one\n"
    listed = output_of("threads", "list", demo.url, "--archived", "--json", token="b")
    assert [thread["id"] for thread in json_lines(listed)] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("chat {url} Hi --token wrong", "HTTP 401: Valid credentials are needed"),
        ("chat http://127.0.0.1:{closed} Hi", "connection to 127.0.0.1"),
        ("chat {url} -H nonsense", "'Name: value'"),
        ("threads export {url} missing", "'missing' does not exist"),
        ("threads delete {url} missing", "missing: HTTP 404"),
        ("serve tests.client.pydantic_peer:app", "another framework's app"),
        ("serve nowhere:agent", "No module named 'nowhere'"),
        ("serve examples.client.server:agent --port {port}", "already in use"),
    ],
)
def test_a_failure_is_one_line(demo, tmp_path, arguments, words):
    filled = arguments.format(url=demo.url, port=demo.port, closed=free_port())
    done = command(*filled.split(), cwd=tmp_path)
    (line,) = (line for line in done.stderr.splitlines() if "Who may call" not in line)
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith("agui-trio: ")
    assert words in line


def test_serve_fronts_a_url_and_lets_a_live_run_finish_on_sigterm(demo, tmp_path):
    headers = '{"Authorization": "Bearer a"}'
    with (
        serve(demo.url, cwd=tmp_path, AGUI_AGENT_HEADERS=headers) as front,
        BlockingClient(front.url) as client,
        client.thread().stream("think") as stream,
    ):
        next(stream)
        front.process.terminate()
        assert stream.wait().text.endswith("The answer is 42.")
        assert front.process.wait(20) == 0


def test_serve_takes_an_app_as_it_is(tmp_path):
    with serve("tests.server.hosted_app:app", "--store", "sqlite:mine.db", cwd=tmp_path) as server:
        assert "Attempt 1" in command("chat", server.url, "short").stdout
    assert (tmp_path / "mine.db").exists()


def test_serve_and_chat_over_tls(tmp_path):
    authority, ca, pem, port = trustme.CA(), tmp_path / "ca.pem", tmp_path / "own.pem", free_port()
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    options = ["--port", port, "--certfile", pem, "--keyfile", pem]
    with Server([*COMMAND, "serve", *options], port, cwd=tmp_path) as server:
        while "Running on https" not in server.log:
            assert server.process.poll() is None, server.log
            time.sleep(0.05)
        for url in f"https://127.0.0.1:{port}", f"wss://127.0.0.1:{port}":
            assert "shared state" in output_of("chat", url, "state", SSL_CERT_FILE=str(ca))


def test_the_example_prints_what_its_readme_shows(tmp_path):
    example = ROOT / "examples/client"
    with serve("examples.client.server:agent", "--store", "memory", cwd=tmp_path) as server:
        text = subprocess.check_output([sys.executable, example / "main.py", server.url], text=True)
    assert f"```text\n{text}```" in (example / "README.md").read_text()
