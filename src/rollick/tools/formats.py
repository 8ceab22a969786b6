"""How tools are explained, calls are read, and results are shown."""

import json
import re
from collections.abc import Sequence
from typing import Any

from rollick.engines import Until
from rollick.errors import UsageError, one_line
from rollick.models.chat import Chat, Schemas
from rollick.records import Call, Message, Turn
from rollick.tools.base import Tool

MAX_CALLS = 32
"""In one turn. Further ones are not read."""

_OPENING = r"```(?:py|python)?\n"
_OTHER_BLOCK = r"```(?!(?:py|python)\n)\w+\n.*?```"  # Its closing fence opens nothing.
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_PROBE = {
    "type": "function",
    "function": {"name": "probe", "description": "", "parameters": {"type": "object", "properties": {}}},
}


class Format:
    """The format of a dialogue without tools, and the base of the others."""

    name = ""
    schemas: Schemas = ()
    """For the chat template."""
    instructions = ""
    system = True
    """Whether they can go in a system message. Otherwise they open the first one."""
    stop: tuple[str, ...] = ()
    until: Until | None = None
    call: re.Pattern[str] | None = None
    """Finds a call in an expert's text."""
    result = ""
    """What opens a tool's result."""

    def read(self, turn: Turn) -> tuple[Message, list[Call]]:
        """The reply as a message, and its calls. One that cannot be read has `failed`, and says why."""
        return {"role": "assistant", "content": turn.text}, []

    def introduced(self, messages: list[Message]) -> list[Message]:
        """The conversation with the instructions."""
        if not self.instructions:
            return list(messages)
        first, *rest = messages
        if first["role"] == "system":
            return [{**first, "content": f"{first['content']}\n\n{self.instructions}"}, *rest]
        if self.system:
            return [{"role": "system", "content": self.instructions}, *messages]
        return [{**first, "content": f"{self.instructions}\n\n{first['content']}"}, *rest]

    def shown(self, messages: list[Message]) -> list[Message]:
        """The conversation as the chat template gets it."""
        return messages

    def split(self, solution: str) -> list[str]:
        """An expert's text as the replies that it consists of."""
        if self.call is None:
            return [solution]
        parts = []
        while found := self.call.search(solution):
            parts.append(solution[: found.end()].strip())
            solution = solution[found.end() :]
        return [*parts, solution.strip()] if solution.strip() else parts


class Native(Format):
    """The chat template's own. The tokenizer's response template reads it, or else it must be JSON."""

    name = "native"

    def __init__(self, chat: Chat, schemas: Schemas) -> None:
        self._chat, self.schemas = chat, schemas
        self._marker: str | None = None
        asked: list[Message] = [{"role": "user", "content": "Q"}]
        if not chat.templated or "probe" not in chat.render(asked, [_PROBE]):
            raise UsageError(
                "The model's chat template does not take tools. Set tool_format to tags or code."
            )
        if not getattr(chat.tokenizer, "response_template", None):
            self._marker = _marker_of(chat, asked)

    def read(self, turn: Turn) -> tuple[Message, list[Call]]:
        message: Message = {"role": "assistant", "content": turn.text}
        if self._marker is None:
            try:
                parsed = self._chat.tokenizer.parse_response(
                    turn.output_ids, prefix=turn.prompt_ids, tools=list(self.schemas)
                )
                calls = [_call(each["function"]) for each in parsed.get("tool_calls") or ()][:MAX_CALLS]
                message = {"content": "", **parsed, "role": "assistant"} if calls else message
            except Exception as error:
                calls = [_unreadable(error)]
        else:
            ids = turn.output_ids[:-1] if turn.output_ids[-1] in self._chat.stop_ids else turn.output_ids
            text = self._chat.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
            before, calls = _json_calls(text, self._marker)
            message = {"role": "assistant", "content": before.strip()} if calls else message
        if not calls or any(call.failed for call in calls):  # A template cannot write a broken call.
            return {"role": "assistant", "content": turn.text}, calls
        functions = ({"name": call.name, "arguments": call.arguments} for call in calls)
        listed = [
            {"id": call_id(at), "type": "function", "function": each} for at, each in enumerate(functions)
        ]
        message |= {"tool_calls": listed}
        try:
            self._chat.apply([{"role": "user", "content": "Q"}, message], self.schemas)
        except Exception as error:  # As where a template allows only one call a turn.
            return {"role": "assistant", "content": turn.text}, [_unreadable(error)]
        return message, calls


