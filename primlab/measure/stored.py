"""Results as JSON and as a flat table. docs/formats.md describes both."""

import csv
import dataclasses
import io
import json
import math
import typing
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from primlab.engines.knobs import Schedule, Setting, schedule_text
from primlab.errors import InvalidArguments, about, quoted
from primlab.interop.benchdnn.reader import parse
from primlab.measure.rows import GRAPH_LINE, Blame, CardCeilings, Ceilings, Machine, Roofs, Row
from primlab.measure.timing import Timing
from primlab.ops.problem import Problem

_FORMAT = "primlab-results"
_VERSION = 1
_LISTS = {"rows": Row, "ceilings": Ceilings, "card_ceilings": CardCeilings, "verdict": str}
_RECORDS = (Row, Timing, Machine, Ceilings, CardCeilings, Roofs, Blame)
_SINGLES = {"title": str, "code": str, "busy_ceilings": bool}


def _plain(value: Any) -> Any:
    if isinstance(value, _RECORDS):
        return {name: _plain(getattr(value, name)) for name in typing.get_type_hints(type(value))}
    if value == math.inf:  # which JSON lacks
        return "inf"
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def document(form: str, content: Mapping[str, Any]) -> str:
    plain = {name: _plain(value) for name, value in content.items()}
    return json.dumps({"format": form, "version": _VERSION, **plain}, indent=1) + "\n"


def content_of(data: bytes, form: str, owner: str) -> dict[str, Any]:
    """The inverse of `document`. `owner` is the class that saves this format."""
    cure = f"give a file from {owner}.save"
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidArguments(f"it is not JSON ({error}): {cure}") from None
    if not isinstance(content, dict) or content.get("format") != form:
        raise InvalidArguments(f"it holds no primlab {owner.lower()}: {cure}")
    if content.get("version") != _VERSION:
        raise InvalidArguments(
            f"its format has version {quoted(content.get('version'))}, but this primlab reads "
            f"version {_VERSION}: upgrade primlab"
        )
    return content


def parsed(line: str) -> Problem:
    """A line from a file, which may not lead to other files."""
    if not line.startswith("--") or "--batch" in line.partition('_n"')[0]:
        raise InvalidArguments(f"{quoted(line)} is not a repro line")
    return parse(line)


def to_json(fields: Mapping[str, Any]) -> str:
    return document(_FORMAT, {name: fields[name] for name in (*_SINGLES, *_LISTS)})


def from_json(data: bytes) -> dict[str, Any]:
    """The fields of a `Results`. Keys that this version does not know are passed over."""
    content = content_of(data, _FORMAT, "Results")
    fields = {name: typed(content.get(name, kind()), kind, name) for name, kind in _SINGLES.items()}
    for name, kind in _LISTS.items():
        items = typed(content.get(name, []), list, name)
        fields[name] = tuple(typed(item, kind, f"{name}[{i}]") for i, item in enumerate(items))
    for place, row in enumerate(fields["rows"]):
        if row.repro.startswith(GRAPH_LINE):
            continue
        with about(f"rows[{place}].repro"):
            parsed(row.repro)
    return fields


def typed(value: Any, kind: Any, where: str) -> Any:
    if kind == Timing | None:
        return None if value is None else typed(value, Timing, where)
    if kind == float | None:
        if value == "inf":
            return math.inf
        return None if value is None else typed(value, float, where)
    if kind == tuple[Blame, ...]:
        blames = tuple(typed(item, Blame, where) for item in typed(value, list, where))
        if all(blame.channel < blame.channels for blame in blames):
            return blames
        raise InvalidArguments(f"{where} names a channel beyond the last")
    if kind == Schedule:
        if all(isinstance(own, Setting) for own in typed(value, dict, where).values()):
            return value
        raise InvalidArguments(f"{where} is {quoted(value)}, where the format has a schedule")
    if kind in _RECORDS:
        given, hints = typed(value, dict, where), typing.get_type_hints(kind)
        optional = _optional_fields() if kind is Row else ()
        names = (name for name in hints if name in given or name not in optional)
        record = kind(**{n: typed(given.get(n), hints[n], f"{where}.{n}") for n in names})
        if kind in (Timing, Ceilings, CardCeilings, Roofs) and not all(_measured(record)):
            raise InvalidArguments(f"{where} holds a zero, which no measurement gives")
        return record
    is_number = kind in (int, float) and type(value) in (int, kind)
    limit = 2**64 if type(value) is int else math.inf
    if (0 <= value < limit) if is_number else type(value) is kind:
        return value
    raise InvalidArguments(f"{where} is {quoted(value)}, where the format has a {kind.__name__}")


def _measured(record: Timing | Ceilings | CardCeilings | Roofs) -> Sequence[float]:
    if isinstance(record, CardCeilings | Roofs):
        return record.gflops, record.memory_gbps
    return record


def _optional_fields() -> list[str]:
    fields = dataclasses.fields(Row)
    return [f.name for f in fields if f.default is not f.default_factory]  # or both are missing


def flat(row: Row) -> dict[str, Any]:
    """A row as the columns of a table."""
    timing = {
        name + "_s" * (name != "samples"): getattr(row.timing, name, None)
        for name in Timing._fields
    }
    columns: dict[str, Any] = {}
    for name, value in vars(row).items():
        if name == "timing":
            columns |= timing | {"gbps": row.gbps, "gflops": row.gflops}
        elif name == "channels":  # the first of each kind
            first = (next(own) for _, own in groupby(value, lambda blame: blame.kind))
            columns[name] = ", ".join(f"{b.kind} {b.channel}: {b.share:.0%}" for b in first)
        elif isinstance(value, dict):
            columns[name] = schedule_text(value)
        else:
            columns[name] = str(value) if name == "machine" else value
    return columns


def to_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)  # its lines end with CR LF, so a cell that holds either is quoted
    writer.writerows(flat(row).keys() for row in rows[:1])
    for row in rows:
        # With the program's name in front, a spreadsheet does not take the line for a formula.
        cells = flat(row) | {"repro": f"benchdnn {row.repro}"}
        writer.writerow(map(_inert, cells.values()))
    return text.getvalue()


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
