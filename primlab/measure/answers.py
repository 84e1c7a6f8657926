"""Two common questions, each settled by one race."""

import functools
import math
from collections.abc import Callable, Sequence

from primlab.errors import InvalidArguments, Unimplemented
from primlab.interop.benchdnn.reader import as_problem
from primlab.measure.chains.attention import UnfusedAttention
from primlab.measure.chains.reordered import Reordered
from primlab.measure.chains.unfused import taken_apart
from primlab.measure.compare import clause, is_faster, whose, why_no_verdict, yes_or_no
from primlab.measure.contender import Contender, EngineContender
from primlab.measure.results import Results
from primlab.measure.rows import Row
from primlab.measure.session import Entry, measure
from primlab.measure.sweeps import with_layout
from primlab.measure.timing import Effort
from primlab.memory.dims import format_dims
from primlab.ops.changes import is_conversion
from primlab.ops.problem import Problem
from primlab.words import counted, format_bytes, listed

CHANNELS_LAST = "Does channels-last help?"
FUSING = "Does fusing help?"
MAX_MS = 400.0


def does_channels_last_help(
    problem: Problem | str, engine: str = "cpu", max_ms: float = MAX_MS
) -> Results:
    """Time a problem channels-first, channels-last, and channels-last between reorders."""
    problem = as_problem(problem)
    first, last = channel_layouts(problem)
    reordered = Reordered(first, last, engine)
    variants = {
        "channels-first": EngineContender(first, engine),
        "channels-last": EngineContender(last, engine),
        "channels-last with reorders": reordered,
    }
    verdict = functools.partial(channels_last_verdict, reordered.kinds)
    code = _code(does_channels_last_help, problem, engine, max_ms)
    return _answer(CHANNELS_LAST, variants, engine, max_ms, verdict, code)


def is_for_images(problem: Problem) -> bool:
    """Whether the primitive is one that channels-last could help."""
    return "axb" in problem._usual_tags and not is_conversion(problem.describe())


def channel_layouts(problem: Problem) -> tuple[Problem, Problem]:
    """The problem channels-first and channels-last, if those differ."""
    descriptor = problem.describe()
    if not is_for_images(problem):
        raise InvalidArguments(
            f"the question is for layers on images; for this {problem.driver}, sweep the layouts"
        )
    apart = problem.replace(inplace=False) if descriptor.inplace else problem
    first, last = (with_layout(apart, tag) for tag in ("abx", "axb"))
    pairs = zip(first.describe().tensors, last.describe().tensors, strict=True)
    if all(one.md == other.md for one, other in pairs):
        raise InvalidArguments(
            "with these dims both layouts are the same: it takes several channels and a spatial dim"
        )
    return first, last


def does_fusing_help(
    problem: Problem | str, engine: str = "cpu", max_ms: float = MAX_MS
) -> Results:
    """Time a problem fused, and as separate primitives: its post-ops, or attention's steps."""
    problem = as_problem(problem)
    unfused = taken_apart(problem, engine)
    fused = EngineContender(problem, engine)

    def verdict(*rows: Row) -> list[str]:
        lines = fusing_verdict(unfused.kinds, *rows)
        return [*lines, _scores(fused, unfused)] if isinstance(unfused, UnfusedAttention) else lines

    variants: dict[str, Contender] = {"fused": fused, "unfused": unfused}
    code = _code(does_fusing_help, problem, engine, max_ms)
    return _answer(FUSING, variants, engine, max_ms, verdict, code)


def _scores(fused: EngineContender, unfused: UnfusedAttention) -> str:
    scores, tensors = unfused.scores, sum(own.md.size for own in fused.descriptor.tensors)
    return (
        f"Unfused, the scores are {format_dims(scores.dims)} in {scores.dtype} and take "
        f"{format_bytes(scores.size)}, where the inputs and dst take {format_bytes(tensors)}. "
        f"The fused primitive has {format_bytes(fused.scratch_bytes)} of scratch memory."
    )


def channels_last_verdict(kinds: Sequence[str], first: Row, last: Row, reordered: Row) -> list[str]:
    """`kinds` are the primitives that `reordered` ran."""
    word, pays_at_once = yes_or_no(last, first), is_faster(reordered, first)
    bare, full = (clause("channels-last", r, "channels-first", first) for r in (last, reordered))
    reorders = counted(kinds.count("reorder"), "reorder")
    lines = [f"Without reorders, {bare}.", f"With {reorders} around it, {full}."]
    if why_no_verdict(first, last):
        return [f"{word}.", *lines]
    if word != "Yes":
        return [f"{word}.", *lines, "No gain was measured that could pay for the reorders."]
    if pays_at_once:
        return ["Yes.", *lines, "The reorders pay for themselves from the first use."]
    before, after, in_all = (row.timing.median for row in (first, last, reordered) if row.timing)
    uses = max(2, math.ceil((in_all - after) / (before - after)))
    when = f"The reorders pay for themselves after about {uses} uses between them."
    return ["Only if the data stays channels-last.", *lines, when]


def fusing_verdict(kinds: Sequence[str], fused: Row, unfused: Row) -> list[str]:
    """`kinds` are the primitives that `unfused` ran."""
    text = clause("the fused primitive", fused, f"{len(kinds)} primitives run one by one", unfused)
    converts = ", which converts the result to dst" * (kinds[-1] == "reorder")
    return [f"{yes_or_no(fused, unfused)}: {text}.", f"Those are {listed(kinds)}{converts}."]


def _answer(
    question: str,
    variants: dict[str, Contender],
    engine: str,
    max_ms: float,
    verdict: Callable[..., list[str]],
    code: str,
) -> Results:
    group = [Entry(one.problem, engine, name, one) for name, one in variants.items()]
    rows = measure([group], Effort(max_ms))
    if wrong := next((row for row in rows if not row.timing), None):
        fate = "gave a wrong result" if wrong.status == "wrong" else "did not run"
        raise Unimplemented(f"no answer, since {wrong.variant} {fate}: {wrong.note}")
    lines = [*verdict(*rows), *whose(rows)]
    return Results(rows, title=question, verdict=tuple(lines), code=code)


def _code(ask: Callable[..., Results], problem: Problem, engine: str, max_ms: float) -> str:
    """Saved results hold this code, so the module and its two questions must keep their names."""
    budget = f", max_ms={max_ms!r}" * (max_ms != MAX_MS)
    call = f"{ask.__name__}({problem.repro()!r}, engine={engine!r}{budget})"
    return f"from {__name__} import {ask.__name__}\n\nresults = {call}"
