"""Text files, compressed or not, read a block of whole lines at a time."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path

import pyarrow as pa

from collector.errors import InputError

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 4 << 20
NOT_UTF_8 = (
    "The file is not UTF-8 text. If it is text, name its encoding, as in `encoding='cp1252'` or "
    "`encoding='utf-16'`."
)
_HEAD_BYTES = 1 << 18
HEAD_LINES = 400
_UNREADABLE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, csv.Error)


class NotATrace(InputError):
    """A file is sound but holds something else. Found in a folder, it is passed over."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever is wrong with a file becomes an `InputError` that begins with its name."""
    if not path.is_file():
        raise InputError(f"{path}: There is no such file.")
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path}: {NOT_UTF_8} ({error})") from None
    except _UNREADABLE as error:
        raise InputError(f"{path}: The file is damaged, or is not UTF-8 text or Parquet ({error}).") from None


def blocks(
    path: Path, size: int = BLOCK_BYTES, encoding: str | None = None, skip: int = 0
) -> Iterator[bytes]:
    """In UTF-8, whatever `encoding` the file has. The first block lacks its first `skip` bytes."""
    with _opened(path, encoding) as stream:
        stream.read(skip)
        for length in chain([max(size - skip, 1)], repeat(size)):
            if not (block := stream.read(length)):
                break
            rest = stream.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise NotATrace(f"A line is longer than {MAX_LINE_BYTES >> 20} MB. Is this a text file?")
            block += rest
            yield block if b"\n" in block else block.replace(b"\r", b"\n")


def content(path: Path, encoding: str | None, size: int = -1) -> bytes:
    with _opened(path, encoding) as stream:
        return stream.read(size)


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[io.BufferedReader]:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Use a name like cp1252 or utf-16.") from None
    try:
        is_plain = not encoding and path.suffix not in (".gz", ".bz2", ".zst", ".lz4")
        with path.open("rb") if is_plain else _converting(path, encoding or "utf-8") as stream:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield stream
    except OSError as error:
        raise InputError(f"The file cannot be read to its end ({error}).") from None


def _converting(path: Path, encoding: str) -> io.BufferedReader:
    return io.BufferedReader(pa.transcoding_input_stream(pa.input_stream(path), encoding, "utf-8"))


def head(path: Path, encoding: str | None = None) -> list[bytes]:
    """The first lines, with their endings."""
    block = next(blocks(path, _HEAD_BYTES, encoding), b"")
    if not block.strip():
        raise InputError("The file is empty.")
    if b"\0" in block[:1024]:
        raise NotATrace(NOT_UTF_8)
    return block.splitlines(keepends=True)[:HEAD_LINES]


def decoded(lines: list[bytes]) -> list[str]:
    return [line.decode().rstrip("\r\n") for line in lines]
