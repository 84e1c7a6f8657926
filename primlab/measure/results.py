"""What `bench` gives: rows that show, plot, save and report themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import TYPE_CHECKING, Self

from primlab.display import Displayable, view
from primlab.errors import about
from primlab.measure import stored
from primlab.measure.findings import doubts, findings, transfers
from primlab.measure.roofs import roof_doubts
from primlab.measure.rows import CardCeilings, Ceilings, Row
from primlab.saving import checked_path, read, write

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_IMPORT = re.compile(r"^((?:from \S+ )?import .*)\n+", re.MULTILINE)


@dataclass(frozen=True, repr=False)
class Results(Displayable):
    """A row for each contender on each problem. `a + b` puts two runs side by side."""

    rows: tuple[Row, ...]
    _: KW_ONLY
    ceilings: tuple[Ceilings, ...] = ()
    card_ceilings: tuple[CardCeilings, ...] = ()
    busy_ceilings: bool = False  # `ceilings` were measured on a busy machine
    title: str = ""  # the question, if these results answer one
    verdict: tuple[str, ...] = ()  # and its answer
    code: str = ""  # Python that measures the same again

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(self.rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, place: int) -> Row:
        return self.rows[place]

    def __add__(self, other: Results) -> Results:
        if not isinstance(other, Results):
            return NotImplemented
        ceilings = {roof.threads: roof for roof in (*self.ceilings, *other.ceilings)}
        cards = {roof.card: roof for roof in (*self.card_ceilings, *other.card_ceilings)}
        return Results(
            self.rows + other.rows,
            ceilings=tuple(ceilings.values()),
            card_ceilings=tuple(cards.values()),
            busy_ceilings=self.busy_ceilings or other.busy_ceilings,
            code=_joined_code(self, other),
        )

    def __repr__(self) -> str:
        return view("results.summary:as_text")(self)

    def summary(self) -> list[str]:
        """In sentences: what the timings show, then any reason to doubt them."""
        return [*(self.verdict or findings(self.rows)), *transfers(self.rows), *self._doubts()]

    def _doubts(self) -> list[str]:
        return [*doubts(self.rows), *roof_doubts(self)]

    def plot(self, y: str = "auto") -> Figure:
        """Lines for a sweep over a size or a knob, a heat map for two knobs, and else bars.
        Types are drawn by time against error, over the channels that cause it.

        `y`: time, GB/s, GFLOP/s or roofline.
        """
        return view("results.throughput:figure")(self, y)

    def to_frame(self) -> DataFrame:
        import pandas

        return pandas.DataFrame(map(stored.flat, self.rows))

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML page that needs nothing else: verdict, plot, table, machine and code."""
        write(checked_path(path, ".html", ".htm"), view("results.report:page")(self))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.json` file, which `load` reads, or a `.csv` file."""
        file = checked_path(path, ".json", ".csv")
        is_json = file.suffix.lower() == ".json"
        write(file, stored.to_json(vars(self)) if is_json else stored.to_csv(self.rows))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        file = checked_path(path)
        with about(str(path)):
            return cls(**stored.from_json(read(file)))


def _joined_code(*runs: Results) -> str:
    """Each run after the first adds its rows to `results`."""
    code = "\n\n".join(run.code for run in runs if run.code)
    imports = dict.fromkeys(_IMPORT.findall(code))
    first, assigns, rest = f"\n{_IMPORT.sub('', code)}".partition("\nresults = ")
    body = first + assigns + rest.replace("\nresults = ", "\nresults += ")
    if code and any(run.rows and not run.code for run in runs):
        body += "\n# Some of the rows came with no code, and are not measured again."
    return "\n".join([*imports, body]).strip()
