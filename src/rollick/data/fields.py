"""Makes a task's prompt, answer and solution from a row and its layout."""

import re
from collections.abc import Mapping
from typing import Any

from rollick.data.layout import Layout
from rollick.data.messages import as_messages, text_of
from rollick.data.rows import Column, as_text, is_nested
from rollick.data.template import Template
from rollick.errors import UsageError
from rollick.records import Message


def read_prompt(row: Mapping[str, Any], layout: Layout) -> tuple[list[Message], bool, str | None]:
    """The prompt, whether it was plain text, and the reply with which its conversation ended."""
    if layout.prompt is None:
        return [{"role": "user", "content": ""}], True, None
    value = layout.prompt.get(row)
    messages, reply = as_messages(value, layout.prompt), None
    if messages is None:
        text = as_text(value)
        if text.strip():
            if layout.before or layout.after:
                parts = [*_passages(row, layout.before, text), text, *_passages(row, layout.after, None)]
                text = "\n\n".join(parts)
            return [{"role": "user", "content": text}], True, None
    else:
        if messages and messages[-1]["role"] == "assistant" and not layout.prefilled:
            last = messages.pop()
            reply = None if last.get("tool_calls") else text_of(last)  # Its text alone is not the reply.
        if any(each["role"] == "user" and as_text(each.get("content") or "").strip() for each in messages):
            return messages, False, reply
    cause = "is empty" if not messages else "has no user message with content"
    raise UsageError(f"The prompt ('{layout.prompt}') {cause}. Fill it in, or remove the row.")


def apply_template(
    prompt: list[Message], template: Template, columns: list[Column], row: Mapping[str, Any]
) -> list[Message]:
    """The prompt with the template in place of its last user message's text."""
    index = max((i for i, each in enumerate(prompt) if each["role"] == "user"), default=None)
    if index is None or not isinstance(text := prompt[index].get("content"), str):
        raise UsageError(
            "prompt_template needs a user message of plain text. Remove the template, or the row."
        )
    return [
        *prompt[:index],
        prompt[index] | {"content": template.fill(columns, row, text)},
        *prompt[index + 1 :],
    ]


def read_gold(row: Mapping[str, Any], layout: Layout, reply: str | None) -> tuple[Any, str | None]:
    """The answer and the solution."""
    worked = layout.solution.get(row) if layout.solution else reply
    if _is_tables_with("role", worked):
        worked = text_of((as_messages(worked, layout.solution) or [])[-1])
    answer: Any = layout.answer.get(row) if layout.answer else worked if layout.answer_from_solution else None
    solution = "" if is_nested(worked) else as_text(worked)
    if getattr(answer, "ndim", 0):
        answer = answer.tolist()
    if is_nested(answer):
        return _span_texts(answer), solution if solution.strip() else None
    text = as_text(answer)
    answer = text.strip()
    last_line = answer.rpartition("\n")[2]
    if "####" in last_line and (marked := re.search(r"(?<![^\s.])####(?!#)\s*(\S.*)", last_line)):
        answer, solution = marked[1], solution or text
    elif layout.answer is None and answer.count("\\boxed{") == 1:
        answer = _boxed(answer) or answer
    return answer or None, solution if solution.strip() else None


def _passages(row: Mapping[str, Any], columns: list[Column], unless_in: str | None) -> list[str]:
    texts = []
    for column in columns:
        value = column.get(row)
        for each in value if isinstance(value, list) else [value]:
            if is_nested(each):
                raise UsageError(
                    f"'{column}' belongs in the prompt but is not text. Place it with 'prompt_template', "
                    "or name the prompt's only column in 'columns'."
                )
            texts.append(as_text(each))
    return [text for text in texts if text.strip() and not (unless_in and text.strip() in unless_in)]


def _is_tables_with(key: str, value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, dict) and key in each for each in value)
    )


def _span_texts(answer: Any) -> Any:
    """SQuAD's answers without their positions. Any other list or table stays as it is."""
    if isinstance(answer, dict) and answer.keys() == {"text", "answer_start"}:
        return answer["text"]
    if _is_tables_with("answer_start", answer) and _is_tables_with("text", answer):
        return [each["text"] for each in answer]
    return answer


def _boxed(text: str) -> str | None:
    text, depth = text.partition("\\boxed{")[2], 1
    for found in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if depth == 0:
            return text[: found.start()].strip()
    return None
