"""Scores an SQL query by its result."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rollick import databases
from rollick.records import Task

Rows = list[tuple[Any, ...]]


def sql(
    completion: str,
    answer: str | Sequence[str],
    database: str,
    timeout: float = 5,
    *,
    task: Task | None = None,
) -> float:
    """1 if the reply's query gives the rows of a gold query, in any order of columns, else 0.

    The order of rows counts if the gold query ends in ORDER BY. `;` separates alternative gold queries.
    """
    path, golds, failure = databases.locate(database, task.columns if task else {}), [], "there is none"
    for gold in (
        each for text in ([answer] if isinstance(answer, str) else answer) for each in _statements(text)
    ):
        try:
            golds.append((_rows(path, gold, timeout), _is_ordered(gold)))
        except sqlite3.Error as error:
            failure = str(error)
    if not golds:
        raise ValueError(f"no gold query runs: {failure}")
    try:
        given = _rows(path, query_in(completion), timeout)
    except sqlite3.Error:
        return 0.0
    return float(any(_same(given, rows, ordered, []) for rows, ordered in golds))


def query_in(completion: str) -> str:
    """The content of the last answer tags or fenced block, or else the whole reply."""
    text = completion.rpartition("</think>")[2]
    for pattern in (r"<answer>(.*?)</answer>", r"```(?:sql(?:ite)?\b)?(.*?)```"):
        text = (re.findall(pattern, text, re.S | re.I) or [text])[-1]
    return text.strip()


def _statements(text: str) -> Iterator[str]:
    statement = ""
    for part in text.split(";"):
        if sqlite3.complete_statement(statement := f"{statement}{part};"):
            yield from [statement] if statement.strip("; \n\t") else []
            statement = ""
    yield from [statement] if statement else []


def _rows(path: Any, query: str, timeout: float) -> Rows:
    rows = databases.run(path, query, timeout, databases.MAX_ROWS + 1)[1]
    if len(rows) > databases.MAX_ROWS:
        raise sqlite3.DataError(f"the result has more than {databases.MAX_ROWS:,} rows")
    return [tuple(_rounded(each) for each in row) for row in rows]


def _rounded(value: Any) -> Any:
    return float(f"{value:.9g}") if isinstance(value, float) and not value.is_integer() else value


def _is_ordered(query: str) -> bool:
    outer, count = re.sub(r"'[^']*'", "", query), 1
    while count:
        outer, count = re.subn(r"\([^()]*\)", "", outer)
    return bool(re.search(r"\border\s+by\b", outer, re.I))


def _same(given: Rows, gold: Rows, ordered: bool, chosen: list[int]) -> bool:
    """Whether `chosen`, the given columns matched to the gold's first ones, extends to a match of all."""
    if not given or not gold or len(given) != len(gold) or len(given[0]) != len(gold[0]):
        return given == gold
    collect: Any = list if ordered else Counter
    if collect(tuple(row[at] for at in chosen) for row in given) != collect(
        row[: len(chosen)] for row in gold
    ):
        return False
    # Equal columns are tried once.
    left = {tuple(row[at] for row in given): at for at in range(len(given[0])) if at not in chosen}
    return not left or any(_same(given, gold, ordered, [*chosen, at]) for at in left.values())
