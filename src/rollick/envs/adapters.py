"""Other libraries' environments as rollick's."""

import contextlib
import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from rollick import components
from rollick.envs.base import Step
from rollick.errors import UsageError, one_line, optional
from rollick.records import Task
from rollick.rewards.text import final_text


def gymnasium(
    id: str, actions: list[str] | None = None, render: bool = False, **options: Any
) -> Callable[[], Any]:
    """`actions` names those of a discrete space. With `render`, the model sees the text rendering."""
    library = optional("gymnasium", "agents")
    make = functools.partial(library.make, id, **({"render_mode": "ansi"} if render else {}), **options)
    try:
        with make() as trial:
            space = trial.action_space
    except Exception as error:
        raise UsageError(f"Gymnasium cannot make '{id}': {one_line(error)}") from error
    choices = {}
    if isinstance(space, library.spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        if actions and len(actions) != len(values):
            raise UsageError(f"'{id}' has {len(values)} actions, and `actions` names {len(actions)}.")
        choices = dict(zip(map(str.lower, actions or map(str, values)), values, strict=True))
    return lambda: _Gymnasium(make(), choices, render, isinstance(space, library.spaces.Text))


class _Gymnasium:
    def __init__(self, inner: Any, choices: Mapping[str, int], render: bool, text: bool) -> None:
        self.inner, self._choices, self._render, self._text = inner, choices, render, text
        self._hint = "" if text else f"Answer with a JSON value in {inner.action_space}."
        if choices:
            self._hint = f"Answer with one action: {', '.join(choices)}."

    def reset(self, task: Task, seed: int) -> str:
        seed = int(task.columns.get("seed", seed))
        self.inner.action_space.seed(seed)
        return f"{self._hint}\n{self._shown(self.inner.reset(seed=seed)[0])}".strip()

    def step(self, action: str) -> Step:
        """A reply that names no action plays a random one. Standing still would pay where steps cost."""
        invalid = (chosen := self._read(action)) is None
        observation, reward, ended, truncated, info = self.inner.step(
            self.inner.action_space.sample() if invalid else chosen
        )
        text = f"{self._hint}\n" * invalid + self._shown(observation)
        return Step(
            text, reward, ended, info.get("is_success", info.get("success")), truncated and not ended, invalid
        )

    def close(self) -> None:
        self.inner.close()

    def _read(self, reply: str) -> Any:
        if self._text:
            return reply
        if self._choices:
            # The longest first, since one name may begin with another.
            names = "|".join(map(re.escape, sorted(self._choices, key=len, reverse=True)))
            named = re.findall(rf"(?<![\w-])({names})(?!\w)", final_text(reply).lower())
            return self._choices[named[-1]] if named else None
        with contextlib.suppress(Exception):
            (value,) = self.inner.action_space.from_jsonable([json.loads(final_text(reply))])
            return value if self.inner.action_space.contains(value) else None
        return None

    def _shown(self, observation: Any) -> str:
        if self._render:
            # A colour often marks the agent's place, which brackets can show in plain text.
            observation = re.sub(r"\x1b\[[\d;]*m(.*?)\x1b\[0[\d;]*m", r"[\1]", self.inner.render()).strip(
                "\n"
            )
        elif not isinstance(observation, str):
            observation = json.dumps(observation, default=lambda each: each.tolist())
            observation = re.sub(
                r"-?\d+\.\d{5,}(e-?\d+)?", lambda found: f"{float(found[0]):.4g}", observation
            )
        return observation


def reasoning_gym() -> Callable[[], Any]:
    """Scores one answer by the verifier of the task that the `reasoning-gym` data made."""
    return functools.partial(
        _ReasoningGym, functools.cache(optional("reasoning_gym", "reasoning-gym").get_score_answer_fn)
    )


class _ReasoningGym:
    def __init__(self, verifier: Callable[[str], Any]) -> None:
        self._verifier = verifier

    def reset(self, task: Task, seed: int) -> None:
        self._entry = deepcopy(dict(task.columns))
        if isinstance(self._entry["metadata"], str):
            self._entry["metadata"] = json.loads(self._entry["metadata"])

    def step(self, action: str) -> Step:
        score = self._verifier(self._entry["metadata"]["source_dataset"])(
            final_text(action).strip(), self._entry
        )
        return Step(reward=score, done=True, solved=score >= 1)


def trl(factory: Any) -> Callable[[], Any]:
    """TRL's `environment_factory`: a callable, or a table of them by the column `environment`."""
    if isinstance(factory, Mapping):
        factory = {key: components.find(each, "environment", {}) for key, each in factory.items()}
    return functools.partial(TrlEnv, components.find(factory, "environment", {}))


class TrlEnv:
    """It has no `step`, so a reply without a call ends the episode."""

    inner: Any = None

    def __init__(self, factory: Any) -> None:
        self._factory = factory

    def reset(self, task: Task, seed: int) -> Any:
        chosen = (
            self._factory[task.columns["environment"]]
            if isinstance(self._factory, Mapping)
            else self._factory
        )
        self.inner = chosen()
        methods = inspect.getmembers_static(type(self.inner), inspect.isfunction)
        names = (
            name for name, _ in methods if not name.startswith("_") and name not in ("reset", "get_reward")
        )
        self.tools = [getattr(self.inner, name) for name in names]
        return self.inner.reset(**deepcopy({"prompt": task.prompt, **task.columns}))

    def get_reward(self) -> Any:
        return self.inner.get_reward() if hasattr(self.inner, "get_reward") else None
