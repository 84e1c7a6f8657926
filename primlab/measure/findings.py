"""What the rows of a result show, and the reasons to doubt them, as sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from primlab.measure.arrangement import PLANNERS, are_types, arrange
from primlab.measure.compare import (
    BUSY,
    NO_VERDICT,
    comparison,
    speedup,
    times,
    undecided,
    whose,
    why_no_verdict,
)
from primlab.measure.rows import Row
from primlab.words import three_digits


def findings(rows: Sequence[Row]) -> Iterator[str]:
    """The first series against each other one, its quickest case against the next, and `whose`.

    Warm meets cold only once: any further series meets the first with the same caches.
    """
    arrangement = arrange(rows)
    timed: dict[str, dict[str, Row]] = defaultdict(dict)
    caches: dict[str, str] = {}  # of each series
    for point in arrangement.points:
        if point.row.timing:
            timed[point.series][point.case] = point.row
            caches[point.series] = point.row.cache
    if not timed:
        return
    (name, first), *others = timed.items()
    if arrangement.same_dims and len(first) > 1:
        yield f"On {name}, {_quickest(first)}."
        usual = [case for case in first if case.startswith(PLANNERS)]
        if len(first) > 2 and len(usual) == 1:
            pairs = [(row, first[usual[0]]) for case, row in first.items() if case != usual[0]]
            yield f"The {len(pairs)} other schedules against {usual[0]}: {_tally(pairs)}."
    for other_name, other in others:
        leader = next(series for series in timed if caches[series] == caches[other_name])
        name = next(iter(timed)) if leader == other_name else leader
        first = timed[name]
        shared = [case for case in first if case in other]
        if len(shared) == 1:
            own, rival = first[shared[0]], other[shared[0]]
            where = f", for {shared[0]}" * (max(len(first), len(other)) > 1)
            text = comparison(name, own, other_name, rival)
            # A contender's name keeps its case at the start of a sentence.
            yield f"{text if speedup(own, rival) else text[0].upper() + text[1:]}{where}."
        elif shared:
            pairs = [(first[case], other[case]) for case in shared]
            yield f"{name} against {other_name}, in {len(shared)} cases: {_tally(pairs)}."
    yield from whose(rows)


def _quickest(cases: dict[str, Row]) -> str:
    best, second, *rest = sorted(cases, key=lambda case: cases[case].timing or ())
    if rest and (reason := why_no_verdict(*cases.values())):
        return f"{NO_VERDICT} among the {len(cases)} cases, because {reason}"
    return comparison(best, cases[best], second, cases[second]) + ", the two quickest" * bool(rest)


def _tally(pairs: Sequence[tuple[Row, Row]]) -> str:
    """How often the first of a pair is faster, slower, or neither."""
    clear = sorted(filter(None, (speedup(*pair) for pair in pairs)), key=attrgetter("factor"))
    parts = []
    for word, is_win in ("faster", True), ("slower", False):
        if group := [each for each in clear if (each.ratio > 1) == is_win]:
            span = f"{three_digits(group[0].factor)} to " * (len(group) > 1) + group[-1].times
            parts.append(f"{word} in {len(group)} ({span})")
    rest = Counter(undecided(*pair) for pair in pairs if not speedup(*pair))
    return ", ".join([*parts, *(f"{words} in {count}" for words, count in sorted(rest.items()))])


def transfers(rows: Sequence[Row]) -> Iterator[str]:
    """What the GPU's timings leave out."""
    ratios = [row.transfer_s / row.timing.median for row in rows if row.timing and row.transfer_s]
    if ratios:
        low, high = times(min(ratios)), times(max(ratios))
        span = high if low == high else f"{low.removesuffix(' times')} to {high}"
        yield f"The GPU is timed on data that is there. Copying in and out takes {span} as long."


def doubts(rows: Sequence[Row]) -> Iterator[str]:
    name = attrgetter("variant" if are_types(rows) else "engine")
    if wrong := dict.fromkeys(name(row) for row in rows if row.status == "wrong"):
        yield f"Wrong results, which were not timed, came from {', '.join(wrong)}."
    if failed := dict.fromkeys(row.engine for row in rows if row.status == "failed"):
        yield f"Errors came from {', '.join(failed)}, for which there is no timing."
    if any(row.busy for row in rows):
        yield BUSY
    if len({row.machine for row in rows}) > 1 or len({row.card for row in rows} - {""}) > 1:
        yield "These rows come from different machines or versions."
    noted = (row for row in rows if row.note and (row.timing or row.error is not None))
    yield from dict.fromkeys(f"Note on {name(row)}: {row.note.rstrip('.')}." for row in noted)
