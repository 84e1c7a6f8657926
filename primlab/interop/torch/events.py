"""A run under torch's profiler: the time of each op, matched to the calls that the hooks saw."""

import functools
import itertools
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch._C import DispatchKey
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import DeviceType, profiler

from primlab.interop.torch.hooks import OPENED, does_no_work, has_kernel

COMPILED = "compiled code"
OTHER_KERNELS = "kernels outside ops"
_RUN = "primlab run"
_COMPILED_RANGES = ("Torch-Compiled Region", "CompiledFunction", "## Call CompiledFxGraph")
_COPIERS = [f"aten::{name}" for name in ("contiguous", "reshape", "mm", "addmm", "bmm", "baddbmm")]
# Under hooks torch takes the op on the right. It also adds to a new tensor, and not in place.
_STAND_INS = {"aten::max_pool1d": "aten::max_pool2d_with_indices"}
_LIBRARIES = ("mkldnn", "onednn", "nnpack_spatial", "slow_conv", "depthwise")
_REORDERS = "nchwToNhwc", "nhwcToNchw"  # the kernels with which cuDNN converts layouts
_PROBES = 100
_FARTHEST = 64  # ops that one run may have in a row and the other lack


# On a card, CUPTI times each kernel. Without it, torch can put CUDA events around each op.
Clock = Literal["host", "kernels", "events"]


class Timed(NamedTuple):
    op: str
    ms: float
    copy_ms: float = 0.0  # besides: copies that it made of arguments whose layout did not suit it
    impl: str = ""


class Timeline(NamedTuple):
    ops: list[Timed]
    total_ms: float  # on the host, less what the profiler added; on a card, of all its kernels
    reorders_ms: float = 0.0  # the part of that in which cuDNN converts layouts


