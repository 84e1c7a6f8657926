"""The exercises on where a model's time goes. Their timings are given."""

from typing import Any

from primlab.course.drawing import bars, roofline
from primlab.course.feedback import Exercises, Feedback, real, right, text, wrong
from primlab.errors import InvalidArguments, unknown
from primlab.memory.desc import MemoryDesc
from primlab.views.layout.drawing import Tensor, layout_picture

_OPS = {"matmul": (800, 40, 10), "gelu": (40, 40, 5), "pool": (20, 10, 4)}  # MFLOP, MB and ms
_PEAK, _COPY_RATE = 100, 10


def _after_tuning(answer: Any) -> Feedback:
    rest, hot, gain, total = 30, 20, 4, real(answer)
    if total <= 0:
        raise InvalidArguments(f"give a time above 0 ms, not {total:g}")
    if total == rest + hot / gain:
        return right("An op can give back no more than its share, however fast it gets.")
    parts = {"before": (rest, hot), "yours": (min(rest, total), max(0, total - rest))}
    figure = bars(parts, "The model's milliseconds", "Grey: the other ops. Blue: this one")
    if total <= rest:
        return wrong(f"The other ops alone take {rest} ms, and they have not changed.", [figure])
    left = total - rest
    return wrong(f"That leaves {left:g} ms for the op, which took {hot} ms.", [figure])


def _slow_for_its_size(answer: Any) -> Feedback:
    if (choice := text(answer).lower()) not in _OPS:
        raise unknown("op", answer, _OPS)

    def reached(op: str) -> float:
        operations, size, ms = _OPS[op]
        return max(operations / ms / _PEAK, size / ms / _COPY_RATE)

    if choice == min(_OPS, key=reached):
        return right("It takes the least time, yet it alone could be several times as fast.")
    operations, size, ms = _OPS[choice]
    figure = roofline(_PEAK, _COPY_RATE, 24, (operations / size, operations / ms), choice)
    return wrong(
        f"It computes {operations / ms:g} GFLOP/s and moves {size / ms:g} GB/s, which is "
        f"{reached(choice):.0%} of its roof. Another op has more room.",
        [figure],
    )


def _free_permute(answer: Any) -> Feedback:
    dims = 2, 3, 4, 5
    md = MemoryDesc(dims, "f32", text(answer))
    if md.format_kind == "any":
        raise InvalidArguments("`any` names no order: give the four letters")
    if md == MemoryDesc(dims, "f32", "acbd"):
        return right("The permute only renames the axes, and memory is in their new order already.")
    strides = tuple(md.strides[d] for d in (0, 2, 1, 3))
    hint = f"After the permute its strides are {strides}, but a contiguous tensor's only fall."
    if md.inner_blks:
        hint = "torch has no blocked layouts: give the four letters in some order."
    if md == MemoryDesc(dims):
        hint = f"That is contiguous before the permute. {hint}"
    return Feedback(False, f"{hint} Here is yours.", layout_picture(Tensor(md)))


EXERCISES: Exercises = {"8.1": _after_tuning, "8.2": _slow_for_its_size, "8.3": _free_permute}
