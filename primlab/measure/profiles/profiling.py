"""Making a profile: plain runs for the wall time, one under hooks, and some under the profiler."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from primlab.cancel import checkpoint
from primlab.errors import InvalidArguments, PrimlabError, Unimplemented
from primlab.interop.torch import cupti, events
from primlab.interop.torch.hooks import Site, hooked
from primlab.interop.torch.layer import Layer
from primlab.interop.torch.model import ModelCall, synchronize
from primlab.interop.torch.state import Snapshot
from primlab.interop.torch.table import COPY_IN, described, is_layout_copy, layers_of, tensors_in
from primlab.measure.exclusive import exclusive
from primlab.measure.load import Watch
from primlab.measure.profiles.profile import IDLE, PYTHON, SCRIPTED, Profile, ProfileRow
from primlab.measure.rows import Machine
from primlab.measure.timing import Effort, Timer, race
from primlab.ops.problem import Problem

TIMING_MS = 1000.0  # for the plain runs, and again for those under the profiler
_PLAIN_RUNS = 20  # a slow model gets up to four times as long, to come near this many
_FEWEST_RUNS, _MOST_RUNS = 3, 7  # under the profiler
_SHORT = 0.1  # seconds. A run this short is slowed by the caches that starting the profiler empties
_DISTURBED = 1.5  # times the fastest run
_NOTES = {
    PYTHON: "Python itself, torch's dispatcher, views and allocations.",
    IDLE: "The card idles: it waits for Python, for a launch or for work on the CPU.",
    events.COMPILED: "The kernels that torch.compile made, and the Python that calls them.",
    events.OTHER_KERNELS: "Kernels that no op of torch's launched, as those of a CUDA graph.",
}
_UNSEEN = "It did not run under the hooks, so its arguments are unknown."
_INNER_COPY = "The op copies an argument or its result, whose layout does not suit the kernel."
_SPLIT = "torch makes both gradients in one op, whose time is split as they took when run apart."
_NO_CUPTI = (
    "torch's profiler saw no kernel, as happens when it may not use CUPTI. Each op was timed "
    "between two CUDA events, so a short one includes the wait for its launch."
)
_ATTACHED = (
    "CUPTI, which timed the kernels, stays attached, since {}. Launches are slower from now on, so "
    "a later profile of a model that leaves the card idle may take longer for that alone."
)


class _Part(NamedTuple):
    """What a row is told apart by."""

    site: Site
    problem: Problem | None = None
    note: str = ""
    is_layout_copy: bool = False


class _Recorder:
    """Keeps each call as the parts that it has, with the fraction of its time that each takes."""

    def __init__(self) -> None:
        self.calls: list[tuple[Site, list[tuple[_Part, float]]]] = []
        self.copies: list[_Part] = []  # for each call, in case the profiler sees a copy inside it
        self.tensors: dict[_Part, str] = {}
        self.devices: set[torch.device] = set()

    @property
    def cards(self) -> list[torch.device]:
        return sorted((own for own in self.devices if own.type == "cuda"), key=str)

    def __call__(self, site: Site, named: dict[str, Any], _: object) -> Callable[[Any], None]:
        return functools.partial(self._finish, site, named)

    def _finish(self, site: Site, named: dict[str, Any], result: Any) -> None:
        self.devices |= {own.device for own in tensors_in(named, result)}
        is_copy = is_layout_copy(site.op, named, result)
        try:
            layers = layers_of(site.op, named, result)
        except PrimlabError as refusal:
            parts = [(_Part(site, None, f"{refusal}.", is_copy), 1.0)]
            self._describe(parts[0][0], named, result)
        else:
            weights = np.array([_weight(own) for own in layers] if layers[1:] else [1.0])
            parts = []
            for own, fraction in zip(layers, (weights / weights.sum()).tolist(), strict=True):
                note = f"{own.note} {_SPLIT if own.alone and layers[1:] else ''}".strip()
                parts.append((part := _Part(site, own.problem, note, is_copy), fraction))
                is_one_of_many = isinstance(result, list)
                self._describe(part, *(own[1:3] if is_one_of_many else (named, result)))
        self.calls.append((site, parts))
        copy = _inner_copy(site)
        with suppress(PrimlabError):
            (layer,) = layers_of(copy.site.op, named, result)
            copy = copy._replace(problem=layer.problem)
            self._describe(copy, layer.inputs, layer.outputs)
        self.copies.append(copy)

    def _describe(self, part: _Part, given: object, made: object) -> None:
        if part not in self.tensors:
            self.tensors[part] = f"{described(given)} -> {described(made)}".strip()


def _inner_copy(site: Site) -> _Part:
    return _Part(site._replace(op=COPY_IN + site.op), None, _INNER_COPY, True)


def _weight(layer: Layer) -> float:
    """Among the problems of one op: its seconds when run apart, or else its size."""
    if not layer.alone:
        return max(own.numel() for own in (*layer.inputs.values(), *layer.outputs.values()))
    times = []
    for _ in range(3):
        synchronize()
        times.append(time.perf_counter())
        layer.alone()
    return min(times[1] - times[0], times[2] - times[1])


def wall_timer(call: ModelCall, snapshot: Snapshot) -> Timer:
    """Times plain runs, inside `call.trial()`."""
    call.run()
    is_stateful = snapshot.rewind()  # if not, the runs follow each other as in a plain loop
    synchronize()

    def timer(calls: int) -> float:
        seconds = 0.0
        for _ in range(calls):
            start = time.perf_counter()
            call.run()
            seconds += time.perf_counter() - start
            if is_stateful:
                snapshot.rewind()
                synchronize()
        return seconds

    return timer


def measure(call: ModelCall) -> Profile:
    if torch.autograd._profiler_enabled():
        raise InvalidArguments("torch's profiler is running already: call pl.profile outside it")
    recorder = _Recorder()
    with exclusive(), call.trial() as snapshot:
        timer, watch = wall_timer(call, snapshot), Watch()
        max_ms = np.clip(_PLAIN_RUNS * timer(1) * 1e3, TIMING_MS, 4 * TIMING_MS)
        (timing,) = race([timer], Effort(float(max_ms)))
        load = watch.load()
        snapshot.rewind()
        with hooked(snapshot, recorder):
            call.run()
        kinds = {own.type for own in recorder.devices}
        # A real model may work out a shape on the meta device, which computes nothing.
        if others := (kinds - {"meta"} or kinds) - {"cpu", "cuda"}:
            raise Unimplemented(f"pl.profile times the CPU and CUDA, but not {min(others)}")
        seen = {site.op for site, _ in recorder.calls}
        warm_up = functools.partial(timer, int(timing.median < _SHORT))
        record = functools.partial(events.record, call.run, seen, warm_up=warm_up)
        # A CUDA graph keeps a card busy without any op.
        if not recorder.calls and torch.cuda.is_initialized() and record("kernels").total_ms:
            recorder.devices.add(torch.device("cuda", torch.cuda.current_device()))
        timelines = _timelines(record, snapshot, "kernels" if recorder.cards else "host")
        on_cupti = []
        if not any(own.total_ms for own in timelines):
            timelines, on_cupti = _timelines(record, snapshot, "events"), [_NO_CUPTI]
        elif recorder.cards and (reason := cupti.detach()):
            on_cupti = [_ATTACHED.format(reason)]
    cards = recorder.cards
    is_busy = load.disturbs(1 if cards else torch.get_num_threads())  # one thread feeds a card
    rows = _rows(call, recorder, timelines, timing.median * 1e3)
    machine = Machine.here()
    return Profile(
        timing=timing,
        busy=is_busy,
        rows=tuple(sorted(rows, key=lambda row: -row.time_ms)),
        device="cuda" if cards else "cpu",
        card=torch.cuda.get_device_name(cards[0]) if cards else "",
        threads=torch.get_num_threads(),
        machine=machine._replace(software=f"{machine.software}, torch {torch.__version__}"),
        notes=(*_notes(snapshot, rows, is_busy, len(cards)), *on_cupti),
        reorders_ms=float(np.median([own.reorders_ms for own in timelines])),
        call=call,
    )


def _timelines(
    record: Callable[[events.Clock], events.Timeline], snapshot: Snapshot, clock: events.Clock
) -> list[events.Timeline]:
    found, end = list[events.Timeline](), time.perf_counter() + TIMING_MS / 1e3
    while len(found) < _FEWEST_RUNS or (len(found) < _MOST_RUNS and time.perf_counter() < end):
        checkpoint()
        snapshot.rewind()
        synchronize()
        found.append(record(clock))
    if clock != "host":  # CUPTI may lose the kernels of a run
        return [own for own in found if own.total_ms] or found
    # When another program takes the core, the whole pause goes to whichever op is running.
    longest = _DISTURBED * min(own.total_ms for own in found)
    return [own for own in found if own.total_ms <= longest]


def _by_part(recorder: _Recorder, timeline: events.Timeline) -> dict[_Part, list[events.Timed]]:
    """The calls of each part in one run, in the order that they ran."""
    pairs = events.matched(
        [own.op for own in timeline.ops], [site.op for site, _ in recorder.calls]
    )
    found, site = defaultdict(list), Site("", "", "forward")
    for place, timed in enumerate(timeline.ops):
        if place in pairs:
            site, parts = recorder.calls[pairs[place]]
        elif timed.op in _NOTES:
            parts = [(_rest(timed.op), 1.0)]
        else:  # it is taken to belong where the op before it does
            parts = [(_Part(site._replace(op=timed.op), note=_UNSEEN), 1.0)]
        if timed.copy_ms:
            unknown = _inner_copy(site._replace(op=timed.op))
            copy = recorder.copies[pairs[place]] if place in pairs else unknown
            found[copy].append(events.Timed("", timed.copy_ms))
        for part, fraction in parts:
            found[part].append(timed._replace(ms=timed.ms * fraction))
    return found


def _rest(name: str) -> _Part:
    return _Part(Site("", name, ""), note=_NOTES[name])


def _rows(
    call: ModelCall, recorder: _Recorder, timelines: Sequence[events.Timeline], wall_ms: float
) -> list[ProfileRow]:
    runs = [_by_part(recorder, timeline) for timeline in timelines]
    parts = list(dict.fromkeys(part for run in runs for part in run))
    ms = np.array([[sum(own.ms for own in run.get(part, ())) for part in parts] for run in runs])
    # A card's times hold as they are. On the host, each run's own total gives the ops' shares.
    shares = ms / [[wall_ms if recorder.cards else own.total_ms] for own in timelines]
    shares = np.column_stack([shares, np.maximum(0, 1 - shares.sum(axis=1))])
    parts.append(_rest(IDLE if recorder.cards else PYTHON))
    shares /= np.median(shares, axis=0).sum()
    rows: list[ProfileRow] = []
    for part, (low, share, high) in zip(
        parts, np.percentile(shares, (0, 50, 100), axis=0).T.tolist(), strict=True
    ):
        calls = sorted((run.get(part, []) for run in runs), key=len)[len(runs) // 2]
        if share or part is parts[-1]:
            row = ProfileRow(
                **part.site._asdict(),
                count=max(1, len(calls)),
                time_ms=share * wall_ms,
                share=share,
                low_ms=low * wall_ms,
                high_ms=high * wall_ms,
                order=len(rows),
                impl=calls[0].impl if calls else "",
                tensors=recorder.tensors.get(part, ""),
                problem=part.problem,
                note=part.note,
                is_layout_copy=part.is_layout_copy,
                call=call,
            )
            rows.append(row)
    return rows


def _notes(
    snapshot: Snapshot, rows: Sequence[ProfileRow], is_busy: bool, cards: int
) -> Iterator[str]:
    if snapshot.is_compiled or any(row.op == events.COMPILED for row in rows):
        yield (
            "The model is compiled. The ops that it still calls have rows, but the kernels that "
            "torch.compile made cannot be opened, and modules inside compiled code cannot be seen. "
            "Profile the uncompiled model for those."
        )
    if any(isinstance(module, torch.jit.ScriptModule) for module in snapshot.modules):
        yield SCRIPTED
    if unseen := sum(row.share for row in rows if row.note == _UNSEEN):
        yield f"Ops that take {unseen:.1%} of the time did not run under the hooks."
    if len(rows) == 1:
        yield "No op of torch's ran on the calling thread."
    if cards > 1:
        yield f"The model ran on {cards} cards, whose times are added up."
    if is_busy:
        yield "Other work kept the machine busy, so these times may be too long."
