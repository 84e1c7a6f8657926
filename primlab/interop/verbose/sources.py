"""From a text, a file's name, bytes or an open file to a log's text, in parts of whole lines."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from primlab.errors import InvalidArguments, quoted, unknown

_PART = 1 << 16  # characters that are read at once
_LONGEST_NAME = 4096
_FILE_NAME = re.compile(
    r"(?!-)[^\n,]*\.(?:log|txt|out|err|gz|bz2|xz)(?:\.\d+)?|(?!-)[\w~.-]*/[^\s,]+", re.I
)
_COMPRESSED: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z"}


def path_of(source: object) -> Path | None:
    """The file that `source` means. A string means one if it exists or looks like a name."""
    if not isinstance(source, str | os.PathLike):
        return None
    if isinstance(source, str) and (len(source) > _LONGEST_NAME or "\0" in source):
        return None
    if isinstance(source, str) and not os.path.exists(source):
        source = source.strip()  # as when it was pasted, or read from a list of names
    name = os.path.expanduser(os.fsdecode(source))
    is_meant = not isinstance(source, str) or os.path.exists(name) or _FILE_NAME.fullmatch(source)
    return Path(name) if is_meant else None


def parts_of(source: Any, encoding: str) -> Iterator[str]:
    if isinstance(source, str):
        return _split(source)
    if isinstance(source, bytes):
        return _decoded(io.BytesIO(source), encoding)
    if isinstance(source, Path):
        return _opened(source, encoding)
    if not hasattr(source, "read"):
        raise InvalidArguments(f"cannot read {quoted(source)}: pass a log's text or a file's name")
    if getattr(source, "closed", False):
        raise InvalidArguments("the log's file is closed: pass its name, or open it again")
    if isinstance(source, io.BufferedIOBase | io.RawIOBase):
        return _decoded(source, encoding)
    with suppress(AttributeError, io.UnsupportedOperation):
        source.reconfigure(errors=source.errors)  # refused once text has been read ahead
        return _decoded(source.buffer, source.encoding)
    try:
        return parts_of(source.read(), encoding)
    except UnicodeError as error:
        raise InvalidArguments(
            f'the file is not in its encoding ({error}): pass its name, or open it with "rb"'
        ) from None
    except OSError as error:
        raise InvalidArguments(f"cannot read the log: {error}") from None


def _split(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PART) + 1 or len(text)
        yield text[start:end].replace("\r\n", "\n").replace("\r", "\n")
        start = end


def _opened(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            yield from _decoded(file, encoding)
    except OSError as error:
        raise InvalidArguments(f"cannot read {path}: {error.strerror}") from None


def _decoded(file: Any, encoding: str) -> Iterator[str]:
    with ExitStack() as stack:
        try:
            buffered = io.BufferedReader(file)
            stack.callback(_detach, buffered)
            text = _as_text(_unpacked(buffered), encoding)
            stack.callback(_detach, text)
            while part := text.read(_PART):
                yield part + text.readline()
        except UnicodeError as error:
            raise InvalidArguments(f"the log is not {encoding} ({error}): try utf-8") from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InvalidArguments(f"cannot read the log to its end: {error}") from None


def _detach(wrapper: io.BufferedReader | io.TextIOWrapper) -> None:
    """A wrapper would close the file, which stays its owner's."""
    if not wrapper.closed:
        wrapper.detach()


def _unpacked(file: io.BufferedReader) -> Any:
    start = file.peek()
    for magic, name in _ARCHIVES.items():
        if start.startswith(magic):
            raise InvalidArguments(f"the log is a {name} file: unpack it first")
    return next(
        (read(file) for magic, read in _COMPRESSED.items() if start.startswith(magic)), file
    )


def _as_text(file: Any, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(file, encoding, errors="replace")  # other programs print anything
    except (LookupError, TypeError):
        raise unknown("encoding", encoding, ("utf-8", "utf-16", "latin-1")) from None