class Tags(Format):
    """`<search>a query</search>`, or JSON arguments between the tags. Results come back as the user's."""

    name = "tags"
    call: re.Pattern[str]
    result = "<result>"
    stop = (result,)  # The model has begun to make one up.

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        names = "|".join(map(re.escape, self._tools))
        self.call = re.compile(rf"<({names})>(.*?)(</\1>|\Z)", re.S)
        lines = [
            f"<{t.name}>{_outline(t)}</{t.name}> {' '.join(t.description.split())}".strip() for t in tools
        ]
        self.instructions = "\n".join(
            ["You can call these tools. Each result comes back in <result> tags.", *lines]
        )

    def read(self, turn: Turn) -> tuple[Message, list[Call]]:
        found = self.call.findall(turn.text.rpartition("</think>")[2])[:MAX_CALLS]
        return super().read(turn)[0], [self._call(*each) for each in found]

    def _call(self, name: str, body: str, closing: str) -> Call:
        sole = self._tools[name].sole_text
        if not closing:
            return _unreadable(f"</{name}> is missing", name)
        try:
            arguments = json.loads(body.strip() or "{}")
        except (ValueError, RecursionError) as error:
            arguments = error
        if sole and not (isinstance(arguments, dict) and sole in arguments):
            return Call(name=name, arguments={sole: body.strip()})
        if isinstance(arguments, Exception):
            return _unreadable(arguments, name)
        return _call({"name": name, "arguments": arguments})

    def shown(self, messages: list[Message]) -> list[Message]:
        result: list[Message] = []
        for before, message in zip([{}, *messages], messages, strict=False):
            if message["role"] != "tool":
                # Only an agent's own history has these.
                calls = (each["function"] for each in message.get("tool_calls", ()))
                written = "".join(f"<{c['name']}>{json.dumps(c['arguments'])}</{c['name']}>" for c in calls)
                result.append({"role": message["role"], "content": message["content"] + written})
                continue
            earlier = result.pop()["content"] + "\n" if before.get("role") == "tool" else ""
            result.append({"role": "user", "content": f"{earlier}<result>{message['content']}</result>"})
        return result


class Code(Format):
    """A fenced block ends the reply. Its output follows in the same message, and the model writes on."""

    name = "code"
    result = "Code execution result:"
    instructions = "You can run Python. Write it in a ```python block, and what it prints is shown to you."
    until: Until = Until(
        re.compile(rf"\A(?>{_OTHER_BLOCK}|(?!{_OPENING}).)*+{_OPENING}(.*?)\n```", re.S), "```"
    )
    call = until.pattern

    def __init__(self, tools: Sequence[Tool]) -> None:
        if len(tools) != 1 or not tools[0].sole_text:
            raise UsageError("The tool_format code is for a single tool that takes one text. Use tags.")
        self._name, self._parameter = tools[0].name, tools[0].sole_text

    def read(self, turn: Turn) -> tuple[Message, list[Call]]:
        found = self.until.pattern.search(turn.text)
        calls = [Call(name=self._name, arguments={self._parameter: found[1]})] if found else []
        return super().read(turn)[0], calls

    def shown(self, messages: list[Message]) -> list[Message]:
        result: list[Message] = []
        for message in messages:
            text = message["content"]
            if message["role"] == "tool":
                text = f"\n{self.result} {text}\n" if text else "\n"
            if message["role"] in ("tool", "assistant") and result and result[-1]["role"] == "assistant":
                result.append({"role": "assistant", "content": result.pop()["content"] + text})
            else:
                result.append(message)
        return result


