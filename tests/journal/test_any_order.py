"""Whatever several clients do, in whatever order, nothing is lost or done twice."""

from collections import Counter
from itertools import count
from unittest.mock import patch

import trio
from ag_ui.core import RunAgentInput, UserMessage
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agui_trio import Agent, RunError, Tool, Turn, open_runtime
from agui_trio.actors import journals
from agui_trio.protocol import Transcript
from agui_trio.stores import MemoryStore
from tests.support.streams import body, collect, reduced

ACTIONS = [
    *("say", "todo", "todo", "pay", "pay", "approve", "approve", "approve", "decline"),
    *("regenerate", "edit", "post", "patch", "tick", "reload", "reload", "switch"),
]


class World:
    def __init__(self):
        self.paid = Counter()
        self.approved = set()
        self.numbers = count()
        self.tabs = [Transcript(state={}) for _ in range(3)]
        self.branches = {}
        self.agent = Agent(self.terminal, tools=[self.todo, Tool(self.pay, approval=True)])

    async def todo(self, turn: Turn) -> str:
        item = f"by tool {next(self.numbers)}"
        await turn.update_state(lambda state: state | {"items": [*state.get("items", []), item]})
        return item

    async def pay(self, turn: Turn) -> str:
        self.paid[turn.call_id] += 1
        return "paid"

    async def terminal(self, turn):
        verb = turn.prompt.partition(" ")[0]
        if turn.history[-1].role == "user" and verb in ("todo", "pay"):
            await turn.call(verb)
        else:
            await turn.think("Hm.")
            await turn.say(f"answer {next(self.numbers)}")

    async def stored(self, threads, **branch):
        state = await threads.state("t", **branch) or {}
        return await threads.messages("t", **branch), state.get("items", [])

    async def act(self, runtime, number, action, choice):
        tab, threads, words = self.tabs[number], runtime.threads(), f"{next(self.numbers)}"
        messages, items = await self.stored(threads)
        added, has_sign = [], False
        questions = [place for place, m in enumerate(tab.messages) if m.role == "user"]
        match action:
            case "post":
                await threads.post("t", f"post {words}")
            case "patch":
                path, value = ("/items/-", words) if items else ("/items", [words])
                await threads.edit_state("t", [{"op": "add", "path": path, "value": value}])
                added = [words]
            case "reload":
                await self.reload(runtime, number)
            case "switch" if self.branches:
                branch = sorted(self.branches)[choice % len(self.branches)]
                await threads.update("t", branch=branch)
                assert await self.stored(threads) == self.branches[branch]
                has_sign = True
            case "regenerate" | "edit" if questions:
                held = tab.messages[questions[choice % len(questions)] :]
                change = {"content": f"say edited {words}"} if action == "edit" else {}
                tab.splice([m.id for m in held], [held[0].model_copy(update=change)])
                has_sign = await self.send(runtime, number, [])
            case "approve" | "decline" if tab.interrupts:
                answer = {"status": "resolved", "payload": {"approved": action == "approve"}}
                resume = [{"interruptId": i.id, **answer} for i in tab.interrupts]
                calls = {interrupt.tool_call_id for interrupt in tab.interrupts}
                if await self.send(runtime, number, resume) and action == "approve":
                    self.approved |= calls
            case "say" | "todo" | "pay" | "tick":
                if action == "tick":
                    tab.state = tab.state | {"items": [*tab.state.get("items", []), words]}
                message = UserMessage(id=f"u{words}", content=f"{action} {words}")
                tab.splice([], [message])
                if await self.send(runtime, number, []):
                    assert message in await threads.messages("t")
                    added = [words] if action == "tick" else []

        now = await self.stored(threads)
        if not has_sign:
            assert [message for message in now[0] if message in messages] == messages
            assert set(now[1]) >= {*items, *added}
        assert len(set(now[1])) == len(now[1])
        assert len({message.id for message in now[0]}) == len(now[0])
        assert self.paid == Counter(self.approved)
        self.branches |= {
            branch.id: now for branch in await threads.branches("t") if branch.current
        }

    async def reload(self, runtime, number):
        self.tabs[number] = reduced(await collect(await runtime.connect("t")), state={})

    async def send(self, runtime, number, resume):
        """Returns whether it was taken. A tab that is refused reloads."""
        tab = self.tabs[number]
        request = body(*tab.messages, thread="t", state=tab.state, resume=resume)
        try:
            run = await runtime.start(RunAgentInput.model_validate(request))
        except RunError as refusal:
            assert refusal.code in ("INTERRUPT_UNANSWERED", "INTERRUPT_LAPSED", "ALREADY_ANSWERED")
            await self.reload(runtime, number)
            return False
        events = await collect(run.subscribe())
        assert events[-1].type == "RUN_FINISHED"
        for event in events:
            tab.apply(event)
        assert (tab.messages, tab.state.get("items", [])) == await self.stored(runtime.threads())
        return True


@settings(max_examples=60)
@example([(0, "patch", 0), (0, "tick", 0)], 0)
@example([(0, "patch", 0), (0, "reload", 0), (1, "patch", 0), (0, "say", 0)], 0)
@example([(1, "patch", 0), (0, "reload", 0), (1, "tick", 0), (0, "tick", 0)], 0)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from(ACTIONS), st.integers(0, 5)),
        min_size=12,
        max_size=30,
    ),
    st.sampled_from([0, journals.CHECKPOINT_BYTES]),
)
def test_nothing_leaves_a_branch_without_a_sign_and_an_approved_call_runs_once(
    steps, checkpoint_bytes
):
    async def scenario():
        world, store = World(), MemoryStore()
        async with (
            open_runtime(world.agent, store=store) as one,
            open_runtime(world.agent, store=store) as other,
        ):
            for place, step in enumerate(steps):
                await world.act((one, other)[place % 2], *step)
        async with open_runtime(world.agent, store=store) as later:
            for branch, expected in world.branches.items():
                assert await world.stored(later.threads(), branch=branch) == expected

    with patch.object(journals, "CHECKPOINT_BYTES", checkpoint_bytes):
        trio.run(scenario)
