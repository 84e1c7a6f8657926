"""What in a log costs time that need not be spent."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from primlab.interop.verbose.table import Row, Table
from primlab.interop.verbose.tensors import parse_memories
from primlab.interop.verbose.transcript import Transcript

FLAGGED_SHARE = 0.05
ON_IMAGES = ("convolution", "deconvolution", "pooling", "resampling", "batch_norm", "group_norm")
_OLD_REORDER = re.compile(r",in:([a-z\d]+)_(\w+) out:([a-z\d]+)_(\w+),[^,]*,([\dx]+),")
_CACHE_CAPACITY = 1024  # oneDNN's default


@dataclass(frozen=True)
class Finding:
    """`share` compares `time_ms` with the time of all executions. `worst` is its largest part."""

    topic: str
    title: str
    time_ms: float
    share: float
    count: int
    advice: str
    worst: Row

    @property
    def is_flagged(self) -> bool:
        return self.share >= FLAGGED_SHARE or self.topic == "reference"


def find(table: Table) -> list[Finding]:
    """In a fixed order, in which the parts of `reorders` follow it."""
    runs = table.executed
    is_reorder = table.column(lambda call: call.kind == "reorder")[runs]
    misses = table.where(lambda operation: operation in ("create", "create:cache_miss"))
    if not len(misses):  # a partition's compilation holds the creation of its primitives
        misses = table.where(lambda name: name in ("graph:compile", "graph:compile:cache_miss"))
    reorders = runs[is_reorder]
    weights = _weight_reorders(table, reorders, runs[~is_reorder])
    trips = _round_trips(table, reorders[~np.isin(reorders, weights, kind="table")])
    topics = (
        (
            "reference",
            "Reference implementations",
            runs[table.is_reference[runs]],
            "These plain loops run when no fast code takes the layouts, types or attributes. "
            "One change often helps: `pl.what_if(row.problem)` looks for it.",
        ),
        (
            "reorders",
            "Reorders",
            reorders,
            "They compute nothing: they copy tensors to another layout or type.",
        ),
        ("round trips", "Reorder round trips", trips, _round_trip_advice(table, trips)),
        ("weights", "Packing weights", weights, _weights_advice(table)),
        ("cache misses", "Creation after cache misses", misses, _cache_advice(table, misses)),
    )
    found = []
    for topic, title, places, advice in topics:
        if len(places):
            time = float(table.time[places].sum())
            share = time / table.total_ms if table.total_ms else 0.0
            worst = table.rows("problem", places)[0]
            found.append(Finding(topic, title, time, share, len(places), advice, worst))
    return found


def _layouts_of(table: Table, places: np.ndarray, *names: str) -> list[np.ndarray]:
    """For each name, a number for the type and tag of that tensor in each line; 0 if absent."""
    heads = table.head[places]
    codes: dict[tuple[str, str], int] = {}

    @functools.lru_cache(4096)
    def numbered(descriptors: str) -> list[int]:
        memories = {m.name: (m.dtype, m.tag) for m in parse_memories(descriptors)}
        if "data" in memories:
            memories["src"] = memories["data"]
        return [
            codes.setdefault(memories[n], len(codes) + 1) if n in memories else 0 for n in names
        ]

    found = np.zeros((heads.max(initial=0) + 1, len(names)), np.intc)
    for head in np.flatnonzero(np.bincount(heads)).tolist():
        found[head] = numbered(table.descriptors(head))
    return list(found[heads].T)


def _weight_reorders(table: Table, reorders: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The reorders into a layout that, of the next primitive's tensors, only the weights have."""
    reorders = reorders[reorders < others.max(initial=-1)]
    count, users = len(reorders), others[np.searchsorted(others, reorders)]
    src, wei, dst = _layouts_of(table, np.concatenate([reorders, users]), "src", "wei", "dst")
    made = dst[:count]
    return reorders[(made == wei[count:]) & (made != src[count:]) & (made != dst[count:])]


