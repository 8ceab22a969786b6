"""Checks the conversations that rows hold."""

import re
from collections.abc import Mapping
from typing import Any

from rollick.data.rows import as_text, embedded_json, is_nested
from rollick.errors import UsageError, suggest
from rollick.records import Message, Task

ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
AS_TEXT = re.compile(r"""\[\s*\{\s*["'](role|content|from)["']\s*:.*\}\s*\]\s*""", re.DOTALL)
SHAPE = 'Write it as {"role": "user", "content": "..."}.'


def as_messages(value: Any, column: object) -> list[Message] | None:
    """A value as checked messages, or None where it is plain text."""
    if isinstance(value, str) and not AS_TEXT.fullmatch(value):
        return None
    value = embedded_json(value)
    if isinstance(value, str):
        raise UsageError(f"'{column}' looks like messages but is not valid JSON. Write them as JSON.")
    if isinstance(value, Mapping):
        raise UsageError(
            f"'{column}' is a table. Give text or a list of messages, or a dotted path in 'columns'."
        )
    if not is_nested(value):
        return None
    return [_checked(each, f"Message {number} of '{column}'") for number, each in enumerate(value, 1)]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(as_text(part.get("text")) for part in content)


def last_question(task: Task) -> str:
    return next((text_of(each) for each in reversed(task.prompt) if each["role"] == "user"), "")


def _checked(value: Any, what: str) -> Message:
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} is not a table. {SHAPE}")
    message = _without_nulls(value)
    if "role" not in message and {"from", "value"} <= message.keys():
        message |= {"role": message.pop("from"), "content": message.pop("value")}
    if "role" not in message:
        raise UsageError(f"{what} has no 'role'. {SHAPE}")
    role = str(message["role"]).strip().lower()
    message["role"] = SHAREGPT_ROLES.get(role, role)
    if message["role"] not in ROLES:
        raise UsageError(f"{what} has the unknown role '{role[:50]}'. {suggest(role[:50], ROLES)}")
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        message["content"] = [_without_nulls(part) for part in content]
    elif not isinstance(content, str) and not (content is None and "tool_calls" in message):
        raise UsageError(f"{what} has no text as its 'content'. {SHAPE}")
    return message


def _without_nulls(table: Mapping[str, Any]) -> dict[str, Any]:
    """Parquet gives every table the keys of all the others, as nulls."""
    return {key: value for key, value in table.items() if value is not None}
