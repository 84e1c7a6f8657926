"""Does channels-last help this model? Two copies of it race, and then each is profiled."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from primlab.cancel import Cancelled, checkpoint
from primlab.display import Displayable, view
from primlab.errors import PrimlabError
from primlab.measure import progress
from primlab.measure.compare import BUSY, Timed, clause, speedup, yes_or_no
from primlab.measure.diffs.changes import RunDiff
from primlab.measure.diffs.profiles import diff_profiles
from primlab.measure.load import Watch
from primlab.measure.profiles.profile import IDLE, PYTHON, SCRIPTED, Operand, Profile
from primlab.measure.session import own_turn
from primlab.measure.timing import Effort, Timing, race
from primlab.words import printable, seconds

if TYPE_CHECKING:
    from primlab.interop.torch.model import ModelCall

QUESTION = "Does channels-last help this model?"
_LAST, _FIRST = "channels-last", "channels-first"
_ON_IMAGES = "conv", "pool", "batch_norm", "group_norm", "upsample"
_DRAWING = "dropout", "bernoulli", "rand", "normal", "uniform"
# How far apart two right outputs may lie. A card's f32 convolutions work in tf32.
_TOLERANCES = {"f32": 1e-3, "tf32": 1e-2, "16 bits": 5e-2}
_LOADED = (
    "A saved profile cannot tell, since it holds neither the model nor its inputs. "
    "Profile the model again."
)
_NO_IMAGES = (
    "No: it has no channels to move. torch's channels-last is for convolutions, pooling and norms "
    "on tensors of 4 or 5 dims, and this model runs none."
)
_HIDDEN = (
    "That cannot be told: some of its kernels or tensors cannot be seen, and none of the others "
    "works on images. If the model is compiled, scripted or quantized, profile the original."
)
_CHANGED = (
    "That cannot be told: the layouts of the model or of its arguments have changed since this "
    "profile was made. Profile it again, and compare the two with pl.diff."
)
_FUNCTION = (
    "That cannot be timed, since the weights that a function uses cannot be copied. Profile the "
    "module itself. Or convert it and its input with .to(memory_format=torch.channels_last), "
    "profile again, and compare the two with pl.diff."
)


@dataclass(frozen=True, repr=False)
class ModelWhatIf(Displayable):
    """Only `verdict` is set if nothing could be timed."""

    verdict: tuple[str, ...]
    speedup: float | None = None  # of channels-last over channels-first; None if it is unclear
    channels_first: Timing | None = None
    channels_last: Timing | None = None
    error: float | None = None  # the outputs' relative difference, if they could be compared
    layers: RunDiff | None = None  # from the model as it is to the model in the other layout
    doubts: tuple[str, ...] = ()

    def summary(self) -> list[str]:
        return [QUESTION, *self.verdict, *self.doubts]

    def __repr__(self) -> str:
        return view("profile.answers:as_text")(self)


class _NoTiming(Exception):
    """Its arguments are the sentences that say why."""


def what_if_model(profile: Profile, effort: Effort) -> ModelWhatIf:
    if not (images := _images(profile)):
        return ModelWhatIf((_NO_IMAGES if _is_all_seen(profile) else _HIDDEN,))
    if profile.call is None:
        return ModelWhatIf((_LOADED,))
    try:
        with own_turn() as report:
            return _answer(profile, profile.call, images, effort, report)
    except _NoTiming as why:
        return ModelWhatIf(why.args)


def _is_all_seen(profile: Profile) -> bool:
    """Whether its rows would show a layer on images. Quantized or oneDNN tensors have no dims."""
    ops = [row for row in profile if row.op not in (PYTHON, IDLE)]
    layers = [row for row in ops if any(word in row.op for word in _ON_IMAGES)]
    has_dims = all(row.operands[0] and row.operands[0][0].dims for row in layers)
    is_scripted = SCRIPTED in profile.notes
    return bool(ops) and all(row.phase for row in ops) and has_dims and not is_scripted


def _images(profile: Profile) -> list[tuple[Operand, Operand, float]]:
    """The source, the result and the time of each layer on images."""
    return [
        (row.operands[0][0], row.operands[1][0], row.time_ms)
        for row in profile
        if any(word in row.op for word in _ON_IMAGES) and row.phase == "forward"
        if all(side and side[0].dims.count("x") in (3, 4) for side in row.operands)
    ]


def _is_last(images: Sequence[tuple[Operand, Operand, float]]) -> bool:
    """By what most of the layers wrote, whether the weights or the input brought that about."""
    votes = 0.0
    for _, dst, ms in images:
        _, channels, *pixels = dst.dims.split("x")
        if channels != "1" and set(pixels) != {"1"}:  # or else both layouts are the same
            votes += ms if dst.layout.endswith("b") else -ms
    return votes > 0


def _answer(
    profile: Profile,
    call: "ModelCall",
    images: Sequence[tuple[Operand, Operand, float]],
    effort: Effort,
    report: progress.Listener,
) -> ModelWhatIf:
    from primlab.interop.torch import memory_format
    from primlab.measure.profiles import profiling

    if memory_format.module_of(call) is None:
        raise _NoTiming(_FUNCTION)
    # A model may permute its way to channels-last, with weights that can still be converted.
    is_last = _is_last(images) and memory_format.has_channels_last(call)
    own, other = (_LAST, _FIRST) if is_last else (_FIRST, _LAST)
    kinds = {(len(dims := src.dims.split("x")), int(dims[1])) for src, _, _ in images}
    report(0, "copying the model")
    with _failing_as("That cannot be timed, since the model cannot be copied"):
        calls = memory_format.copied(call), memory_format.converted(call, not is_last, kinds)
    failures = (
        "That cannot be timed, since a copy of the model fails",
        f"{'That cannot be timed' if is_last else 'Not as it is written'}: it fails in {other}",
    )
    # A random op fills its result in the order of memory, so it draws anew in another layout.
    is_random = any(word in row.op for row in profile for word in _DRAWING)
    with ExitStack() as stack:
        report(0.1, "comparing the outputs")
        outputs, timers = [], []
        for copy, failure in zip(calls, failures, strict=True):
            checkpoint()
            with _failing_as(failure):
                snapshot = stack.enter_context(copy.trial())
                outputs.append(memory_format.outputs(copy, snapshot, is_random))
            timers.append(profiling.wall_timer(copy, snapshot))
        error = memory_format.distance(*outputs) if outputs[0] else None
        checked = _checked(error, profile, other, is_random)
        watch = Watch()
        timings = race(timers, effort, lambda share: report(0.2 + 0.4 * share, "timing in turns"))
        is_busy = not profile.card and watch.load().disturbs(profile.threads)
    profiles = []
    for place, (copy, name) in enumerate(zip(calls, (own, other), strict=True)):
        report(0.6 + 0.2 * place, f"profiling {name}")
        profiles.append(_as_raced(profiling.measure(copy), timings[place], is_busy))
    was, now = (
        {(src.layout, dst.layout) for src, dst, _ in _images(p)} for p in (profile, profiles[0])
    )
    if was != now:
        raise _NoTiming(_CHANGED)
    first, last = (Timed(timing, is_busy) for timing in timings[:: -1 if is_last else 1])
    found = speedup(last, first)
    word = f"{yes_or_no(last, first)}: " if found else ""
    said = clause(_LAST, last, _FIRST, first)
    said = said if found else said.capitalize()
    times = f"{seconds(timings[0].median)} as it is, and {seconds(timings[1].median)} {other}"
    verdict = [f"{word}{said}.", f"The model {f'is {own} already. It ' * is_last}takes {times}."]
    if not (found or is_busy):
        spreads = (f"{seconds(each.low)} to {seconds(each.high)}" for each in timings)
        verdict.append(f"Their spreads are {' and '.join(spreads)}.")
    if any(each._waiting for each in profiles):
        busy = [seconds(_kernels_ms(each) / 1e3) for each in profiles]
        verdict.append(
            "For part of that time the card waits for Python. The kernels alone take "
            f"{busy[0]} as it is, and {busy[1]} {other}."
        )
    if (stays_last := _is_last(images)) == _is_last(_images(profiles[1])):
        kept = _LAST if stays_last else _FIRST
        verdict.append(f"Most of its layers are {kept} either way: it sets their layout itself.")
    whose = f"Timed: torch's own kernels on {profiles[0].place}, in two copies that took turns."
    verdict += checked, f"{whose} Converting the weights and the input is not counted."
    layers, ratio = diff_profiles(*profiles), found.ratio if found else None
    doubts = (BUSY,) * is_busy
    return ModelWhatIf((*verdict,), ratio, first.timing, last.timing, error, layers, doubts)


def _as_raced(profile: Profile, timing: Timing, is_busy: bool) -> Profile:
    """Its shares of the race's wall time, so that the layers add up to the verdict's times.

    A card's kernels keep their own times, and it idles for the rest. Without its `call`, the copy
    of the model is freed.
    """
    wall, kernels = timing.median * 1e3, _kernels_ms(profile)
    scale = wall / (max(wall, kernels) if profile.card else profile.wall_ms)
    rows = []
    for row in profile:
        ms = max(0.0, wall - kernels) if row.op == IDLE else row.time_ms * scale
        low, high = (ms + (end - row.time_ms) * scale for end in (row.low_ms, row.high_ms))
        row = replace(row, time_ms=ms, low_ms=max(0.0, low), high_ms=high)
        rows.append(replace(row, share=ms / wall, call=None))
    return replace(profile, rows=(*rows,), timing=timing, busy=is_busy or profile.busy, call=None)


def _kernels_ms(profile: Profile) -> float:
    return sum(row.time_ms for row in profile if row.op != IDLE)


@contextmanager
def _failing_as(sentence: str) -> Iterator[None]:
    """What the user's code raises inside becomes the answer."""
    try:
        yield
    except Cancelled:
        raise
    except Exception as error:
        said = printable(str(error).strip().partition("\n")[0]).rstrip(".")
        if isinstance(error, PrimlabError):
            raise _NoTiming(f"{sentence}: {said}.") from None
        lines = [f"{sentence}, with {type(error).__name__}: {said}."]
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.name == "forward" and frame.line:
                name = Path(frame.filename).name
                lines.append(f"That is in line {frame.lineno} of {name}: {frame.line}")
                break
        raise _NoTiming(*lines) from None


def _checked(error: float | None, profile: Profile, layout: str, is_random: bool) -> str:
    if error is None:
        return "It returns no tensor, so the outputs could not be compared."
    is_narrow = any("f16" in row.dtypes for row in profile)
    tolerance = _TOLERANCES["16 bits" if is_narrow else "tf32" if profile.card else "f32"]
    mode = " in eval mode" * is_random
    if error > tolerance:
        cause = "It draws random numbers" if is_random else "It may depend on the order of memory"
        raise _NoTiming(
            f"It was not timed, since its outputs{mode} differ in {layout}: by {error:.2g} of "
            f"their size, where rounding explains {tolerance:g}. {cause}."
        )
    return f"The outputs agree{mode}" + f", within {error:.1g} of their size" * bool(error) + "."
