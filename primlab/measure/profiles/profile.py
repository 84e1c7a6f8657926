"""Where a torch model's time goes. A profile shows, saves and loads itself without torch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from primlab.display import Displayable, widget
from primlab.errors import InvalidArguments, Unimplemented, about, quoted
from primlab.measure import stored
from primlab.measure.profiles.roofs import known_roofs
from primlab.measure.rows import Machine, Roofs
from primlab.measure.timing import Timing
from primlab.ops.problem import Problem
from primlab.saving import checked_path, read, write
from primlab.words import aligned, counted, printable, seconds

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

    from primlab.interop.torch.layer import Layer
    from primlab.interop.torch.model import ModelCall

PYTHON, IDLE = "Python", "idle"  # the `op` of the row that has the rest of the wall time
SCRIPTED = (
    "The model is scripted or traced. Modules inside TorchScript cannot be seen, so their "
    "ops go to the module around them, nor can the ops that it has fused."
)
FORMAT = "primlab-profile"
_FIELDS = {
    "timing": Timing,
    "busy": bool,
    "device": str,
    "card": str,
    "threads": int,
    "machine": Machine,
}
_COLUMNS = {"module": str, "op": str, "phase": str, "count": int, "time_ms": float, "share": float}
_COLUMNS |= {"low_ms": float, "high_ms": float, "order": int, "impl": str, "tensors": str}
_COLUMNS |= {"is_layout_copy": bool, "note": str}
_SHOWN = 15
_OFTEN_IDLE = 0.15
_OPERAND = re.compile(r"(\w+)(?: ([\dx]+) \(?([^,)]+)\)?)?")

_JARGON = re.compile(r"aten::_?(native_|cudnn_)?|_with_indices|_for_cpu|_legit|_no_training")
_ATTENTION = re.compile(r"scaled_dot_product_\w*attention")
_LAYOUTS = {"abx": "contiguous", "axb": "channels-last"}
_LAYOUTS |= dict.fromkeys(("ba", "acb", "abdc"), "transposed")


class Operand(NamedTuple):
    """One of a row's `tensors`. A scalar has neither dims nor a layout."""

    dtype: str
    dims: str
    layout: str

    @property
    def has_layout(self) -> bool:
        """Whether there is more than one way to store it."""
        return sum(size != "1" for size in self.dims.split("x")) > 1 or "strides" in self.layout

    @property
    def layout_name(self) -> str:
        """In torch's words."""
        other = "permuted " * ("strides" not in self.layout) + self.layout
        return _LAYOUTS.get(self.layout, other)