def _round_trips(table: Table, reorders: np.ndarray) -> np.ndarray:
    """Both halves of each pair in which a reorder undoes the last one of the same shape."""
    reorders = reorders[np.argsort(table.shape[reorders], kind="stable")]
    (src, dst), shape = _layouts_of(table, reorders, "src", "dst"), table.shape[reorders]
    undoes = (shape[1:] == shape[:-1]) & (src[1:] == dst[:-1]) & (dst[1:] == src[:-1])
    undoes &= (src != dst)[1:]
    is_half = np.zeros(len(reorders), bool)
    is_half[:-1] = undoes
    is_half[1:] |= undoes
    return reorders[is_half]


def _round_trip_advice(table: Table, trips: np.ndarray) -> str:
    advice = (
        "A tensor is converted, and then one of its shape is converted back. Keep one layout "
        "throughout."
    )
    worst = table.rows("problem", trips)[0].call if len(trips) else None
    if not worst or len({memory.tag for memory in worst.memories}) < 2:
        return advice.replace("layout", "type")
    # Only images have channels: the 4 dims of attention are no reason to move them.
    name = {4: "channels_last", 5: "channels_last_3d"}.get(worst.memories[0].rank)
    if not name or not any(kind.startswith(ON_IMAGES) for kind in table.kinds):
        return advice
    return (
        f"{advice} In PyTorch: `.to(memory_format=torch.{name})` on model and input. "
        "`pl.what_if(log)` measures whether that helps."
    )


def _weights_advice(table: Table) -> str:
    if table.has_backward:
        return (
            "This log has backward passes. Training changes the weights, so every step must pack "
            "them again. A larger batch spreads that cost."
        )
    return (
        "If every step does this, pack them once. For inference in PyTorch: `torch.compile` "
        "with `TORCHINDUCTOR_FREEZING=1`."
    )


def _cache_advice(table: Table, misses: np.ndarray) -> str:
    distinct = len(table.rows("problem", misses))
    if distinct < len(misses):
        return (
            f"{len(misses) - distinct:,} of them made a primitive that had been made before. In "
            "one process, that means the cache is too small or off: raise "
            f"`ONEDNN_PRIMITIVE_CACHE_CAPACITY` ({_CACHE_CAPACITY} by default)."
        )
    return (
        "Each primitive was made once, which is the price of a first call. If new shapes keep "
        "coming, pad them to a few sizes."
    )


def why_unread(transcript: Transcript) -> Iterator[str]:
    """The likely reason why lines were not understood."""
    if transcript.version_0:
        example = ""
        if reorder := _OLD_REORDER.search(transcript.version_0):
            line = "--reorder --sdt={} --stag={} --ddt={} --dtag={} {}".format(*reorder.groups())
            example = f" Its first reorder is today's `{line}`."
        yield (
            "It has `mkldnn_verbose` lines of MKL-DNN 0.x, a format older than primlab reads. "
            f"Record the log again with oneDNN 2.0 or later.{example}"
        )
    elif transcript.unread_count:
        yield (
            "Lines that are not understood may be cut short, saved by a spreadsheet, or spliced "
            "by processes that share the output: give each process a file of its own."
        )


def why_empty(transcript: Transcript) -> Iterator[str]:
    """The likely reasons why a log has no executions."""
    yield from why_unread(transcript)
    if transcript.version_0:
        return
    if transcript.untimed_count or transcript.times:
        yield (
            "oneDNN printed, but no `exec` line. Either no primitive ran, or the level leaves "
            "them out: use `ONEDNN_VERBOSE=1`, or add `profile` to the levels."
        )
    if transcript.unread_count or transcript.untimed_count or transcript.times:
        return
    yield (
        "`ONEDNN_VERBOSE=1` was not set, or was set too late: set it before the program starts. "
        "Before oneDNN 2.5 its name is `DNNL_VERBOSE`."
    )
    yield (
        "The lines went elsewhere. oneDNN prints to the stdout of the process, which for a "
        "notebook may be the terminal that started Jupyter: run a script with `> run.log`."
    )
    yield (
        "oneDNN was not called. PyTorch leaves much to other code, such as most f32 matmuls, "
        "small convolutions and everything on CUDA."
    )
    yield "The library was built without verbose output (`ONEDNN_VERBOSE=OFF` in CMake)."
