"""What run.json records, and whether a resume still describes the same run."""

import dataclasses
import hashlib
import importlib.metadata
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollick.config import TABLES, Config, Role
from rollick.errors import UsageError
from rollick.layers import CODE, is_table

OBJECT = "<Python object "
"""Begins the description that stands in run.json for what JSON cannot hold."""

_FREE = {
    *("out", "resume", "steps", "epochs", "max_episodes", "save_every", "keep_checkpoints", "eval_every"),
    *("log_episodes", "compress_episodes", "quiet", "trackers", "callbacks"),
    *("resources", "gradient_checkpointing", "trust_remote_code"),
    *("model", "tokenizer", "data", "eval_data"),  # Compared by their fingerprints, so they may move.
}


def describe_config(config: Config) -> dict[str, Any]:
    loose = {key for key, field in type(config).model_fields.items() if field.annotation is Any}
    stored = config.model_dump(mode="json", exclude={*loose, "stages", "roles"})
    given = {
        key: describe_value(getattr(config, key), rows="data" in key)
        for key in type(config).model_fields
        if key not in stored
    }
    given["roles"] = {
        name: role.model_dump(mode="json", exclude={"reward"})
        | {"reward": describe_value(role.reward, False)}
        for name, role in config.roles.items()
    }
    return {**given, **stored}


def describe_value(value: Any, rows: bool) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if is_table(value):
        return {
            key: describe_value(each, rows or key in ("data", "eval_data", "corpus"))
            for key, each in value.items()
        }
    if isinstance(value, list | tuple) and not rows:
        return [describe_value(each, rows) for each in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"{OBJECT}{_spelled(value)}>"
    return f"{OBJECT}{getattr(value, '__name__', type(value).__name__)}>"


def _spelled(value: Any) -> str:
    """Like `repr`, without addresses, and without default fields, since a later release may add one."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))
    chosen = []
    for field in (each for each in dataclasses.fields(value) if each.repr):
        usual = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if (text := _spelled(getattr(value, field.name))) != _spelled(usual):
            chosen.append(f"{field.name}={text}")
    return f"{type(value).__name__}({', '.join(chosen)})"


def holds_object(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(holds_object, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.startswith(OBJECT)


def versions() -> dict[str, str]:
    packages = ("rollick", "torch", "transformers", "peft", "math-verify", "numpy")
    return {
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in packages},
    }


def stamp(model: str) -> str:
    """Tells models apart without loading them: a folder by the ends of its weights' files."""
    digest = hashlib.sha256(b"" if os.path.isdir(model) else model.encode())
    for folder in (Path(model), Path(model, "model")):
        for path in sorted(folder.glob("*.safetensors")):
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - 2**20, 0))
                digest.update(file.read())
    return digest.hexdigest()


def check_same_run(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Names every difference that a resume must not have. Fingerprints not yet known are passed over."""
    was, now = _binding(stored["config"]), _binding(current["config"])
    differences = [f"{key} was {old!r} and is now {new!r}" for key, old, new in _differing(was, now)]
    differences += [
        f"the content of {key} has changed"
        for key, value in current["fingerprints"].items()
        if value != "" and stored["fingerprints"].get(key, "") not in ("", value)
    ]
    if differences:
        raise UsageError(
            f"Cannot resume, because this is not the same run: {'; '.join(differences)}. "
            "Change that back, or start a new run from this one's checkpoint as its `model`."
        )


def _binding(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that a resume must keep. One that did not exist when the run began has its default."""
    defaults, role = describe_config(Config()), Role().model_dump(mode="json")
    whole = {**defaults, **config}
    whole |= {table: defaults[table] | whole[table] for table in TABLES}
    whole["roles"] = {name: role | own for name, own in whole["roles"].items()}
    return {key: _portable(key, whole[key]) for key in defaults if key not in _FREE}


def _portable(key: str, value: Any) -> Any:
    """A component's files by their names alone, so that a project can move."""
    if key not in (*CODE, "stages", "roles"):
        return value
    if isinstance(value, dict):
        return {name: _portable(key, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_portable(key, each) for each in value]
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def _differing(old: Any, new: Any, path: str = "") -> list[tuple[str, Any, Any]]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [(path, old, new)]
    prefix = f"{path}." if path else ""
    return [found for key in {**old, **new} for found in _differing(old.get(key), new.get(key), prefix + key)]
