"""Checks request bodies against the vendor SDKs' own types, and the rules that types cannot say."""

import collections.abc
import json
import re
import types
import typing
from functools import cache

from jsonschema import Draft202012Validator
from referencing.jsonschema import DRAFT202012
from typing_extensions import get_type_hints, is_typeddict

_hints = cache(lambda kind: get_type_hints(kind, include_extras=True))


def faults(value, kind, path="body"):
    """Stricter than pydantic, which skips unknown keys and does not look inside an `Iterable`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return faults(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, option, path) for option in arguments), key=len)
    if origin is typing.Literal:
        return [] if value in arguments else [f"{path}: {value!r} is not in {arguments}"]
    if is_typeddict(kind) and isinstance(value, dict):
        hints = _hints(kind)
        needed = [name for name, h in hints.items() if typing.get_origin(h) is typing.Required]
        found = [f"{path}.{name}: missing" for name in needed if name not in value]
        for name, inner in value.items():
            where = f"{path}.{name}"
            found += faults(inner, hints[name], where) if name in hints else [f"{where}: unknown"]
        return found
    if origin is dict:
        fits = isinstance(value, dict)
    elif origin is not None and isinstance(value, list):
        assert origin is list or issubclass(origin, collections.abc.Iterable), kind
        return [f for i, v in enumerate(value) for f in faults(v, arguments[0], f"{path}[{i}]")]
    else:
        fits = kind is object or type(value) is kind or (kind is float and type(value) is int)
    return (
        [] if fits else [f"{path}: {value!r:.60} is not {kind}"] * 9
    )  # the worst match in a union


def check_chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    extensions = ("reasoning_content", "reasoning")  # sent only to a server that sent them
    messages = [{k: v for k, v in m.items() if k not in extensions} for m in body["messages"]]
    assert faults(body | {"messages": messages}, CompletionCreateParamsStreaming) == []
    for tool in body.get("tools", ()):
        _check_openai_tool(tool["function"])
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        assert not waiting
        for call in message.get("tool_calls", ()):
            assert len(call["id"]) <= 40
            _check_call(call["function"]["name"], json.loads(call["function"]["arguments"]))
            waiting.append(call["id"])
    assert not waiting


def check_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    assert faults(body, ResponseCreateParamsStreaming) == []
    for tool in body.get("tools", ()):
        _check_openai_tool(tool)
    items = body["input"]
    calls = [item for item in items if item.get("type") == "function_call"]
    answered = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    _check_ids([call["call_id"] for call in calls], answered)
    for call in calls:
        _check_call(call["name"], json.loads(call["arguments"]))
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item.get("type") == "reasoning":
            assert item["encrypted_content"] and following.get("role") != "user"


def check_anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert faults(body, MessageCreateParamsStreaming) == []
    for tool in body.get("tools", ()):
        schema = _check_tool(tool["name"], tool["input_schema"])
        assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"])
    messages = body["messages"]
    assert [m["role"] for m in messages] == (["user", "assistant"] * len(messages))[: len(messages)]
    blocks = [block for message in messages for block in message["content"]]
    calls = [block for block in blocks if block["type"] == "tool_use"]
    answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    _check_ids([call["id"] for call in calls], answered)
    for call in calls:
        _check_call(call["name"], call["input"])
    assert all(block["text"].strip() for block in blocks if block["type"] == "text")
    assert all(block["signature"] for block in blocks if block["type"] == "thinking")
    for message in messages:
        kinds = [block["type"] for block in message["content"]]
        assert "thinking" not in kinds[-1]
        assert set(kinds[: kinds.count("tool_result")]) <= {"tool_result"}


def check_gemini(body):
    from google.genai import types as google

    kinds = {
        "contents": google.Content,
        "systemInstruction": google.Content,
        "tools": google.Tool,
        "toolConfig": google.ToolConfig,
        "generationConfig": google.GenerationConfig,
    }
    for name, value in body.items():
        if name != "continuationToken":
            for item in value if isinstance(value, list) else [value]:
                kinds[name].model_validate_json(json.dumps(item))  # these forbid unknown fields
    for tool in (
        t for group in body.get("tools", ()) for t in group.get("functionDeclarations", ())
    ):
        assert re.match("[A-Za-z_]", tool["name"])
        for schema in _subschemas(_check_tool(tool["name"], tool["parametersJsonSchema"])):
            assert "$ref" not in schema or all(key.startswith("$") for key in schema)
            if "properties" in schema:
                assert set(schema.get("required", ())) <= set(schema["properties"])
    contents = body["contents"]
    assert contents[0]["role"] == contents[-1]["role"] == "user"
    for content, following in zip(contents, [*contents[1:], None], strict=True):
        assert content["parts"]
        if calls := [part for part in content["parts"] if "functionCall" in part]:
            assert calls[0]["thoughtSignature"]
            answered = [part["functionResponse"]["id"] for part in following["parts"]]
            _check_ids([part["functionCall"]["id"] for part in calls], answered)


def _check_ids(called, answered):
    assert called == answered and len(set(called)) == len(called)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call_id) for call_id in called)


def _check_call(name, arguments):
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) and isinstance(arguments, dict)


def _subschemas(schema):
    """By the keywords of draft 2020-12, as the `referencing` library knows them."""
    if isinstance(schema, dict):
        yield schema
        for inner in DRAFT202012.subresources_of(schema):
            yield from _subschemas(inner)


def _check_tool(name, root):
    """The rules that every provider's refusals state."""
    _check_call(name, root)
    Draft202012Validator.check_schema(root)
    assert root["type"] == "object" and not {"oneOf", "anyOf", "allOf", "$ref"} & set(root)
    for schema in _subschemas(root):
        assert "$ref" not in schema or schema["$ref"].removeprefix("#/$defs/") in root["$defs"]
    return root


def _check_openai_tool(tool):
    root = _check_tool(tool["name"], tool["parameters"])
    assert not {"enum", "not"} & set(root)
    for schema in _subschemas(root):
        assert "array" not in schema.get("type", ()) or isinstance(schema.get("items"), dict)
        assert "object" not in schema.get("type", ()) or "properties" in schema
