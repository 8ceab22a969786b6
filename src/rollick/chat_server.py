"""A client for a model behind an OpenAI-compatible server."""

import asyncio
import functools
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx

from rollick.errors import RollickError, UsageError, one_line

_LONGEST_PAUSE = 30.0


@dataclass(frozen=True)
class Access:
    url: str
    key_env: str | None
    concurrency: int = 16
    retries: int = 4
    backoff: float = 1.0
    deadline: float = 120.0


def as_words(text: str) -> str:
    """The server's tokenizer is unknown, so this breaks the usual shape of a control token."""
    return re.sub(r"<(?=[|｜])", "<\u200b", text.encode(errors="replace").decode())


class ChatServer:
    """The key is read from the environment for each request, and kept nowhere."""

    def __init__(self, who: str, settings: Access) -> None:
        self._who, self._settings = who, settings
        try:
            parts = urlsplit(settings.url)
            _ = parts.port  # Reading it checks it.
        except ValueError:  # Its message may quote a password.
            raise UsageError(f"The {who}'s 'url' has a host or a port that cannot be read.") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError(f"The {who}'s 'url' must start with http:// or https:// and name a host.")
        if "@" in parts.netloc:
            raise UsageError(f"The {who}'s 'url' is stored with the run, so give its password by 'key_env'.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self._url = parts._replace(path=f"{path}/chat/completions").geturl()
        self._nearby = parts.hostname in ("localhost", "127.0.0.1", "::1")
        self._slots: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None
        self._key()

    async def complete(self, body: dict[str, Any]) -> tuple[str, bool]:
        """The reply, and whether it was cut off."""
        loop, deadline = asyncio.get_running_loop(), self._settings.deadline
        if self._slots is None or self._slots[0] is not loop:
            self._slots = loop, asyncio.Semaphore(self._settings.concurrency)
        try:
            async with self._slots[1], asyncio.timeout(deadline):
                response = await self._post(body)
        except TimeoutError:
            raise RollickError(f"the {self._who}'s server gave no reply in {deadline:g} seconds") from None
        try:
            choice = response.json()["choices"][0]
            cut = choice.get("finish_reason") == "length"
            text = (choice.get("message", {}).get("content") or "") if cut else choice["message"]["content"]
            return self._redacted(text + ""), cut
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RollickError(f"the {self._who}'s server sent no message: {self._shown(response)}") from None

    async def _post(self, body: dict[str, Any]) -> Any:
        wanted, key = self._settings, self._key()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        async with httpx.AsyncClient(timeout=None, verify=_tls(), trust_env=not self._nearby) as client:
            for attempt in range(wanted.retries + 1):
                pause = min(wanted.backoff * 2 ** min(attempt, 20), _LONGEST_PAUSE)
                try:
                    response = await client.post(self._url, json=body, headers=headers)
                except httpx.TransportError as error:
                    cause = self._redacted(one_line(error, 10**6))[:200]
                else:
                    if response.is_success:
                        return response
                    cause = f"HTTP {response.status_code}: {self._shown(response)}"
                    if response.status_code != 429 and response.status_code < 500:
                        break
                    if (asked := response.headers.get("Retry-After", "")).isdecimal():
                        pause = max(pause, float(asked))
                if attempt < wanted.retries:
                    await asyncio.sleep(pause)
        raise RollickError(f"the {self._who}'s server failed on attempt {attempt + 1}: {cause}")

    def _key(self) -> str:
        if not self._settings.key_env:
            return ""
        key = os.environ.get(self._settings.key_env, "").strip()
        if not re.fullmatch(r"[!-~]+", key):  # The setting is not shown: it may be the key itself.
            raise UsageError(
                f"The {self._who}'s 'key_env' must be the name of an environment variable that holds the "
                "key. That variable is not set, or holds something else."
            )
        return key

    def _redacted(self, text: str) -> str:
        return text.replace(key, "[key]") if (key := self._key()) else text

    def _shown(self, response: Any) -> str:
        # A refusal may quote a part of the key.
        return (
            "check 'key_env'" if response.status_code in (401, 403) else self._redacted(response.text)[:160]
        )


@functools.cache
def _tls() -> Any:
    return httpx.create_ssl_context()
