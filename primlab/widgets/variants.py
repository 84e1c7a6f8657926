"""The variants that a teacher lists for a saved page."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from primlab.errors import InvalidArguments, about, quoted
from primlab.interop.benchdnn.reader import as_problem
from primlab.measure.sweeps import with_layout
from primlab.memory.desc import MemoryDesc
from primlab.ops import drivers
from primlab.ops.problem import Problem
from primlab.words import printable

MOST = 12
_ORIGINAL = "original"


def variants_of(own: Problem | MemoryDesc | None, given: object) -> tuple[dict[str, Any], str]:
    """Problems or descriptors by the words on their buttons, and the words of the one on show.

    That is `own`. It comes first, unless one of those that are given is the same.
    """
    if given is None:
        return {_ORIGINAL: own}, _ORIGINAL
    if own is None:
        raise InvalidArguments("only a problem or a tensor has variants: leave them out here")
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InvalidArguments(
            f'variants is a list, such as ["nchw", "nhwc"], or a dict by name, not {quoted(given)}'
        )
    pairs = given.items() if isinstance(given, Mapping) else ((None, each) for each in given)
    if len(listed := list(islice(pairs, MOST + 1))) > MOST:
        raise InvalidArguments(f"a page takes at most {MOST} variants: save several pages")
    subjects: dict[str, Any] = {}
    for name, change in listed:
        label = printable(_label(change) if name is None else str(name)).strip()
        with about(f"the variant {quoted(label)}"):
            subject = _tensor(own, change) if isinstance(own, MemoryDesc) else _problem(own, change)
            if subjects.setdefault(label, subject) != subject:
                raise InvalidArguments("another has that name: pass a dict of names and variants")
    same = (label for label, each in subjects.items() if _meaning(each) == _meaning(own))
    if (chosen := next(same, None)) is None:
        chosen = _ORIGINAL if _ORIGINAL not in subjects else str(own)
        subjects = {chosen: own, **subjects}
    return subjects, chosen


def _meaning(subject: Problem | MemoryDesc) -> object:
    return subject.describe() if isinstance(subject, Problem) else subject


def _label(change: object) -> str:
    if isinstance(change, Mapping):
        return ", ".join(f"{option}={value}" for option, value in change.items())
    return str(change)


def _tensor(own: MemoryDesc, change: object) -> MemoryDesc:
    if isinstance(change, MemoryDesc):
        return change
    if not isinstance(change, str):
        raise InvalidArguments("a variant of a tensor is a tag or a MemoryDesc")
    return MemoryDesc(own.dims, own.dtype, change.strip())


def _problem(own: Problem, change: object) -> Problem:
    if isinstance(change, Mapping):
        problem = own.replace(**{str(option): value for option, value in change.items()})
    elif not isinstance(change, str) or not drivers().keys().isdisjoint(change.split()):
        problem = as_problem(change)  # type: ignore[arg-type]
    elif change.strip().startswith("--"):  # the last of two flags counts
        word = own._word(False)
        problem = as_problem(f"{own.repro().removesuffix(word)} {change} {word}")
    else:
        problem = with_layout(own, change.strip())
    problem.describe()
    return problem
