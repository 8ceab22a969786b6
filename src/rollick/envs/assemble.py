"""From the `env` key to a function that makes an environment."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from rollick import components
from rollick.envs import adapters
from rollick.envs.browser.env import open_browser
from rollick.envs.browser.settings import Settings as Browser
from rollick.errors import UsageError
from rollick.records import Task

BUILTINS = {
    "browser": Browser,
    "gymnasium": adapters.gymnasium,
    "reasoning-gym": adapters.reasoning_gym,
    "trl": adapters.trl,
}


def load_env(spec: Any, tasks: Iterable[Task], stack: contextlib.ExitStack) -> Callable[[], Any]:
    """What the episodes share, such as a pool of browsers, closes with the stack."""
    name, settings = components.split(spec, "environment")
    found = components.find(name, "environment", BUILTINS)
    what = f"The environment '{getattr(name, '__name__', name)}'"
    if found is Browser:
        return open_browser(components.build(Browser, settings, what), tasks, stack)
    if found in BUILTINS.values():
        return components.build(found, settings, what)
    if not callable(found):
        raise UsageError(
            f"{what} must be a class, or a function that makes one, since each episode gets its own."
        )
    factory = components.prepare(found, settings, what)
    if not inspect.isclass(found):
        return factory
    if (reset := getattr(found, "reset", None)) is None:
        raise UsageError(f"{what} needs a method reset(task, seed), and step(action) or `tools`.")
    if hasattr(found, "action_space") and "task" not in inspect.signature(reset).parameters:
        raise UsageError(
            f"{what} is Gymnasium's. Register it, and use the environment 'gymnasium' with its id."
        )
    return functools.partial(adapters.TrlEnv, factory) if _takes_a_row(reset) else factory


def _takes_a_row(reset: Callable[..., Any]) -> bool:
    """TRL's `reset` takes a row's columns, where rollick's takes a `task` and a `seed`."""
    parameters = inspect.signature(reset).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if "task" not in parameters:
        return bool(parameters.keys() - {"self", "seed"})
    return takes_any and "seed" not in parameters
