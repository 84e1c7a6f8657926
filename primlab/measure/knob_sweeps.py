"""A sweep over one knob or two of a tuned kernel."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Mapping

from primlab.engines.knobs import Schedule, Setting
from primlab.errors import ImpossibleSchedule, InvalidArguments, unknown
from primlab.measure.bench import bench_code
from primlab.measure.contender import EngineContender
from primlab.measure.results import Results
from primlab.measure.session import enter_schedule, measure
from primlab.measure.sweeps import as_text, parse_sizes
from primlab.measure.timing import Effort
from primlab.runtime.primitive_desc import PrimitiveDesc

MOST_SCHEDULES = 256
Values = Iterable[Setting] | str | None  # with none, the knob's own choices


def parse_setting(text: str) -> Setting:
    """A knob's value as it is typed. The planner says whether it is possible."""
    word = text.strip().strip("'\"")
    if re.fullmatch(r"[+-]?[0-9]{1,18}", word):
        return int(word)
    return {"true": True, "false": False}.get(word.lower(), word)


def _values(given: Values, present: Setting) -> list[Setting]:
    text = "" if given is None else as_text(given)
    if type(present) is int:
        return [*parse_sizes(text)]
    return [*map(parse_setting, re.findall(r"[^\s,;\[\]()]+", text))]


def over_knobs(pd: PrimitiveDesc, swept: Mapping[str, Values]) -> list[Schedule]:
    """Each pairing of the values, beside what else `pd` was asked. The planner's comes first."""
    knobs = pd._plan.knobs.declared
    if len(swept) not in (1, 2):
        raise InvalidArguments("a sweep takes one knob or two: pl.tune searches them all")
    if strange := [name for name in swept if name not in knobs]:
        raise unknown("knob", strange[0], knobs)
    base = {name: value for name, value in pd.asked.items() if name not in swept}
    usual: Schedule = {}
    with contextlib.suppress(ImpossibleSchedule):  # the rest may depend on a swept knob
        usual = pd._scheduled(base).knobs.schedule
    planners = [{name: usual[name] for name in swept}] if usual.keys() >= swept.keys() else []
    axes = [
        dict.fromkeys(
            [own[name] for own in planners]
            + (_values(given, knobs[name].value) or [*knobs[name].choices])
        )
        for name, given in swept.items()
    ]
    if (count := math.prod(map(len, axes))) > MOST_SCHEDULES:
        raise InvalidArguments(f"a sweep takes up to {MOST_SCHEDULES} schedules, not {count}")
    pairings = (dict(zip(swept, values, strict=True)) for values in itertools.product(*axes))
    return [base | ({} if own in planners else own) for own in pairings]


def bench_schedules(pd: PrimitiveDesc, schedules: Iterable[Schedule], max_ms: float) -> Results:
    """Of the problem and engine of `pd`. An impossible schedule gets a row with the reason."""
    entries = [enter_schedule(pd.problem, pd.engine, schedule) for schedule in schedules]
    accepted = [own.contender.pd for own in entries if isinstance(own.contender, EngineContender)]
    return Results(measure([entries], Effort(max_ms)), code=bench_code([pd.problem], accepted))
