"""Post-train language models and agents with reinforcement learning."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollick import gui, methods, rewards, sandbox
    from rollick.api import dry_run, evaluate, train
    from rollick.comparison.api import compare
    from rollick.comparison.report import Comparison
    from rollick.context import Context
    from rollick.envs import Env, Step
    from rollick.errors import RollickError, UsageError
    from rollick.evaluation import Evaluation
    from rollick.pictures import Picture
    from rollick.records import Call, Episode, Group, Task, Turn, View
    from rollick.rollouts.scene import Scene
    from rollick.runs.run import Run
    from rollick.tools import ToolError
    from rollick.watching.callbacks import Callback, EarlyStopping

__version__ = "0.1.0"

__all__ = [
    "Call",
    "Callback",
    "Comparison",
    "Context",
    "EarlyStopping",
    "Env",
    "Episode",
    "Evaluation",
    "Group",
    "Picture",
    "RollickError",
    "Run",
    "Scene",
    "Step",
    "Task",
    "ToolError",
    "Turn",
    "UsageError",
    "View",
    "compare",
    "dry_run",
    "evaluate",
    "gui",
    "methods",
    "rewards",
    "sandbox",
    "train",
]

# Names load at first use, so that `import rollick` and `rollick --help` stay quick.
_HOMES = {
    **dict.fromkeys(("train", "dry_run", "evaluate"), "api"),
    **dict.fromkeys(("RollickError", "UsageError"), "errors"),
    **dict.fromkeys(("Call", "Episode", "Group", "Task", "Turn", "View"), "records"),
    **dict.fromkeys(("Env", "Step"), "envs"),
    **dict.fromkeys(("Callback", "EarlyStopping"), "watching.callbacks"),
    "compare": "comparison.api",
    "Comparison": "comparison.report",
    "Context": "context",
    "Picture": "pictures",
    "ToolError": "tools",
    "Evaluation": "evaluation",
    "Run": "runs.run",
    "Scene": "rollouts.scene",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"rollick.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"rollick.{name}")
    raise AttributeError(f"module 'rollick' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
