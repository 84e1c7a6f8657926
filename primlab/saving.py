"""The files that a user names to save something in."""

from os import PathLike
from pathlib import Path

from primlab.errors import InvalidArguments, quoted


def checked_path(path: str | PathLike[str], *suffixes: str) -> Path:
    """If `suffixes` are given, it must end with one of them."""
    if not isinstance(path, str | PathLike):
        raise InvalidArguments(f"{quoted(path)} is not the path of a file")
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise InvalidArguments(f"{path}: the name must end with {' or '.join(suffixes)}")
    return Path(path).expanduser()


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InvalidArguments(f"{path}: cannot write it: {error.strerror}") from None
