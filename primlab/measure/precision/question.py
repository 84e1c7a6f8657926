"""`precision`: race a problem in each type, and measure each kernel's error."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from primlab.cancel import checkpoint
from primlab.errors import InvalidArguments, Unimplemented, quoted
from primlab.interop.benchdnn.reader import as_problem
from primlab.measure import amx, progress
from primlab.measure.baselines.on_card import TORCH_ON_CARD
from primlab.measure.buffers import Buffers, checked_inputs
from primlab.measure.contender import Contender
from primlab.measure.entrants import BASELINES, checked_engines, entries
from primlab.measure.precision.blame import Blamer
from primlab.measure.precision.data import Values, exact_result, in_type, is_layer, real_form
from primlab.measure.precision.types import TYPES, Setting
from primlab.measure.precision.verdict import verdict
from primlab.measure.profiles.profile import ProfileRow
from primlab.measure.results import Results
from primlab.measure.rows import EMULATED, Blame, Row
from primlab.measure.session import Entry, measure, own_turn
from primlab.measure.timing import Effort
from primlab.measure.trials import try_out
from primlab.ops import Matmul
from primlab.ops.problem import Problem
from primlab.runtime.engines import CUDA, find_engine
from primlab.words import counted, listed

QUESTION = "Which type can I afford?"
_PREPARING, _RACING = 0.15, 0.8  # shares of the progress bar
_ELSEWHERE = "The engine is {}, since this CPU has AMX and primlab has no kernel for that."
_INT8_PROBE = Matmul((16, 64), (64, 64), dt="u8:s8:f32")


def problem_of(subject: Problem | str | ProfileRow) -> Problem:
    if not isinstance(subject, ProfileRow):
        return as_problem(subject)
    if subject.problem is None:
        raise InvalidArguments(f"this row has no problem to try in other types: {subject.note}")
    return subject.problem


def precision(
    problem: Problem | str | ProfileRow,
    inputs: Mapping[str, Any] | None = None,
    engine: str | None = None,
    *,
    group: int = 32,
    max_ms: float = Effort.max_ms,
) -> Results:
    """Each type's speed beside its error: f32, tf32, bf16, f16, fp8, int8 and int4.

    >>> precision("--matmul 64x768:768x768", {"src": x, "wei": w})  # doctest: +SKIP

    Scales are calibrated on `inputs`, which are arrays as `run` takes them, or else made up. A row
    of a profile brings its layer's own. A row's `error` is the root mean square of the difference
    from the f64 result, over that of the result. In int4, `group` weights along K share a scale.

    The `engine` is cuda for a row or tensors on a card. Else it is cpu, unless this CPU has AMX:
    then it is onednn or torch, if one is present.
    """
    subject, problem, effort = problem, problem_of(problem), Effort(max_ms)
    if engine is not None and (not isinstance(engine, str) or [engine] != checked_engines(engine)):
        raise InvalidArguments(f'types are compared on one engine, as "cpu", not {quoted(engine)}')
    if type(group) is bool or not (isinstance(group, Integral) and group > 1):
        raise InvalidArguments(f"group is a count of weights from 2 up, not {quoted(group)}")
    data = "made-up, bell-shaped data with no outliers; real data may err far more"
    with own_turn() as report:
        report(0, "computing the exact result")
        if inputs is None and isinstance(subject, ProfileRow):
            data, inputs = _origin(subject), subject.inputs()
        elif inputs is not None:
            data = "your inputs"
        real, values = real_form(problem, inputs)
        is_on_card = any(getattr(own, "is_cuda", False) for own in (inputs or {}).values())
        if is_on_card and not (engine or CUDA.why_unavailable()):
            engine = CUDA.name
        chosen = engine or _usual_engine(real)
        exact, setting = exact_result(real, values), _setting(chosen, int(group))
        entered = []
        for place, found in enumerate(_entered(real, values, chosen, setting)):
            report(_PREPARING * place / len(TYPES), f"calibrating {found[0].variant}")
            entered.append(found)
        with progress.listening(lambda share, text: report(_PREPARING + _RACING * share, text)):
            timed = measure([[entry for entry, _ in entered]], effort)
        report(_PREPARING + _RACING, "measuring the errors")
        rows = [_with_error(row, *own, exact) for row, own in zip(timed, entered, strict=True)]
    options = {"engine": engine, "group": int(group), "max_ms": max_ms}
    code = _code(problem, inputs is not None, options)
    lines = (*verdict(rows, data), *[_ELSEWHERE.format(chosen)] * (chosen not in (engine, "cpu")))
    return Results(tuple(rows), title=QUESTION, verdict=lines, code=code)


def _usual_engine(real: Problem) -> str:
    """With AMX, primlab's own kernels would make the narrow types look far slower than they are."""
    problem = in_type(real, "f32")
    others = amx.ENGINES if amx.has_products(problem.describe()) and amx.types() else ()
    able = (name for name in others if isinstance(entries(problem, [name])[0].contender, Contender))
    return next(able, "cpu")


