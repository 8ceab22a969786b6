"""The built-in methods by name."""

import inspect
from collections.abc import Callable

from rollick.methods.base import Method
from rollick.methods.papers import (
    agents,
    baselines,
    basic,
    budgets,
    diffusion,
    feedback,
    guided,
    lagged,
    objectives,
    screens,
)

_MODULES = (
    basic,
    feedback,
    guided,
    budgets,
    objectives,
    baselines,
    lagged,
    diffusion,
    agents,
    screens,
)
METHODS: dict[str, Callable[..., Method]] = {
    function().name: function
    for module in _MODULES
    for name, function in vars(module).items()
    if inspect.isfunction(function)
    and function.__module__ == module.__name__
    and function.__annotations__.get("return") is Method
    and not name.startswith("_")
}
