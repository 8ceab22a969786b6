"""Reads CSV and TSV text: finds the header and the delimiter, then holds every row to them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Set

from rollick.data.rows import Rows, check_count, fold, trim
from rollick.errors import UsageError

DELIMITERS = ",;\t|"
ONE_COLUMN = "\0"
"""A delimiter that decoded text never holds."""
HEADER_SEARCH_LINES = 30
QUOTING = 'Put a cell that holds the delimiter or a quote in quotes, and double the quotes in it ("").'


def read_delimited(text: str, name: str, known: Set[str], delimiter: str | None) -> Rows:
    """`known` holds the folded column names by which the header is told from a title."""
    csv.field_size_limit(2**31 - 1)
    lines = text.split("\n")
    if declared := re.match(r'"?sep=([^"])', lines[0], re.IGNORECASE):
        delimiter, lines[0] = delimiter or declared[1], ""
    start, delimiter = _find_header(lines[:HEADER_SEARCH_LINES], known, delimiter or DELIMITERS)
    rows = Rows(name, [], notes={"delimiter": "none" if delimiter == ONE_COLUMN else repr(delimiter)})
    rows.notes["header"] = f"line {start + 1}"
    _fill(rows, _records(lines, name, start, delimiter))
    return rows


def _find_header(lines: list[str], known: Set[str], delimiters: str) -> tuple[int, str]:
    """The header's index among the lines, and the delimiter that splits it."""
    single = first = None
    widest = dict.fromkeys(delimiters, 1)
    for index, line in enumerate(lines):
        splits = {each: _filled_cells(line, each) for each in delimiters}
        hits = {each: sum(fold(cell) in known for cell in cells) for each, cells in splits.items()}
        best = max(delimiters, key=lambda each: (hits[each], len(splits[each]), each in line))
        width = len(splits[best])
        if not width or (line.startswith("#") and not hits[best]):
            continue
        first = first or (index, best)
        # One known word may be a cell of data, so it makes a header only below narrower lines.
        if hits[best] > 1 or (hits[best] and width > widest[best] and not single):
            return index, best
        if hits[best] and width == 1:
            single = single or (index, best if best in line else ONE_COLUMN)
        widest = {each: max(widest[each], len(cells)) for each, cells in splits.items()}
    return single or first or (0, delimiters[0])


def _filled_cells(line: str, delimiter: str) -> list[str]:
    return [
        cell
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if cell.strip()
    ]


def _records(lines: list[str], name: str, start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    reader = csv.reader(
        (line + "\n" for line in lines[start:]), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    while (index := start + reader.line_num) < len(lines):
        try:
            record = next(reader)
        except csv.Error:
            on_one_line = start + reader.line_num == index + 1
            if not (on_one_line and (record := _split_around_quotations(lines[index], delimiter))):
                raise UsageError(
                    f"{name}, line {index + 1}: a quote is not closed at the end of its cell. {QUOTING}"
                ) from None
        cells = [cell if "\n" in cell else cell.strip() for cell in record]
        if any(cells):
            yield index + 1, cells


def _split_around_quotations(line: str, delimiter: str) -> list[str]:
    """The cells of a line whose text holds "quotations" with undoubled quotes; none unless those pair up."""
    mark = re.escape(delimiter)
    quoted = rf'"((?:[^"]++|""|(?<=[ (])"[^"\s{mark}][^"{mark}]*+")*+)" *'
    bare = rf'(?!")[^{mark}]*+|(?:"[^"{mark}]*+"[^"{mark}]*+)++'
    cell = re.compile(rf" *+(?:{quoted}|({bare})){mark}")
    cells, end, line = [], 0, line + delimiter
    while found := cell.match(line, end):
        cells.append(found[2] if found[1] is None else found[1].replace('""', '"'))
        end = found.end()
    return cells if end == len(line) else []


def _fill(rows: Rows, records: Iterator[tuple[int, list[str]]]) -> None:
    line, header = next(records, (0, []))
    names = [trim(cell) for cell in header]
    while names and not names[-1]:
        names.pop()
    unnamed = [f"column_{index + 1}" for index, each in enumerate(names) if not each]
    names = [each or f"column_{index + 1}" for index, each in enumerate(names)]
    if len(set(names)) < len(names):
        twice = next(each for each, count in Counter(names).items() if count > 1)
        raise UsageError(f"{rows.name}, line {line}: the header has '{twice}' twice. Rename or remove one.")
    rows.lines = []
    for line, cells in records:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise UsageError(
                f"{rows.name}, line {line}: {len(cells)} cell(s), but the header has {len(names)} "
                f"({', '.join(names)[:200]}). Give it one cell for each column, or remove it. {QUOTING}"
            )
        if cells != header:  # files joined end to end repeat it
            rows.items.append(dict(zip(names, cells, strict=False)))
            rows.lines.append(line)
            check_count(len(rows.items), rows.name)
    for key in unnamed:
        if not any(row[key] for row in rows.items):
            for row in rows.items:
                del row[key]