def _origin(row: ProfileRow) -> str:
    call = f", in the first of its {row.count} calls" * (row.count > 1)
    note = f" ({row.note.rstrip('.')})" * bool(row.note)
    narrow = [dtype for dtype in ("bf16", "f16") if dtype in row.dtypes.split(", ")]
    rounded = f", which the model has rounded to {listed(narrow)} already" if narrow else ""
    return f"the real tensors of {row.name} in {row.module or 'the model'}{call}{rounded}{note}"


def _setting(engine: str, group: int) -> Setting:
    on_card = engine.startswith(TORCH_ON_CARD) or find_engine(engine.partition(":")[0]) is CUDA
    probe = entries(_INT8_PROBE, [engine])[0].contender
    saturates = isinstance(probe, Contender) and probe.may_saturate and try_out(probe)[0].message
    return Setting(group, on_card, engine not in BASELINES, bool(saturates))


def _entered(
    real: Problem, values: Values, engine: str, setting: Setting
) -> Iterator[tuple[Entry, tuple[Blame, ...]]]:
    """A type that the problem cannot be stated in is declined on the line of f32."""
    blamer = Blamer(values, isinstance(real, Matmul)) if is_layer(real.describe()) else None
    for name, make in TYPES.items():
        checkpoint()
        try:
            typed = make(real, values, setting)
            typed.problem.describe()
        except (InvalidArguments, Unimplemented) as refusal:
            yield Entry(in_type(real, "f32"), engine, name, str(refusal)), ()
            continue
        entry = entries(typed.problem, [engine])[0]._replace(variant=name)
        if isinstance(own := entry.contender, str):
            yield entry, ()
            continue
        own.inputs = checked_inputs(typed.problem, typed.inputs)
        own.shares_buffers = False  # two types may store different values in the same format
        own.is_timed = not typed.note.startswith(EMULATED)
        own.note = "; ".join(filter(None, (typed.note, *_overflows(own, typed.inputs), own.note)))
        yield entry, blamer(typed.factors) if blamer else ()


def _overflows(contender: Contender, values: Values) -> Iterator[str]:
    for name, memory in contender.inputs.items():
        dtype = memory.md.dtype
        if not dtype.is_integer and dtype.bits <= 16:
            lost = np.isfinite(values[name]).sum() - np.isfinite(memory.to_numpy()).sum()
            if lost:
                yield f"{name} has {counted(int(lost), 'value')} beyond {dtype}'s {dtype.highest:g}"


def _with_error(row: Row, entry: Entry, blames: tuple[Blame, ...], exact: np.ndarray) -> Row:
    """From one more execution, on fresh buffers. A result that fails the check gets no error."""
    if row.status != "checked" or isinstance(entry.contender, str):
        return row
    checkpoint()
    runner = Buffers().bind(entry.contender)
    runner()
    output = runner.descriptor.output.name
    with np.errstate(invalid="ignore"):
        got = runner.memories[output].to_numpy().astype(np.float64)
    is_finite = np.isfinite(exact)
    is_same = (got == exact) | (np.isnan(got) & np.isnan(exact))
    if lost := np.count_nonzero(~is_same & ~(is_finite & np.isfinite(got))):
        note = f"{output} loses {counted(int(lost), 'value')} to infinity or NaN"
        note = "; ".join(filter(None, (row.note, note)))
        return replace(row, error=math.inf, max_error=math.inf, note=note)
    exact, misses = exact[is_finite], np.abs(got[is_finite] - exact[is_finite])
    if not (peak := np.abs(exact).max()):
        error = math.inf if misses.any() else 0.0
        return replace(row, error=error, max_error=error)
    error = float(np.linalg.norm(misses / peak) / np.linalg.norm(exact / peak))
    return replace(row, error=error, max_error=float(misses.max() / peak), channels=blames)


def _code(problem: Problem, has_inputs: bool, options: Mapping[str, object]) -> str:
    defaults = precision.__kwdefaults__ or {}
    words = [repr(problem.repro()), *["inputs"] * has_inputs]
    words += (f"{key}={value!r}" for key, value in options.items() if value != defaults.get(key))
    own = "# Define inputs first: these rows were measured on your own arrays.\n" * has_inputs
    return f"import primlab as pl\n\n{own}results = pl.precision({', '.join(words)})"
