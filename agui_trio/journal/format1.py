"""Reads the records of stored format 1 as those of today. They are never rewritten."""

from typing import Any

from .branch import Branch
from .memos import CHILDREN, NOTE
from .tree import Tree

Stored = dict[str, Any]


def upgraded(record: Stored, branch: Branch, tree: Tree) -> Stored:
    """`record` in today's form, given what the log adds up to before it."""
    kind = record["type"]
    if kind == "input":
        return _opening(record, branch, tree)
    if kind == "note":
        return _note(record["key"], record["value"], branch)
    if kind in ("model", "client") and record["record"]["type"].islower():
        return {**record["record"], "only": kind}
    return record


def memo_kind(key: str, value: Any) -> tuple[str, str]:
    """Format 1 kept the runtime's bookkeeping among the user's notes, under these prefixes."""
    prefix, colon, rest = key.partition(":")
    match prefix + colon, value:
        case "page:", dict() if value.keys() <= {"context", "state", "whole"}:
            return prefix, rest
        case "paused_subagent:", str() | None:
            return CHILDREN.name, rest
        case (
            ("compaction:", {"covered": int()})
            | ("answers:", [{"interrupt": dict()}, *_])
            | ("remote_interrupts:", list())
            | ("remote_thread:", str())
            | ("refused:", True)
        ):
            return prefix, rest
    return NOTE.name, key


def _opening(record: Stored, branch: Branch, tree: Tree) -> Stored:
    """A request that superseded messages began a branch, after the last message that it kept."""
    parent, branch_number = len(tree.nodes), tree.branch
    kept = {message for message in record["add"] if isinstance(message, str)}
    if superseded := set(record["drop"]) - kept:
        before = [message.id for message in branch.history.messages]
        fork = min(place for place, held in enumerate(before) if held in superseded)
        parent = tree.node_at(tree.origins[before[fork - 1]]).number if fork else 0
        branch_number = len(tree.nodes) + 1
    # The answers themselves were not stored. Like an expired one, they contradict no other.
    answers = [{"interrupt": i, "status": "expired"} for i in branch.history.interrupts]
    return {
        "type": "node",
        "parent": parent,
        "branch": branch_number,
        "run": {"id": "", "agent": record["agentId"], "answers": answers},
        "changes": [
            {"type": "messages", "drop": record["drop"], "add": record["add"]},
            {"type": "state", "patch": record.get("state", ())},
            {"type": "pending"},
        ],
    }


def _note(key: str, value: Any, branch: Branch) -> Stored:
    if key.startswith("paused_calls:") and isinstance(value, list):
        owner = key.removeprefix("paused_calls:") or None
        calls = {
            paused["call"]["id"]: {"owner": owner, "answers": paused["answers"]} for paused in value
        }
        return {"type": "pending", "calls": branch.work.calls | calls}
    kind, key = memo_kind(key, value)
    if kind == CHILDREN.name:
        key, _, name = key.rpartition(":")
        children = branch.memos.get(kind, {}).get(key, {}) | {name: value}
        value = {name: child for name, child in children.items() if child}
    return {"type": "memo", "kind": kind, "key": key, "value": value}
