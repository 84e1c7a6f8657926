"""Two common questions, each settled by one race."""

import functools
import math
from collections.abc import Callable, Sequence

from primlab.errors import InvalidArguments, Unimplemented
from primlab.formats.benchdnn import as_problem
from primlab.measure.chains import Reordered, Unfused
from primlab.measure.compare import NO_DIFFERENCE, comparison, speedup
from primlab.measure.contender import Contender, EngineContender
from primlab.measure.results import Results
from primlab.measure.rows import Row
from primlab.measure.session import Entry, measure
from primlab.measure.sweeps import with_layout
from primlab.measure.timing import Schedule, Timing
from primlab.ops.problem import Problem

CHANNELS_LAST = "Does channels-last help?"
FUSING = "Does fusing help?"
MAX_MS = 400.0


def does_channels_last_help(
    problem: Problem | str, engine: str = "cpu", max_ms: float = MAX_MS
) -> Results:
    """Time a problem channels-first, channels-last, and channels-last between reorders."""
    problem = as_problem(problem)
    first, last = channel_layouts(problem)
    variants = {
        "channels-first": EngineContender(first, engine),
        "channels-last": EngineContender(last, engine),
        "channels-last with reorders": Reordered(first, last, engine),
    }
    code = _code(does_channels_last_help, problem, engine, max_ms)
    return _answer(CHANNELS_LAST, variants, engine, max_ms, channels_last_verdict, code)


def channel_layouts(problem: Problem) -> tuple[Problem, Problem]:
    """The problem channels-first and channels-last, if those differ."""
    descriptor = problem.describe()
    if descriptor.only_moves or "axb" not in problem._usual_tags:
        raise InvalidArguments(
            f"the question is for arithmetic on images; for a {problem.driver}, sweep the layouts"
        )
    apart = problem.replace(inplace=False) if descriptor.inplace else problem
    first, last = (with_layout(apart, tag) for tag in ("abx", "axb"))
    if first.describe().dst == last.describe().dst:
        raise InvalidArguments(
            "with these dims both layouts are the same: it takes several channels and a spatial dim"
        )
    return first, last


def does_fusing_help(
    problem: Problem | str, engine: str = "cpu", max_ms: float = MAX_MS
) -> Results:
    """Time a problem with its post-ops fused, and as separate primitives."""
    problem = as_problem(problem)
    variants = {"fused": EngineContender(problem, engine), "unfused": Unfused(problem, engine)}
    verdict = functools.partial(fusing_verdict, 1 + len(problem.post_ops))
    code = _code(does_fusing_help, problem, engine, max_ms)
    return _answer(FUSING, variants, engine, max_ms, verdict, code)


def _yes_or_no(ratio: float | None) -> str:
    return "Not clearly" if ratio is None else "Yes" if ratio > 1 else "No"


def channels_last_verdict(first: Timing, last: Timing, reordered: Timing) -> list[str]:
    alone, in_all = speedup(last, first), speedup(reordered, first)
    word = _yes_or_no(alone)
    if word == "Yes" and _yes_or_no(in_all) != "Yes":
        word = "Only if the data stays channels-last"
    bare, full = (
        _with_ratio("channels-last", t, "channels-first", first) for t in (last, reordered)
    )
    lines = [f"{word}.", f"Without reorders, {bare}.", f"With reorders in and out, {full}."]
    if not alone or alone < 1:
        return [*lines, "With no gain to set against them, no reuse can pay for the reorders."]
    uses = max(1, math.ceil((reordered.median - last.median) / (first.median - last.median)))
    when = "from the first use" if uses == 1 else f"after {uses} uses between them"
    return [*lines, f"The reorders pay for themselves {when}."]


def fusing_verdict(steps: int, fused: Timing, unfused: Timing) -> list[str]:
    text = _with_ratio("the fused primitive", fused, f"its {steps} steps run one by one", unfused)
    return [
        f"{_yes_or_no(speedup(fused, unfused))}: {text}.",
        "Both use the same layouts, so there are no reorders to pay for.",
    ]


def _with_ratio(name: str, timing: Timing, other_name: str, other: Timing) -> str:
    text = comparison(name, timing, other_name, other)
    if text.startswith(NO_DIFFERENCE):
        return f"there is {text} (a ratio of {other.median / timing.median:.2f})"
    return text


def _whose(rows: Sequence[Row]) -> str:
    impls = ", ".join(dict.fromkeys(part for row in rows for part in row.impl.split(" + ")))
    if rows[0].engine == "onednn":
        return f"Timed: oneDNN's kernels ({impls})."
    return (
        f"Timed: primlab's own {rows[0].engine} kernels ({impls}). oneDNN's or torch's may differ."
    )


def _answer(
    question: str,
    variants: dict[str, Contender],
    engine: str,
    max_ms: float,
    verdict: Callable[..., list[str]],
    code: str,
) -> Results:
    group = [Entry(one.problem, engine, name, one) for name, one in variants.items()]
    rows = measure([group], Schedule(max_ms))
    if wrong := next((row for row in rows if not row.timing), None):
        raise Unimplemented(f"no answer, since {wrong.variant} gave a wrong result: {wrong.note}")
    lines = [*verdict(*(row.timing for row in rows)), _whose(rows)]
    return Results(rows, title=question, verdict=tuple(lines), code=code)


def _code(ask: Callable[..., Results], problem: Problem, engine: str, max_ms: float) -> str:
    budget = f", max_ms={max_ms!r}" * (max_ms != MAX_MS)
    call = f"{ask.__name__}({problem.repro()!r}, engine={engine!r}{budget})"
    return f"from {__name__} import {ask.__name__}\n\nresults = {call}"
