"""The exercises on matmul, the roofline and fair experiments. Their timings are given."""

from typing import Any

from primlab.course.drawing import bars, feeding, roofline
from primlab.course.feedback import Exercises, Feedback, right, text, whole, wrong
from primlab.errors import unknown
from primlab.interop.benchdnn.reader import as_problem
from primlab.memory.dims import format_dims
from primlab.ops import Binary, Matmul
from primlab.ops.problem import Problem
from primlab.views import svg
from primlab.views.svg import Figure
from primlab.views.table import Column, Row, table


def _operations(answer: Any) -> Feedback:
    problem, count = Matmul((4, 6), (6, 8)), whole(answer, 0)
    descriptor = problem.describe()
    if count == descriptor.cost.flops:
        return right("2 * m * n * k, while the data grows only as the matrices' areas.")
    message = (
        f"That is {count / descriptor.output.md.count:g} for each element of dst. Each takes a "
        "multiply and an add for every pair in the outlined row and column."
    )
    return feeding(message, problem, "wei")


def _ridge(answer: Any) -> Feedback:
    peak, bandwidth, m = 100, 10, whole(answer, 1)

    def intensity(rows: int) -> float:
        flops, size = Matmul((rows, 1024), (1024, 1024)).describe().cost
        return flops / size

    ridge, own = peak / bandwidth, intensity(m)
    if own >= ridge and intensity(m - 1) < ridge:
        return right("With fewer rows, fetching the weights takes longer than using them.")
    dot = own, min(peak, own * bandwidth)
    verdict = "memory still sets the pace" if own < ridge else "fewer rows reach the flat roof too"
    message = f"At m = {m} there are {own:.3g} operations a byte, so {verdict}."
    return wrong(message, [roofline(peak, bandwidth, max(2 * ridge, own), dot, f"m = {m}")])


def _register_block(answer: Any) -> Feedback:
    registers, rows = 32, whole(answer, 1)

    def needed(side: int) -> int:
        return side * side + side + 1

    if needed(rows) <= registers < needed(rows + 1):
        return right("Its 10 loads feed 25 multiply-adds. The larger the block, the fewer loads.")
    parts = {"the core has": (registers, 0), "your block needs": (rows + 1, rows * rows)}
    verdict = "a larger one fits too" if needed(rows) <= registers else "sums would spill to memory"
    return wrong(
        f"That block needs {needed(rows)} registers, so {verdict}.",
        [bars(parts, "Registers", "Blue: the sums")],
    )


def _verdict(answer: Any) -> Feedback:
    choices, choice = ("a", "b", "unclear"), text(answer).lower()
    if choice not in choices:
        raise unknown("answer", answer, choices)
    if choice == "unclear":
        return right("The spreads overlap, so another run could put them the other way round.")

    def at(milliseconds: float) -> float:
        return round(30 + (milliseconds - 8.5) * 130)

    parts = [svg.rect((at(9.1), 0, at(10.5) - at(9.1), 64), "plain", 0)]
    for y, name, low, median, high in (18, "A", 9.1, 10.0, 11.2), (46, "B", 8.8, 9.4, 10.5):
        parts += (
            svg.text(12, y + 4, name, "medium strong"),
            svg.rect((at(low), y - 7, at(high) - at(low), 14), "card on", 3),
            svg.path([f"M{at(median)} {y - 10}v20"], "edge"),
        )
    parts += (svg.text(at(tick), 78, f"{tick} ms", "small faint") for tick in (9, 10, 11))
    figure = Figure("".join(parts), 420, 82, "The spreads", "A stroke is a median; grey is shared")
    return wrong(f"{choice.upper()} is often the slower one: look at the overlap.", [figure])


def _uses(answer: Any) -> Feedback:
    first, last, reorders, uses = 5, 3, 9, whole(answer, 0)
    stay, move = first * uses, reorders + last * uses
    if move < stay and move - last >= stay - first:
        return right("Each use saves 2 ms, and the reorders cost 9 ms once.")
    parts = {"nchw": (0, stay), "nhwc": (reorders, last * uses)}
    verdict = "It has paid already with fewer." if move < stay else "It has not paid yet."
    return wrong(
        f"That is {stay} ms as nchw, and {move} ms as nhwc with the reorders. {verdict}",
        [bars(parts, "Milliseconds in all", "Grey: the reorders. Blue: the steps")],
    )


def _traits(problem: Problem) -> dict[str, str]:
    descriptor = problem.describe()
    mds = [argument.md for argument in descriptor.tensors]
    return {
        "operation": descriptor.alg or descriptor.kind,
        "dims": ":".join(map(format_dims, problem.dims)),
        "types": ":".join(md.dtype for md in mds),
        "post-ops": "+".join(map(str, descriptor.attributes.post_ops)) or "none",
        "other options": " ".join(
            option.flag
            for key, option in problem.options().items()
            if not option.basic and getattr(problem, key) != option.default
        )
        or "none",
        "layouts": f"{mds[0].tag} to {mds[-1].tag}",
    }


def _rival(answer: Any) -> Feedback:
    given = Binary((8, 64, 28, 28), (1, 64, 1, 1), alg="mul", post_ops="relu")
    first, wanted = _traits(given), _traits(given.replace(stag="nhwc:any"))
    second = _traits(as_problem(answer))
    faults = [name for name in wanted if second[name] != wanted[name]]
    if not faults:
        return right("Only the layout differs, so any difference in time is the layout's.")
    rows = [
        Row((name, first[name], second[name], "✗" * (name in faults)), is_marked=name in faults)
        for name in first
    ]
    sides = (Column(head, 230, "start mono") for head in ("the given line", "yours"))
    message = f"A race would also measure the change of {' and '.join(faults)}."
    if "layouts" in faults:
        message = "Both src0 and dst should be channels-last, with all else as it was."
    return wrong(message, [table([Column("", 100), *sides, Column("", 24)], rows)])


EXERCISES: Exercises = {
    "6.1": _operations,
    "6.2": _ridge,
    "6.3": _register_block,
    "7.1": _rival,
    "7.2": _verdict,
    "7.3": _uses,
}
