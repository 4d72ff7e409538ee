"""`agui-trio serve --workers` and `--reload`, as real processes."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from agui_trio import BlockingClient
from tests.support.processes import Server, clean_environment, free_port

SERVE = [sys.executable, "-m", "agui_trio.cli", "serve", "mine:agent"]
AGENT = """
import os
from pathlib import Path

import trio

async def agent(turn):
    await turn.say(os.environ.get("GREETING", "Hello"))
    while turn.prompt == "wait" and not Path("cue").exists():
        await trio.sleep(0.02)
    await turn.say(".")
"""


@pytest.fixture(autouse=True)
def source(tmp_path):
    (tmp_path / "mine.py").write_text(AGENT)
    return tmp_path / "mine.py"


@pytest.fixture
def serve(tmp_path):
    @contextmanager
    def serve(*options):
        port = free_port()
        with Server([*SERVE, "--port", port, *options], port, cwd=tmp_path) as server:
            yield server.wait_until_ready()

    return serve


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def workers_once_started(server, starts):
    until(lambda: server.log.count("Running on") >= starts)
    return psutil.Process(server.process.pid).children()


def has_ended(worker):
    try:
        return worker.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


def greeting(server):
    with BlockingClient(server.url) as client:
        return client.thread().send("Hi").text


@contextmanager
def live_run(server):
    with BlockingClient(server.url) as client, client.thread().stream("wait") as stream:
        next(event for event in stream if event.type == "TEXT_MESSAGE_CONTENT")
        yield stream


def test_a_dead_worker_is_replaced_and_none_outlives_a_killed_parent(serve):
    with serve("--workers", 2) as server:
        victim, survivor = workers_once_started(server, 2)
        victim.kill()
        until(lambda: "A worker ended with signal 9" in server.log)
        assert greeting(server) == "Hello."
        workers = workers_once_started(server, 3)
        assert (len(workers), survivor in workers, victim in workers) == (2, True, False)

        server.process.kill()
        until(lambda: all(map(has_ended, workers)))
        assert "Traceback" not in server.log


@pytest.mark.parametrize("how", ["SIGTERM to the parent", "Ctrl-C to them all"])
def test_a_live_run_finishes_at_shutdown_while_new_connections_are_refused(serve, tmp_path, how):
    with serve("--workers", 2) as server:
        workers = workers_once_started(server, 2)
        with live_run(server) as stream:
            server.process.terminate() if "SIGTERM" in how else server.signal_group(signal.SIGINT)
            until(lambda: refuses_connections(server) and any(map(has_ended, workers)))
            (tmp_path / "cue").touch()
            assert stream.wait().text == "Hello."
        assert server.process.wait(30) == 0
        assert all(map(has_ended, workers))
        assert "WARNING" not in server.log


def test_a_second_signal_ends_even_a_frozen_worker(serve):
    with serve("--workers", 1, "--graceful-timeout", 600) as server:
        (worker,) = workers_once_started(server, 1)
        worker.suspend()
        server.process.terminate()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 1
        assert has_ended(worker)


def test_a_replacement_that_cannot_start_is_tried_ever_less_often(serve, source):
    with serve("--workers", 1) as server:
        source.write_text("")
        broken_at = time.monotonic()
        workers_once_started(server, 1)[0].kill()
        until(lambda: server.log.count("cannot be loaded") == 2)
        source.write_text(AGENT)
        assert greeting(server) == "Hello."
        assert time.monotonic() - broken_at > 2 + 4


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        ("", [], "has no attribute 'agent'"),
        ("import os; os._exit(7)", [], "ended with status 7 as it started"),
        (AGENT, ["--store", "memory"], "cannot share the memory store"),
    ],
    ids=["no agent", "exit", "memory store"],
)
def test_a_server_that_cannot_start_says_why_once(source, code, options, words):
    source.write_text(code)
    command = [*SERVE, "--port", "0", "--workers", "3", *options]
    done = subprocess.run(
        command, cwd=source.parent, env=clean_environment(), capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, words in line) == (1, True), line


def test_reload_follows_the_code_and_the_env_file_and_outlasts_a_mistake(serve, source):
    with serve("--reload") as server:
        source.write_text("def broken(:")
        until(lambda: "tries again when a file changes" in server.log)
        source.write_text(AGENT.replace("Hello", "Good day"))
        assert greeting(server) == "Good day."
        source.with_name(".env").write_text("GREETING=Ahoy")
        workers_once_started(server, 3)
        assert greeting(server) == "Ahoy."
        server.process.terminate()
        assert server.process.wait(30) == 0
