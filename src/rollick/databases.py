"""Read-only SQLite with a deadline, for the `sql` tool and the `sql` reward."""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollick.data.decoding import decode, read_bytes
from rollick.errors import suggest
from rollick.paths import expanded

MAX_ROWS, MAX_VALUE_BYTES, MAX_RESULT_BYTES = 100_000, 1_000_000, 64 * 2**20
NAME_COLUMNS = ("db_name", "db_id", "database")

_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".sql")
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_PRAGMAS = {"table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list"}


def locate(database: str, columns: Mapping[str, Any]) -> Path:
    """`database` if it is a file. In a folder, the file that the task's row names."""
    if (path := expanded(database)).is_file():
        return path
    if not path.is_dir():
        raise ValueError(f"there is no database file or folder {database}")
    name, found = (
        next((str(columns[key]) for key in NAME_COLUMNS if key in columns), None),
        _files(path.resolve()),
    )
    if name is None:
        raise ValueError(
            f"{database} is a folder, so a column {' or '.join(NAME_COLUMNS)} must name a database"
        )
    if name not in found:
        raise ValueError(f"{database} holds no database '{name}'. {suggest(name, found).rstrip('.')}")
    return found[name]


def run(
    path: Path, query: str, timeout: float, rows: int = MAX_ROWS
) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Column names and up to `rows` rows. A query that fails, writes or is late raises `sqlite3.Error`."""
    with contextlib.closing(_connect(path)) as connection:
        deadline, result, size = time.monotonic() + timeout, list[tuple[Any, ...]](), 0
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, 500)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 500)
        connection.set_authorizer(_only_reading)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 200)
        try:
            cursor = connection.execute(query)
            while len(result) < rows and (row := cursor.fetchone()) is not None:
                result.append(row)
                if (
                    size := size + sum(len(each) if isinstance(each, str | bytes) else 8 for each in row)
                ) > MAX_RESULT_BYTES:
                    raise sqlite3.DataError(f"the result has more than {MAX_RESULT_BYTES >> 20} MiB")
        except (sqlite3.Error, ValueError) as error:
            late = time.monotonic() > deadline
            raise sqlite3.Error(f"no result after {timeout:g} seconds" if late else str(error)) from error
        if cursor.description is None:
            raise sqlite3.Error("this is not a query")
        return [each[0] for each in cursor.description], result


def _only_reading(action: int, first: str | None, *_: str | None) -> int:
    allowed = action in _READING or (action == sqlite3.SQLITE_PRAGMA and (first or "").lower() in _PRAGMAS)
    # SQLite asks this to set up json_each and its like. The schema cannot be written all the same.
    allowed |= (action, first) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _connect(path: Path) -> sqlite3.Connection:
    """Raises `ValueError` for a file that is no database, since that is not the query's fault."""
    try:
        if path.suffix.lower() == ".sql":
            connection = sqlite3.connect(":memory:")
            connection.deserialize(_loaded(path, path.stat().st_mtime_ns))
        else:
            connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
        connection.execute("SELECT count(*) FROM sqlite_master")
    except (sqlite3.Error, OSError) as error:
        raise ValueError(f"SQLite cannot read {path}: {error}") from error
    return connection


@functools.lru_cache(maxsize=256)
def _loaded(script: Path, changed: int) -> bytes:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.executescript(decode(read_bytes(script)[0], str(script), None)[0])
        return connection.serialize()


@functools.cache
def _files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for suffix in reversed(_SUFFIXES) for path in sorted(folder.rglob(f"*{suffix}"))}