def choose(
    name: str, chat: Chat, tools: Sequence[Tool], instructions: str | None, code: bool = True
) -> Format:
    if not tools:
        return Format()
    if name in ("auto", "native"):
        try:
            return Native(chat, [tool.schema for tool in tools])
        except UsageError:
            if name == "native":
                raise
        name = "code" if code and [tool.name for tool in tools] == ["python"] else "tags"
    chosen = Code(tools) if name == "code" else Tags(tools)
    chosen.system = chat.takes_system
    if instructions is not None:
        chosen.instructions = instructions
    return chosen


def call_id(index: int) -> str:
    return f"call{index:05}"  # Mistral's templates want nine letters and digits.


def _marker_of(chat: Chat, asked: list[Message]) -> str:
    """What the template writes before a call's JSON, such as `<tool_call>`."""
    call = {"id": call_id(0), "type": "function", "function": {"name": "probe", "arguments": {"key": 1}}}
    plain, called = (
        chat.apply([*asked, {"role": "assistant", **reply}], [_PROBE])
        for reply in ({"content": "\0"}, {"content": "", "tool_calls": [call]})
    )
    start = next((at for at, (a, b) in enumerate(zip(plain, called, strict=False)) if a != b), len(plain))
    marker = re.split(r"\[?\s*\{", called[start:], maxsplit=1)[0].strip()
    if _json_calls(called[start:], marker)[1] != [Call(name="probe", arguments={"key": 1})]:
        raise UsageError(
            "The model's tool calls are not JSON, and its tokenizer has no response_template for them. "
            "Pass a tokenizer that has one, or set tool_format to tags."
        )
    return marker


def _json_calls(text: str, marker: str) -> tuple[str, list[Call]]:
    """The text before the first call, and the calls. Without a marker, a call is a whole reply."""
    thinking, closing, reply = text.rpartition("</think>")
    start = re.compile(
        re.escape(marker) + r"\s*" if marker else r'\A\s*(?:<\|\w+\|>)?(?=\[?\s*\{\s*"(?:name|type)")'
    )
    calls: list[Call] = []
    first, at = start.search(reply), 0
    while len(calls) < MAX_CALLS and (found := start.search(reply, at)):
        try:
            value, at = json.JSONDecoder().raw_decode(reply, found.end())
            calls += map(_call, value if isinstance(value, list) and value else [value])
        except (ValueError, RecursionError) as error:
            calls.append(_unreadable(error))
            at = found.end() + 1
    return thinking + closing + reply[: first.start() if first else None], calls[:MAX_CALLS]


def _call(value: Any) -> Call:
    if not isinstance(value, dict) or not isinstance(name := value.get("name"), str):
        return _unreadable("it needs a name and arguments")
    if _SURROGATE.search(name):  # First, since a failed call keeps its name.
        return _unreadable("it holds half of a character")
    arguments = value.get("arguments", value.get("parameters", {}))
    if not isinstance(arguments, dict):
        return _unreadable("its arguments must be a JSON object", name)
    if _too_deep(arguments):
        return _unreadable("its arguments are nested more than 32 deep", name)
    if _SURROGATE.search(json.dumps(arguments, ensure_ascii=False, default=str)):
        return _unreadable("it holds half of a character")
    return Call(name=name, arguments=arguments)


def _too_deep(value: Any, room: int = 32) -> bool:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(not room or _too_deep(each, room - 1) for each in inside)


def _unreadable(why: Exception | str, name: str = "") -> Call:
    cause = why if isinstance(why, str) else one_line(why, 120)
    return Call(name=name, result=f"Error: the call cannot be read: {cause}.", failed=True)


def _outline(tool: Tool) -> str:
    properties = tool.parameters.get("properties", {})
    if tool.sole_text and len(properties) == 1:
        return tool.sole_text
    return json.dumps(
        {name: each.get("description") or each.get("type", "any") for name, each in properties.items()}
    )
