"""The demo's terminal: where a model would decide, it looks for a keyword."""

import json
import re
from collections.abc import Awaitable, Callable

import trio
from ag_ui.core import ContentPart, ToolMessage

from ..protocol import text_of
from ..turn import ToolSpec, Turn
from .surfaces import show_surface

_WORD_SECONDS = 0.025
_STORY_SECONDS = 15
_MOST_STATE_SHOWN = 2000

_THINGS_TO_TRY = {
    "weather in Lisbon": "a tool on the server",
    "color teal": "a tool in the page",
    "confirm": "a tool in the page that waits for you",
    "refund": "a call that needs your approval",
    "ask": "a question with a typed answer",
    "todo buy milk": "a change to the shared state",
    "state": "the shared state as I see it",
    "think": "reasoning",
    "story": "a slow reply, to stop or reload in the middle of",
    "hotels": "generative UI",
}
_SUGGESTED = ("weather in Lisbon", "refund", "state")
_NEEDED_TOOLS = {"color teal": "set_color", "confirm": "confirm", "hotels": "render_a2ui"}
_COLORS = "red|orange|yellow|gold|green|teal|blue|purple|pink|brown|gr[ae]y|black|white"
_STORY = (
    "Once upon a time a lighthouse keeper wrote everything down. She noted each ship, each gull "
    "and each change in the wind, one line after another, and never crossed anything out.\n\n"
    "One night a storm blew the window open and put out her lamp. The sailors who had been "
    "reading her signals lost their place, and feared that they had missed the most important "
    "part. But the keeper had not stopped writing. When they found the light again she read them "
    "the log from the top, quickly, and then went on from the very word that she had reached.\n\n"
    "Nobody heard a line twice, and nobody missed one. The ships came home, the gulls went to "
    "sleep, and the keeper sharpened her pencil. The end."
)


async def script(turn: Turn) -> None:
    if not turn.ephemeral and await show_surface(turn):
        return
    last = next((m for m in reversed(turn.history) if m.role in ("user", "tool")), None)
    if isinstance(turn.tool_choice, ToolSpec) and turn.tool_choice.name == "copilotkitSuggest":
        suggestions = [{"title": words, "message": words} for words in _SUGGESTED]
        await turn.call("copilotkitSuggest", {"suggestions": suggestions})
    elif last is None:
        await _stream(turn.say, _menu(turn))
    elif last.role == "tool":
        await _stream(turn.say, _report(turn, last))
    elif isinstance(last.content, list) and any(part.type != "text" for part in last.content):
        await _stream(turn.say, " ".join(filter(None, map(_describe, last.content))))
    else:
        await _follow_keyword(turn, text_of(last))


async def _follow_keyword(turn: Turn, prompt: str) -> None:
    def find(pattern: str) -> str:
        match = re.search(pattern, prompt, re.IGNORECASE | re.DOTALL)
        return match[1].strip() if match else ""

    match find(r"\b(weather|colou?r|confirm|refund|ask|todo|state|think|story)\b").lower():
        case "weather":
            await turn.call("weather", {"city": find(r"\bin\s+(\w[\w '-]*)") or "Lisbon"})
        case "color" | "colour":
            color = find(rf"(#[0-9a-f]{{3,8}}\b|\b(?:{_COLORS})\b)").lower() or "teal"
            await _call_page(turn, "set_color", color=color)
        case "confirm":
            await _call_page(turn, "confirm", question="Shall I go ahead?")
        case "refund":
            await turn.call("refund", {"order": "A-1001", "amount": 25})
        case "ask":
            await turn.call("ask_number", {})
        case "todo":
            await turn.call("add_todo", {"text": find(r"\btodo\b:?(.*)") or "Try the demo"})
        case "state":
            state = json.dumps(turn.state, ensure_ascii=False)
            cut = "…" if len(state) > _MOST_STATE_SHOWN else ""
            # Indented, not fenced, so that nothing in the state can end the code block.
            await turn.say(f"The shared state is:\n\n    {state[:_MOST_STATE_SHOWN]}{cut}")
        case "think":
            await _stream(turn.think, "Six sevens: five make 35, and one more makes 42.")
            await _stream(turn.say, "I have thought about it. The answer is 42.")
        case "story":
            await _stream(turn.say, _STORY, _STORY_SECONDS / len(_STORY.split()))
        case _:
            await _stream(turn.say, _menu(turn))


def _menu(turn: Turn) -> str:
    """Only what this client can do."""
    lacking = {words for words, tool in _NEEDED_TOOLS.items() if tool not in turn.tools}
    return "\n".join(
        [
            "I am a scripted demo agent, not a model. Set `AGUI_MODEL` to use a real one. Try:\n",
            *(f"- **{w}**: {shows}" for w, shows in _THINGS_TO_TRY.items() if w not in lacking),
            "- an attached image: its type and size",
        ]
    )


async def _call_page(turn: Turn, name: str, **arguments: str) -> None:
    if name in turn.tools:
        await turn.call(name, arguments)
    else:
        await _stream(turn.say, f"That needs a frontend tool `{name}`, and this client has none.")


def _report(turn: Turn, result: ToolMessage) -> str:
    call = turn.tool_call(result.tool_call_id)
    text = result.error or text_of(result)
    match call.function.name if call else None:
        case "set_color":
            return f"The page answered: {text}"
        case "confirm":
            return f"You answered: {text}"
    return text.removeprefix("Error: ")


def _describe(part: ContentPart) -> str:
    if part.type == "text":
        return ""
    if part.source.type != "data":
        return f"I got a reference to your {part.type}, and I do not fetch those."
    size = len(part.source.value.rstrip("=")) * 3 // 4
    return f"I got your {part.type}: {part.source.mime_type}, {size:,} bytes."


async def _stream(
    speak: Callable[[str], Awaitable[None]], text: str, word_seconds: float = _WORD_SECONDS
) -> None:
    # The last piece takes whatever is left, so that echoing a long text cannot take minutes.
    for word in re.split(r"(?<=\S)(?=\s)", text, maxsplit=200):
        await speak(word)
        await trio.sleep(word_seconds)
