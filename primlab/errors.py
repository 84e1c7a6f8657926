"""The exceptions. Every refusal gives the value, the rule and the way out."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_SHORT_LIST = 16  # more choices than this would bury a good guess


class PrimlabError(Exception):
    """Anything that primlab refuses to do."""


class InvalidArguments(PrimlabError, ValueError):
    """The request is wrong on every engine."""


class NotEnoughMemory(InvalidArguments):
    """The buffers would not fit into the memory that is free now."""


class Unimplemented(PrimlabError):
    """The request is valid, but this engine or implementation cannot serve it."""


def quoted(value: object, limit: int = 60) -> str:
    """A value for a message: one line, and cut short if it is long."""
    text = repr(str(value)) if isinstance(value, str) else " ".join(repr(value).split())
    return text if len(text) <= limit else text[:limit] + "..."


def unknown(what: str, word: object, choices: Iterable[str]) -> InvalidArguments:
    """The error for a word that is not among the choices, with the nearest one if any is near."""
    names = [str(choice) for choice in choices if choice != ""]
    by_lower = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(word)[:80].lower(), by_lower, n=1)
    guess = f"did you mean {by_lower[near[0]]}?" if near else ""
    listing = f"(one of {', '.join(names)})" if not near or len(names) <= _SHORT_LIST else ""
    return InvalidArguments(f"unknown {what} {quoted(word)}: " + f"{guess} {listing}".strip())


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of any refusal raised inside."""
    try:
        yield
    except PrimlabError as error:
        error.args = (f"{subject}: {error}",)
        raise
