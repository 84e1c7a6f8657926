"""What a checker says, and reading the answers that people type."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from primlab.errors import InvalidArguments, quoted
from primlab.memory.dims import Dims, integers
from primlab.views.picture import Block, Picture, Text

_LARGEST = 1e12
_VERDICTS = {True: "✓ Right.", False: "✗ Not yet.", None: "Your turn."}


@dataclass(frozen=True, repr=False)
class Feedback:
    is_right: bool | None  # None: not answered
    message: str
    picture: Picture | None = None  # of what a wrong answer means

    def __repr__(self) -> str:
        return f"{_VERDICTS[self.is_right]} {self.message}"

    def _repr_html_(self) -> str:
        picture = self.picture or Picture([])
        verdict = Text(f"**{_VERDICTS[self.is_right]}** {self.message}", "heading")
        return replace(picture, blocks=[verdict, *picture.blocks]).to_html()


Exercises = dict[str, Callable[[Any], Feedback]]


def right(message: str) -> Feedback:
    return Feedback(True, message)


def wrong(message: str, *blocks: Block) -> Feedback:
    return Feedback(False, message, Picture(blocks))


def real(answer: Any) -> float:
    if not isinstance(answer, numbers.Real):
        raise InvalidArguments(f"give one number, with no quotes, not {quoted(answer)}")
    if not abs(answer) < _LARGEST:  # type: ignore[operator]
        raise InvalidArguments(f"give a number below {_LARGEST:g}, not {quoted(answer)}")
    return float(answer)


def whole(answer: Any, least: float = -_LARGEST) -> int:
    if not (value := real(answer)).is_integer() or value < least:
        bound = f" from {least} up" * (least > -_LARGEST)
        raise InvalidArguments(f"give a whole number{bound}, not {quoted(answer)}")
    return int(value)


def shape(answer: Any) -> Dims:
    return integers([answer] if isinstance(answer, int) else answer, "the answer")


def text(answer: Any) -> str:
    if not isinstance(answer, str):
        raise InvalidArguments(f"give text in quotes, not {quoted(answer)}")
    return answer.strip()