@dataclass(frozen=True, kw_only=True)
class ProfileRow:
    """All the calls of one op with one problem in one module."""

    module: str  # its path, as in `named_modules`
    op: str
    phase: str = "forward"  # or "backward" or "optimizer"; empty for a row that is no op
    count: int
    time_ms: float  # of all its calls in one run of the model
    share: float
    low_ms: float = 0.0  # the least and the most of the profiled runs
    high_ms: float = 0.0
    order: int = 0  # of its first call, among the rows
    impl: str = ""  # the library that torch chose, if the profiler shows it; on a card, the kernel
    tensors: str = ""  # the type, dims and layout of each, in its first call
    problem: Problem | None = None
    note: str = ""  # why it has no problem, or what a reader of its problem must know
    is_layout_copy: bool = False  # a copy that a layout forced
    call: ModelCall | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        """Its op in short, with its phase."""
        op = _ATTENTION.sub("attention", _JARGON.sub("", self.op))
        return op + " (backward)" * (self.phase == "backward" and "backward" not in op)

    @cached_property
    def operands(self) -> tuple[list[Operand], list[Operand]]:
        """Its arguments and its results."""
        given, made = (_OPERAND.findall(side.strip()) for side in self.tensors.partition("->")[::2])
        return [*map(Operand._make, given)], [*map(Operand._make, made)]

    @property
    def shape(self) -> str:
        """The dims of its first two arguments that have several, or else of its first."""
        given = [own.dims for own in self.operands[0] or self.operands[1] if own.dims]
        return ":".join([dims for dims in given if "x" in dims][:2] or given[:1])

    @property
    def layouts(self) -> str:
        """Of its arguments, and of its result if that is another."""
        given, made = ([t.layout_name for t in side if t.has_layout] for side in self.operands)
        given = given[-1:] if self.is_layout_copy else given  # `copy_` takes its target first
        said = ", ".join(given if len(set(given)) > 1 else given[:1])
        return " to ".join(filter(None, (said, *(own for own in made[:1] if own not in given))))

    @property
    def dtypes(self) -> str:
        """Of its tensors, each type once."""
        given, made = self.operands
        return ", ".join(dict.fromkeys(own.dtype for own in (*given, *made) if own.dims))

    def inputs(self) -> dict[str, Tensor]:
        """Runs the model again, and gives the tensors of the first of these calls, for `pl.run`."""
        return dict(self._layer().inputs)

    def outputs(self) -> dict[str, Tensor]:
        """Runs the model again, and gives what torch computed from `inputs()`."""
        return dict(self._layer().outputs)

    def _layer(self) -> Layer:
        if self.problem is None:
            raise InvalidArguments(f"this row of {self.op} has no problem: {self.note}")
        if self.call is None:
            raise InvalidArguments(
                "a saved profile holds neither the model nor its tensors: profile the model again"
            )
        key = self.module, self.op, self.phase, self.problem
        return self.call.layers([key])[key]


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile(Displayable):
    """A model's wall time, and rows that add up to it, slowest first."""

    timing: Timing  # of plain runs
    busy: bool = False  # other work competed for the cores
    rows: tuple[ProfileRow, ...]
    device: str = "cpu"  # or "cuda"
    card: str = ""
    threads: int = 0  # torch's
    machine: Machine
    notes: tuple[str, ...] = ()
    reorders_ms: float = 0.0  # inside the rows of convolutions, where cuDNN converts layouts
    roofs: Roofs | None = field(default=None, compare=False)  # that it was saved with
    call: ModelCall | None = field(default=None, compare=False)  # a loaded profile has none

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[ProfileRow]:
        return iter(self.rows)

    def __getitem__(self, place: int) -> ProfileRow:
        return self.rows[place]

    @property
    def wall_ms(self) -> float:
        return self.timing.median * 1e3

    @property
    def coverage(self) -> float:
        """The share of the wall time that opens as problems."""
        return sum(row.share for row in self.rows if row.problem)

    @property
    def _waiting(self) -> ProfileRow | None:
        """The row `idle`, if a card waits for a notable part of the time."""
        return next((row for row in self if row.op == IDLE and row.share >= _OFTEN_IDLE), None)

    @property
    def place(self) -> str:
        return self.card or f"{self.machine.cpu} with {counted(self.threads, 'thread')}"

    def _ipython_display_(self) -> None:
        widget("explore:explore")(self)._ipython_display_()

    def __repr__(self) -> str:
        where = self.card or f"the CPU with {counted(self.threads, 'thread')}"
        lines = [("share", "time", "count", "module", "op", "problem")]
        for row in self.rows[:_SHOWN]:
            numbers = f"{row.share:.1%}", seconds(row.time_ms / 1e3), str(row.count)
            words = map(printable, (row.module, row.op, str(row.problem or row.note)))
            lines.append((*numbers, *words))  # type: ignore[arg-type]
        rest = self.rows[_SHOWN:]
        more = f"and {counted(len(rest), 'more row')}, with {sum(r.share for r in rest):.1%}"
        head = f"torch takes {seconds(self.wall_ms / 1e3)} on {where}"
        head += f", of which {self.coverage:.0%} opens as problems."
        if idle := self._waiting:
            head += f" For {idle.share:.0%} of it the card waits for Python."
        return "\n".join([head, aligned(lines), *[more] * bool(rest), *self.notes])

    def to_frame(self) -> DataFrame:
        """A line for each row, with its problem as a benchdnn line."""
        import pandas

        return pandas.DataFrame(map(_flat, self.rows))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.json` file, which `load` reads. It holds neither weights nor inputs."""
        write(checked_path(path, ".json"), self.to_json())

    def to_json(self) -> str:
        """What `save` writes."""
        content = {name: getattr(self, name) for name in _FIELDS}
        content |= {
            "notes": self.notes,
            "reorders_ms": self.reorders_ms,
            "roofs": known_roofs(self),
        }
        content["rows"] = [_flat(row) | {"exact": _exact(row.problem)} for row in self.rows]
        return stored.document(FORMAT, content)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        file = checked_path(path)
        with about(str(path)):
            content = stored.content_of(read(file), FORMAT, "Profile")
            found = {
                key: stored.typed(content.get(key), kind, key) for key, kind in _FIELDS.items()
            }
            notes, rows = (stored.typed(content.get(key), list, key) for key in ("notes", "rows"))
            roofs = content.get("roofs")
            return cls(
                roofs=None if roofs is None else stored.typed(roofs, Roofs, "roofs"),
                rows=tuple(_loaded(row, f"rows[{place}]") for place, row in enumerate(rows)),
                notes=tuple(stored.typed(note, str, "a note") for note in notes),
                reorders_ms=stored.typed(content.get("reorders_ms", 0.0), float, "reorders_ms"),
                **found,
            )


def is_saved_profile(file: Path) -> bool:
    """Whether it is meant as one, so that a damaged file gets the error of `Profile.load`."""
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    with about(str(file)):
        return f'"{FORMAT}"'.encode() in read(file)


def _flat(row: ProfileRow) -> dict[str, Any]:
    line = row.problem and row.problem.repro()
    return {name: getattr(row, name) for name in _COLUMNS} | {"problem": line}


def _exact(problem: Problem | None) -> dict[str, str]:
    """The options that its line does not give back as they are, since it prints six digits."""
    if problem is None:
        return {}
    printed = stored.parsed(problem.repro())
    values = ((key, option, getattr(problem, key)) for key, option in problem.options().items())
    return {key: option.format(own) for key, option, own in values if own != getattr(printed, key)}


def _loaded(content: Any, where: str) -> ProfileRow:
    given = stored.typed(content, dict, where)
    found = {
        key: stored.typed(given.get(key), kind, f"{where}.{key}") for key, kind in _COLUMNS.items()
    }
    if not found["count"] or found["share"] > 1:
        raise InvalidArguments(f"{where} has no calls, or more than the whole time")
    if given.get("problem") is None:
        return ProfileRow(**found)
    with about(f"{where}.problem"):
        problem = stored.parsed(stored.typed(given["problem"], str, "it"))
        exact = stored.typed(given.get("exact", {}), dict, "exact")
        options = {
            key: stored.typed(exact[key], str, key) for key in exact.keys() & problem.options()
        }
        return ProfileRow(problem=problem.replace(**options), **found)


def profile(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Time `model(*args, **kwargs)` op by op, and state each op as a problem.

    `model` is a torch module, or any callable that uses torch, such as a training step. It runs
    several times, in the modes of autograd and autocast that hold around this call. Its weights,
    buffers and gradients, its arguments and the random states are left as they were.
    """
    if find_spec("torch") is None:
        raise Unimplemented("pl.profile needs PyTorch, which is not installed: pip install torch")
    if not callable(model):
        raise InvalidArguments(f"{quoted(model)} cannot be called: give a module or a function")
    from primlab.interop.torch.model import ModelCall
    from primlab.measure.profiles.profiling import measure

    return measure(ModelCall(model, args, kwargs))
