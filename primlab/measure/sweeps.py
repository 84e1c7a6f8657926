"""The variants of a problem that a sweep compares."""

import re
from collections.abc import Iterable, Sequence

from primlab import host
from primlab.errors import InvalidArguments, PrimlabError, quoted
from primlab.measure.entrants import Entrant, entries
from primlab.measure.session import peak_bytes
from primlab.ops import Attention, Matmul, Reorder
from primlab.ops.changes import activations_in
from primlab.ops.descriptor import Cost
from primlab.ops.problem import Problem
from primlab.ops.slots import stated, stating
from primlab.ops.sources import ManySources
from primlab.ops.weighted import WeightedProblem

MAX_POINTS = 64
_MODEST_BYTES = 64 << 20  # a default sweep grows a problem up to this many bytes
_MODEST_FLOPS = 1 << 34


def default_sizes(problem: Problem, axis: str) -> list[int]:
    """The usual ones, or up to seven sizes, each twice the last, around the present one."""
    if usual := problem._usual_sizes(axis):
        others = (n for n in usual if _is_modest(problem.with_size(axis, n), problem))
        return sorted({problem.sizes()[axis], *others})
    size = max(1, problem.sizes()[axis])
    smaller = sorted({max(1, size >> shift) for shift in range(7)})
    larger = [size << shift for shift in range(1, max(3, 8 - len(smaller)))]
    modest = [n for n in larger if _is_modest(problem.with_size(axis, n))]
    return [*smaller, *modest][-7:]


def _is_modest(problem: Problem, beside: Problem | None = None) -> bool:
    """Whether it is valid and small, or else not much larger than another."""
    try:
        cost, known = problem.describe().cost, beside.describe().cost if beside else Cost(0, 0)
    except PrimlabError:
        return False
    most = Cost(max(_MODEST_FLOPS, known.flops), max(_MODEST_BYTES, 2 * known.bytes))
    return cost.bytes <= most.bytes and cost.flops <= most.flops


def as_text(given: object) -> str:
    """Values from Python, as they would be typed."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return " ".join(map(str, given))
    return str(given)


def parse_sizes(text: str, lowest: int = 1) -> list[int]:
    """Sizes such as `8, 16, 24`, where `1..32` is each of those and `8..64:8` every eighth."""
    sizes: set[int] = set()
    for word in re.findall(r"[^\s,;\[\]()]+", re.sub(r"\s*(\.\.|:)\s*", r"\1", text)):
        match = re.fullmatch(r"([0-9]{1,18})(?:\.\.([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?", word)
        if not match or not lowest <= int(match[1]) <= int(match[2] or match[1]):
            raise InvalidArguments(
                f"{quoted(word)} is not a size from {lowest} up, "
                "nor a range such as 1..32 or 8..64:8"
            )
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        sizes.update(range(first, last + 1, step)[: MAX_POINTS + 1])
        if len(sizes) > MAX_POINTS:
            raise InvalidArguments(f"a sweep takes up to {MAX_POINTS} sizes: give fewer, or a step")
    return sorted(sizes)


def over_sizes(
    problem: Problem, axis: str, sizes: Sequence[int], engines: Sequence[Entrant]
) -> list[Problem]:
    """Given sizes are taken as they are. Of the default ones, those that cannot run are dropped."""
    if sizes:
        return [problem.with_size(axis, size) for size in sizes]
    variants = _valid(problem.with_size(axis, size) for size in default_sizes(problem, axis))
    free = host.free_memory()
    return [p for p in variants if peak_bytes(entries(p, engines)) <= free] or [problem]


def with_layout(problem: Problem, tag: str) -> Problem:
    """All the tensors of a problem in one layout; of a reorder, dst. Weights are left open."""
    if isinstance(problem, Reorder):
        return problem.replace(dtag=tag, strides=(problem.strides[0], ""))
    dense = {"strides": ""} if "strides" in problem.options() else {}
    if isinstance(problem, WeightedProblem):
        return problem.replace(**activations_in(problem, tag), **dense)
    names = list(stated(problem, "tag"))
    leading = problem.sources if isinstance(problem, ManySources) else names[:1]
    tags = {name: tag if name in leading else "any" for name in names}
    return problem.replace(**stating(problem, "tag", tags), **dense)


def over_layouts(problem: Problem) -> list[Problem]:
    variants: list[Problem]
    if isinstance(problem, Matmul):
        plain, transposed, _ = problem._usual_tags
        pairs = (plain, plain), (plain, transposed), (transposed, plain), (plain, "any")
        variants = [problem.replace(stag=s, wtag=w, strides="") for s, w in pairs]
    elif isinstance(problem, Attention):
        both = zip(problem._usual_tags, problem._usual_tags_of("key"), strict=True)
        variants = [problem.replace(qtag=t, ktag=k, vtag=t, dtag=t, strides="") for t, k in both]
    else:
        variants = [with_layout(problem, tag) for tag in problem._usual_tags]
    if isinstance(problem, WeightedProblem):
        variants += [problem.replace(wtag=tag) for tag in problem._usual_tags_of("wei")]
    return _distinct([problem, *variants])


def over_types(problem: Problem) -> list[Problem]:
    """A bias keeps its type, and integer weights are signed."""
    names = [name for name in stated(problem, "type") if name != "bia"]
    choices = (
        {name: "s8" if (name, dtype) == ("wei", "u8") else dtype for name in names}
        for dtype in ("f32", "bf16", "f16", "u8")
    )
    return _distinct([problem, *(problem.replace(**stating(problem, "type", c)) for c in choices)])


def over_threads(problem: Problem) -> list[Problem]:
    most = host.default_threads()
    counts = sorted({most, *(1 << shift for shift in range(most.bit_length()))})
    return [problem.replace(ctx_init="", ctx_exe=count) for count in counts]


def _valid(problems: Iterable[Problem]) -> list[Problem]:
    kept = []
    for problem in problems:
        try:
            problem.describe()
        except PrimlabError:
            continue
        kept.append(problem)
    return kept


def _distinct(problems: Sequence[Problem]) -> list[Problem]:
    """The valid ones, less any that only spell an earlier one differently."""
    found: dict[object, Problem] = {}
    for problem in [problems[0], *_valid(problems[1:])]:
        descriptor = problem.describe()
        weights = (own for own in descriptor.tensors if own.name in ("wei", "diff_wei"))
        is_open = descriptor.has_open_layouts and any(own.given.tag == "any" for own in weights)
        found.setdefault((is_open, *(own.md for own in descriptor.tensors)), problem)
    return list(found.values())
