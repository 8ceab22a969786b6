"""Scores a program by running tests on it."""

import ast
import functools
import re
import statistics
import textwrap
import warnings
from collections.abc import Sequence

from rollick import sandbox
from rollick.errors import one_line

_FUTURE = re.compile(r"^from __future__ import .*$", re.M)
_FENCE = re.compile(
    r"^([ \t]*)```[ \t]*([\w+-]*)[^\n`]*\n(.*?)^[ \t]*```|```(py|python)\n(.*?)```", re.M | re.S
)


def code_tests(
    completion: str,
    tests: Sequence[str] | str,
    timeout: float = 10,
    *,
    prelude: str = "",
    memory_mb: int = 1024,
    unsafe_no_isolation: bool = False,
) -> float:
    """1 if the reply's code passes every test, else 0. `tests` are assert statements, or scripts.

    The program and the tests each run their own copy of `prelude` first.
    """
    code, listed = program_in(completion), checked_tests(tests)
    if prelude:  # Future imports must come first.
        code = "\n".join([*_FUTURE.findall(code), prelude, _FUTURE.sub("", code)])
    result = sandbox.run_tests(
        code, [prelude, *listed], timeout, memory_mb=memory_mb, unsafe_no_isolation=unsafe_no_isolation
    )
    return float(result.ok)


def formatted_code(
    completion: str,
    tests: Sequence[str] | str,
    timeout: float = 5,
    *,
    prelude: str = "",
    memory_mb: int = 1024,
    unsafe_no_isolation: bool = False,
) -> float:
    """DiffuCoder's: twice the share of tests passed, each run alone, plus half the format's score.

    The format scores 1 if the reply ends with its only Python block and a newline, 0.5 if that block
    does not parse, and otherwise 0. Tests run only if it scores 1.
    """
    listed = separate_tests(tests)
    found = re.search(r"```python\n(.*)```\n\Z", completion, re.S)
    if not found or completion.count("```") != 2:
        return 0.0
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(found[1])
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return 0.25
    score = functools.partial(
        code_tests, prelude=prelude, memory_mb=memory_mb, unsafe_no_isolation=unsafe_no_isolation
    )
    return 2 * statistics.fmean(score(found[1], [each], timeout) for each in listed) + 0.5


def separate_tests(tests: Sequence[str] | str) -> list[str]:
    return [checked_tests([each])[0] for each in checked_tests(tests)]


def program_in(completion: str) -> str:
    """The last Python block that defines something, or else the last one, or else the whole reply."""
    reply = completion.rpartition("</think>")[2].replace("\r\n", "\n")
    found = ((each[2] or each[4] or "", each[3] or each[5] or "") for each in _FENCE.finditer(reply))
    blocks = [
        textwrap.dedent(body) for kind, body in found if kind.lower() in ("", "py", "python", "python3")
    ]
    defining = [block for block in blocks if re.search(r"^(async def|def|class) ", block, re.M)]
    return (defining or blocks or [reply])[-1]


def checked_tests(tests: Sequence[str] | str) -> list[str]:
    """Tests that are broken or check nothing are the data's fault, so they raise and never score."""
    try:
        if isinstance(tests, str) and tests.lstrip().startswith("["):  # A list in a CSV cell.
            tests = ast.literal_eval(tests.strip())
        listed = [tests] if isinstance(tests, str) else list(tests or ())
        statements = [each for test in listed for each in ast.parse(test).body]
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(f"the tests are not Python source ({one_line(error, 100)})") from error
    source = "\n".join(listed)
    inert = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign)
    runs = re.search(r"^def test|TestCase", source, re.M) or not all(
        isinstance(each, inert) for each in statements
    )
    if not runs or not re.search("assert|raise", source):
        raise ValueError("the tests run no assert statement")
    return listed
