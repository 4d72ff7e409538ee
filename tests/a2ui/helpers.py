"""A small catalog in the shape that CopilotKit sends, and runs that announce it."""

import json

from ag_ui.core import RunAgentInput
from ag_ui_a2ui_toolkit import A2UI_SCHEMA_CONTEXT_DESCRIPTION

from agui_trio import open_runtime
from agui_trio.testing import Call
from tests.support.streams import body, collect, reduced

BOUND = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
CHILD = {"type": "string", "description": "The ID of the child component."}


def component(*required, **properties):
    common = {"$ref": "common_types.json#/$defs/ComponentCommon"}
    return {"allOf": [common, {"properties": properties, "required": list(required)}]}


CATALOG = {
    "catalogId": "shop",
    "components": {
        "Text": component(
            "text",
            hint={"anyOf": [{"type": "string"}, BOUND]},
            text={"$ref": "#/properties/hint"},
            variant={"enum": ["h1", "body"]},
        ),
        "List": component("children", children={}),
        "Modal": component(content=CHILD),
        "Tabs": component(tabs={"type": "array", "items": {"properties": {"child": CHILD}}}),
    },
}


def root(kind="Text", **properties):
    return {"id": "root", "component": kind, **properties}


HELLO = [root(text="Hello")]


def render(components=HELLO, **more):
    return Call("render_a2ui", {"surfaceId": "s", "components": components, **more})


def announcing(catalog=CATALOG, **props):
    value = catalog if isinstance(catalog, str) else json.dumps(catalog)
    return {
        "context": [{"description": A2UI_SCHEMA_CONTEXT_DESCRIPTION, "value": value}],
        "forwardedProps": {"a2uiCatalogAvailable": True, **props},
    }


async def start(runtime, *messages, **fields):
    return await runtime.start(RunAgentInput.model_validate(body(*messages, **fields)))


async def run_in(runtime, *messages, **fields):
    return await collect((await start(runtime, *messages, **fields)).subscribe())


async def run_once(agent, fields=None):
    async with open_runtime(agent) as runtime:
        return await run_in(runtime, "Draw", **(announcing() if fields is None else fields))


def paints(events):
    return [event.content for event in events if event.type == "ACTIVITY_SNAPSHOT"]


def on_screen(events):
    return [m.content for m in reduced(events).messages if m.role == "activity"]


def surfaces(events):
    """What stays on the screen of what this run drew."""
    return on_screen([event for event in events if event.type != "MESSAGES_SNAPSHOT"])


def drawing(components=HELLO, catalog="shop", surface="s"):
    return {
        "a2ui_operations": [
            {"version": "v0.9", "createSurface": {"surfaceId": surface, "catalogId": catalog}},
            {
                "version": "v0.9",
                "updateComponents": {"surfaceId": surface, "components": components},
            },
        ]
    }


def prompt_of(turn):
    return "\n".join([*turn.instructions, *(str(message.content) for message in turn.messages)])
