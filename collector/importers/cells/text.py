"""Text files, compressed or not, read a block of whole lines at a time."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from collector.errors import InputError

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 4 << 20
_HEAD_BYTES = 1 << 18
_HEAD_LINES = 400
_UNREADABLE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, UnicodeError, csv.Error)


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
    except _UNREADABLE as error:
        raise InputError(f"{path}: The file is damaged, or is not UTF-8 text or Parquet ({error}).") from None


def blocks(path: Path, size: int = BLOCK_BYTES) -> Iterator[bytes]:
    try:
        is_packed = path.suffix in (".gz", ".bz2", ".zst", ".lz4")
        with io.BufferedReader(pa.input_stream(path)) if is_packed else path.open("rb") as stream:
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            while block := stream.read(size):
                rest = stream.readline(MAX_LINE_BYTES)
                if len(rest) == MAX_LINE_BYTES:
                    raise NotATrace(f"A line is longer than {MAX_LINE_BYTES >> 20} MB. Is this a text file?")
                block += rest
                yield block if b"\n" in block else block.replace(b"\r", b"\n")
    except OSError as error:
        raise InputError(f"The file cannot be read to its end ({error}).") from None


def head(path: Path) -> list[bytes]:
    """The first lines, with their endings."""
    block = next(blocks(path, _HEAD_BYTES), b"")
    if not block.strip():
        raise InputError("The file is empty.")
    if b"\0" in block[:1024]:
        raise NotATrace("The file is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.")
    return block.splitlines(keepends=True)[:_HEAD_LINES]