def record(
    run: Callable[[], object],
    seen: Collection[str],
    clock: Clock = "host",
    warm_up: Callable[[], object] = lambda: None,
) -> Timeline:
    """The ops of one run, at the level of those named in `seen`."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints each start and stop
    plain_ms, device = _probe(), None if clock == "host" else "cuda"
    with profiler.profile(use_device=device, use_kineto=clock != "events") as session:
        profiled_ms = _probe()
        if clock == "host":  # all kernels on a card count, and they need no warm host
            warm_up()
        with _RecordFunctionFast(_RUN):  # record_function's own time would count as the model's
            run()
    return read(session.function_events, bool(device), seen, max(0.0, profiled_ms - plain_ms))


def _probe() -> float:
    """The milliseconds of an op that does nothing. The profiler adds as much to it as to any."""
    tensor, times = torch.empty(1, device="cpu"), []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(_PROBES):
            tensor.view(1)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3 / _PROBES


def read(events: Sequence[Any], on_card: bool, seen: Collection[str], event_ms: float) -> Timeline:
    """`event_ms` is what the profiler adds for each event."""
    on_host = [event for event in events if event.device_type == DeviceType.CPU]
    whole = next(event for event in on_host if event.name == _RUN)

    def duration(event: Any) -> float:
        if on_card:
            return sum(kernel.duration for kernel in _kernels(event)) / 1e3
        # About half of an event's own cost lies between its two readings of the clock.
        added = (sum(1 for _ in _all(event)) - 0.5) * event_ms
        measured = event.time_range.elapsed_us() / 1e3
        return max(measured - added, measured / 10)

    # A backward pass on a card runs on a thread of its own.
    others = (own for own in on_host if own.cpu_parent is None and own.thread != whole.thread)
    later = (own for own in others if own.time_range.start >= whole.time_range.start)
    roots = [*whole.cpu_children, *later]
    found = (unit for root in roots for unit in _units(root, seen, duration))
    ops = [timed for _, timed in sorted(found, key=lambda unit: unit[0])]
    if not on_card:
        return Timeline(ops, duration(whole))
    # A range that the user names is drawn on the card too, but is no kernel.
    kernels = [e for e in events if e.device_type != DeviceType.CPU and not e.is_user_annotation]
    busy, reorders = (
        sum(kernel.time_range.elapsed_us() for kernel in some) / 1e3
        for some in (kernels, filter(_is_reorder, kernels))
    )
    rest = busy - sum(own.ms + own.copy_ms for own in ops)
    name = COMPILED if any(own.op == COMPILED for own in ops) else OTHER_KERNELS
    ops = [own for own in ops if own.op != COMPILED]
    return Timeline(ops + [Timed(name, rest)] * (rest > 1e-3 * busy), busy, reorders)


def _is_reorder(kernel: Any) -> bool:
    return any(word in kernel.name for word in _REORDERS)


def _all(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _all(child)


def _kernels(event: Any) -> Iterator[Any]:
    """Those of the ops in it. torch also lists an op's kernels under CUPTI's own events in it."""
    if "::" in event.name and not event.is_user_annotation:
        yield from event.kernels
        if event.is_legacy:  # a pair of CUDA events, which spans the ops inside
            return
    for child in event.cpu_children:
        yield from _kernels(child)


@functools.cache
def _overloads(name: str) -> list[Any]:
    """None for a range that is no op."""
    space, _, short = name.partition("::")
    packet = (
        getattr(getattr(torch.ops, space), short, None)
        if short.isidentifier() and space.isidentifier()
        else None
    )
    return [getattr(packet, own) for own in packet.overloads()] if packet else []


@functools.cache
def _is_work(name: str) -> bool:
    """Whether an op has a kernel of its own that computes something."""
    ops = [op for op in _overloads(name) if torch._C._dispatch_has_kernel(op.name())]
    is_composite = any(has_kernel(op, DispatchKey.CompositeImplicitAutograd) for op in ops)
    return bool(ops) and not (is_composite or name in OPENED or any(map(does_no_work, ops)))


def _units(
    event: Any, seen: Collection[str], duration: Callable[[Any], float]
) -> list[tuple[float, Timed]]:
    """The ops in an event, each with its start."""
    name, children, start = event.name, event.cpu_children, event.time_range.start
    # As autocast's, which casts and then calls. A roll of two dims calls itself twice.
    names = [child.name for child in children]
    is_wrapper = names.count(name) == 1 and names[-1] == name
    if is_wrapper or not (name in seen or _is_work(name)):
        inner = [unit for child in children for unit in _units(child, seen, duration)]
        if name.startswith(_COMPILED_RANGES):
            rest = duration(event) - sum(own.ms + own.copy_ms for _, own in inner)
            return [(start, Timed(COMPILED, max(0.0, rest))), *inner]
        if inner or name not in _STAND_INS:
            return inner
    copy_ms = sum(map(duration, _copies(event)))
    return [(start, Timed(name, max(0.0, duration(event) - copy_ms), copy_ms, _impl(event)))]


def _impl(event: Any) -> str:
    """Its longest kernel on a card, and else the op inside it that is named after a library."""
    if not event.is_legacy and (kernels := list(_kernels(event))):
        return _short(max(kernels, key=lambda own: (not _is_reorder(own), own.duration)).name)
    names = (own.name.removeprefix("aten::") for own in _all(event) if own is not event)
    return next((name for name in names if any(word in name for word in _LIBRARIES)), "")


def _short(kernel: str) -> str:
    """A C++ signature without its result, its namespaces and its parameters."""
    name = re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", kernel)
    if not kernel.startswith("void "):
        return name
    depths = itertools.accumulate((own in "<(") - (own in ">)") for own in name)
    starts = (at for at, depth in enumerate(depths) if depth == 1 and name[at] == "(")
    return name[: next(starts, None)]


def _copies(event: Any) -> Iterator[Any]:
    for child in event.cpu_children:
        if child.name == "aten::clone" and event.name in _COPIERS:
            yield child
        else:
            yield from _copies(child)


def matched(timed: Sequence[str], called: Sequence[str]) -> dict[int, int]:
    """For the place of an op in one run, its place in the other, which may differ slightly."""
    left, right = ([_STAND_INS.get(n, n).removesuffix("_") for n in own] for own in (timed, called))
    pairs, i, j = {}, 0, 0
    while i < len(left) and j < len(right):
        if left[i] != right[j]:
            # The fewest skips after which three ops agree, or else one.
            skips = (
                (a, total - a)
                for length, total in itertools.product((3, 1), range(1, _FARTHEST))
                for a in range(total + 1)
                if len(ahead := left[i + a : i + a + length]) == length
                and ahead == right[j + total - a : j + total - a + length]
            )
            a, b = next(skips, (1, 0) if len(left) - i > len(right) - j else (0, 1))
            i, j = i + a, j + b
            continue
        pairs[i] = j
        i, j = i + 1, j + 1
    return pairs
