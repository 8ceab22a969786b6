"""A judge behind an OpenAI-compatible server."""

from typing import TYPE_CHECKING

from rollick.chat_server import Access, ChatServer, as_words

if TYPE_CHECKING:
    from rollick.rewards.judge import Judge


class JudgeServer:
    def __init__(self, judge: "Judge") -> None:
        limits = judge.concurrency, judge.retries, judge.backoff, judge.timeout
        self._judge = judge
        self._server = ChatServer("judge", Access(judge.url or "", judge.key_env, *limits))

    async def write(self, request: str) -> str | None:
        judge = self._judge
        body = {
            "model": str(judge.model),
            "messages": [{"role": "user", "content": as_words(request)}],
            "max_tokens": judge.max_new_tokens,
            "temperature": judge.temperature,
            **({"chat_template_kwargs": judge.chat_template_kwargs} if judge.chat_template_kwargs else {}),
        }
        text, cut = await self._server.complete(body)
        return None if cut else text
