"""The exceptions. Every refusal gives the value, the rule and the way out."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_SHORT_LIST = 16  # more choices than this would bury a good guess
# Words of NumPy and torch, in primlab's spelling. A step's parameters follow its name.
SYNONYMS = {
    "gelu": "gelu_erf",
    "sigmoid": "logistic",
    "expit": "logistic",
    "silu": "swish",
    "softplus": "soft_relu",
    "logsigmoid": "soft_relu:-1",
    "leaky_relu": "relu:0.01",
    "relu6": "clip:0:6",
    "hardtanh": "clip:-1:1",
    "clamp": "clip",
    "power": "pow",
    "absolute": "abs",
    "rint": "round",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "minimum": "min",
    "maximum": "max",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "equal": "eq",
    "not_equal": "ne",
    "where": "select",
    "log_softmax": "logsoftmax",
    "dim": "axis",
    "bias": "bia",
    "weight": "wei",
    "weights": "wei",
}


class PrimlabError(Exception):
    """Anything that primlab refuses to do."""


class InvalidArguments(PrimlabError, ValueError):
    """The request is wrong on every engine."""


class NotEnoughMemory(InvalidArguments):
    """The buffers would not fit into the memory that is free now."""


class Unimplemented(PrimlabError):
    """The request is valid, but this engine or implementation cannot serve it."""


class ImpossibleSchedule(InvalidArguments, Unimplemented):
    """The kernel cannot run as a schedule says. In a race, that contender alone is declined."""


class WrongResult(Unimplemented):
    """oneDNN took the request, but its result differs from the reference."""


def quoted(value: object, limit: int = 60) -> str:
    """A value for a message: one line, and cut short if it is long."""
    text = repr(str(value)) if isinstance(value, str) else " ".join(repr(value).split())
    return text if len(text) <= limit else text[:limit] + "..."


def unknown(what: str, word: object, choices: Iterable[str]) -> InvalidArguments:
    """The error for a word that is not among the choices, with the nearest one if any is near."""
    names = [str(choice) for choice in choices if choice != ""]
    by_lower = {name.lower(): name for name in names}
    typed = str(word)[:80].lower()
    meant, *parameters = SYNONYMS.get(typed, "").split(":")
    # A prefix makes another word, not a slip of the hand: "hardsigmoid", "dropout".
    similar = [name for name in by_lower if not _is_prefixed(name, typed)]
    near = [meant] if meant in by_lower else difflib.get_close_matches(typed, similar, n=1)
    guess = f"did you mean {by_lower[near[0]]}?" if near else ""
    if parameters and meant in by_lower:
        values = (f"{key}={x}" for key, x in zip(("alpha", "beta"), parameters, strict=False))
        guess = f"did you mean {meant} with {' and '.join(values)}?"
    listing = f"one of {', '.join(names)}"
    if guess and len(names) <= _SHORT_LIST:
        guess += f" ({listing})"
    return InvalidArguments(f"unknown {what} {quoted(word)}: {guess or f'use {listing}'}")


def _is_prefixed(name: str, word: str) -> bool:
    prefix = name.removesuffix(word)
    return prefix != name and len(prefix) > 2 and prefix.isalpha()


@contextmanager
def allocating() -> Iterator[None]:
    """Refuse when an allocation fails, as it can under a limit that free memory does not show."""
    try:
        yield
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise NotEnoughMemory(f"memory ran out{detail}: use smaller dims, or free some") from None


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of any refusal raised inside."""
    try:
        with allocating():
            yield
    except PrimlabError as error:
        error.args = (f"{subject}: {error}",)
        raise
