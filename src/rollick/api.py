"""`rollick.train`, `rollick.dry_run` and `rollick.evaluate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollick import settings, stages
from rollick.errors import UsageError
from rollick.layers import INTERACTION, Layer, is_table, merge
from rollick.runs.manifest import holds_object
from rollick.runs.run import Run

if TYPE_CHECKING:
    from rollick.evaluation import Evaluation

_EVAL_KEYS = {key: key for key in ("samples", "temperature", "top_p", "max_new_tokens", "limit")} | {
    "group_size": "samples"
}


def train(config: str | os.PathLike[str] | None = None, *, recipe: str | None = None, **keys: Any) -> Run:
    """Trains a model and returns its run folder.

    `keys` are those of docs/configuration.md. They override the TOML file `config`, which overrides
    the packaged `recipe`. A model passed as an object is trained in place. Ctrl-C saves a checkpoint
    and then raises `KeyboardInterrupt`.
    """
    resolved = settings.resolve(config, recipe, keys)
    from rollick.launch import run_training  # Imports torch, so it comes after the checks.

    return run_training(resolved)


def dry_run(config: str | os.PathLike[str] | None = None, *, recipe: str | None = None, **keys: Any) -> None:
    """Prints one small batch of what `train` would do with these arguments, and its time and memory.

    Nothing is kept, and a model passed as an object is copied first.
    """
    resolved = settings.resolve(config, recipe, keys)
    from rollick.rehearsal import rehearse

    rehearse(resolved)


def evaluate(
    config: str | os.PathLike[str] | None = None, *, recipe: str | None = None, **keys: Any
) -> "Evaluation":
    """Scores a model on `data`, or else on the `eval_data` of a run description.

    It takes the keys of `train`. Given here, `samples` (or `group_size`), `temperature`, `top_p`,
    `max_new_tokens` and `limit` are those of the `eval` table. A run folder as `config` stands for
    its settings and its trained model.
    """
    own = {_EVAL_KEYS[key]: keys.pop(key) for key in list(keys) if key in _EVAL_KEYS}
    if isinstance(table := keys.get("eval", {}), dict):
        keys["eval"] = own | table
    layers = settings.given_layers(None, recipe, {})
    if config is not None:
        layers = (
            [_stored(Run(config), keys)]
            if Path(config).is_dir()
            else settings.given_layers(config, recipe, {})
        )
    base, (chosen,) = merge(*layers), settings.given_layers(None, None, keys)
    if "data" in keys and (not is_table(keys["data"]) or "name" in keys["data"]):
        base["data"] = None  # The training data's settings, such as its rows, are not this data's.
    given = merge(base, chosen)
    is_training_data = given.get("eval_data") is None and "data" not in keys
    if given.get("eval_data") is None or ("data" in keys and "eval_data" not in keys):
        given["eval_data"] = given.get("data")
    resolved = settings.with_method_defaults(given)
    from rollick.launch import run_evaluation

    return run_evaluation(resolved, is_training_data)


def _stored(run: Run, keys: dict[str, Any]) -> Layer:
    """A run's settings. What it was given as Python objects must be given again, if it changes the score."""
    config = run.config
    needed = {"reward", *INTERACTION, *([] if "data" in keys else ["eval_data"])}
    needed |= {"method"} if config.get("tools") or config.get("env") else set()
    roles = config["roles"] = config.get("roles", {})
    for name, role in roles.items():
        role |= {"model": str(path)} if (path := run.model_path / name).is_dir() else {}
        role |= {"reward": None} if holds_object(role["reward"]) else {}  # It changes only its own figure.
    if lost := sorted(key for key in needed - keys.keys() if holds_object(config.get(key))):
        raise UsageError(f"This run was given its {' and '.join(lost)} as Python objects. Pass them again.")
    kept = {key: value for key, value in config.items() if not holds_object(value)}
    kept |= stages.with_folders(kept, run.folder, config.get("stages", ()))
    return {**kept, "model": str(run.folder), "tokenizer": None}
