"""From a file to its bytes, and from bytes to text."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from rollick.errors import UsageError, one_line

MAX_BYTES = 2 * 2**30
MAX_GZIP_RATIO = 300
GZIP_ALLOWANCE = 64 * 2**20
"""Up to this size a file may unpack at any ratio."""

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# A UTF-8 character among other bytes, a longer run of accents than Western languages have, or Shift JIS.
NOT_WESTERN = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}|[\xa1-\xff]{4}|(?:[\x81-\x84].){3}"
)


def read_bytes(path: Path) -> tuple[bytes, bool]:
    """A file's content, unpacked, and whether it was gzipped."""
    try:
        check_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            data = _read_past(file, MAX_BYTES)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    check_size(len(data), str(path))
    if not data.startswith(b"\x1f\x8b"):
        return data, False
    limit = min(MAX_BYTES, max(GZIP_ALLOWANCE, MAX_GZIP_RATIO * len(data)))
    try:
        data = _read_past(gzip.GzipFile(fileobj=io.BytesIO(data)), limit)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(
            f"{path} is a cut-off or damaged gzip file ({one_line(error)}). Copy it again."
        ) from error
    if len(data) > limit:
        raise UsageError(
            f"{path} unpacks to more than {limit >> 20} MiB, the limit for a gzip file of its size. "
            "If you trust it, unpack it first."
        )
    return data, True


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{name} holds more than {MAX_BYTES >> 20} MiB, which is the limit. Use a part of it."
        )


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, with every line end as `\\n`, and the encoding that it was in."""
    encoding = encoding or _detect(data)
    remedy = "Save the file as UTF-8, or name its encoding with the setting 'encoding'."
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Not `data`: the position does not count a UTF-8 byte-order mark.
        line = _with_plain_line_ends(error.object[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise UsageError(f"{name}, line {line}: the text is not valid {encoding}. {remedy}") from error
    except (LookupError, ValueError) as error:
        raise UsageError(
            f"{name}: unknown encoding '{encoding}'. Use a name such as utf-8 or cp1251."
        ) from error
    # Files joined end to end keep their byte-order marks, and DOS tools end a file with Ctrl-Z.
    text = _with_plain_line_ends(text).replace("\n\ufeff", "\n")
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{name}, line {line}: a zero byte, so this is not {encoding} text. {remedy}")
    return text, encoding


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _detect(data: bytes) -> str:
    for mark, encoding in BOMS.items():
        if data.startswith(mark):
            return encoding
    head = data[:4096].rstrip(b"\0")
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > 2:
        return "utf-16-le" if odd > even else "utf-16-be"
    try:
        data.decode()
    except UnicodeDecodeError:
        return "utf-8" if NOT_WESTERN.search(data) else "cp1252"
    return "utf-8"


def _read_past(file: io.BufferedIOBase, limit: int) -> bytes:
    """Reads to the end, or to a little past the limit."""
    buffer = io.BytesIO()
    while buffer.tell() <= limit and (chunk := file.read(2**20)):
        buffer.write(chunk)
    return buffer.getvalue()
