"""The dispatch picture: who takes a problem and why, what becomes of `any`, and the queries."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from primlab.attributes.post_ops import format_post_ops
from primlab.engines.knobs import Schedule
from primlab.errors import Unimplemented
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import format_dims
from primlab.ops.arguments import Argument
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import threads_of
from primlab.runtime.engines import engine_named
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views.kernel.planning import candidates, caveats, named, scheduled
from primlab.views.layout.tag_reading import layout_name
from primlab.views.picture import GUTTER, READOUT, WIDTH, Block, Picture, Spot, Text
from primlab.views.svg import Figure
from primlab.views.table import Column, Row, column_for, columns_for, table
from primlab.words import format_bytes

_ROOM = WIDTH - 10
_MEANINGS = {
    "impl_info_str": "The implementation's name, as a verbose log prints it.",
    "primitive_kind": "Which primitive it is.",
    "prop_kind": "Forward or backward; undef for a primitive with no direction.",
    "alg_kind": "The algorithm.",
    "alpha_f32": "The first parameter of the function.",
    "beta_f32": "The second parameter of the function.",
    "axis_s32": "The dim that a row lies along.",
    "epsilon_f32": "What keeps a divisor or a root away from 0.",
    "flags": "A norm's flags, as benchdnn's letters.",
    "p_f32": "The power of a reduction to a norm.",
    "group_size_s64": "How many groups the channels form.",
    "engine_kind": "Where it runs.",
    "reorder_src_engine": "Where src lies.",
    "reorder_dst_engine": "Where dst lies.",
    "num_of_inputs_s32": "The sources, and one for each operand of a post-op. Scales do not count.",
    "num_of_outputs_s32": "The tensors that it writes.",
    "memory_consumption_s64": "Scratch bytes that the library allocates; 0 if you provide them.",
    "post_ops": "The chain, with each policy given as its mask.",
    "broadcast_dims": "1 where a dim is broadcast, or is 1 in both: the opposite of a mask.",
    "is_tensor_op": "Whether the two sources have the same dims.",
    "is_ternary_op": "Whether there is a third source, as for select.",
    "has_zero_dim_memory": "Whether a dim is 0.",
}


class Verdict(NamedTuple):
    impl: str
    outcome: str  # "chosen", "passed over" or "not reached"
    reason: str


def _verdicts(problem: Problem, engine: str, pd: PrimitiveDesc | None) -> Iterator[Verdict]:
    """One for each implementation. `pd` is None if none takes the problem."""
    is_settled = False
    for name, plan in candidates(problem, engine):
        try:
            plan(problem.describe(), threads_of(problem))
            refusal = ""
        except Unimplemented as error:
            refusal = str(error)
        if is_settled:
            reason = f"It would decline: {refusal}" if refusal else "It could do it too."
            yield Verdict(name, "not reached", reason)
        elif pd and name == pd.impl and not refusal:
            is_settled = True
            yield Verdict(name, "chosen", "It is the first that takes the problem.")
        else:
            filtered = pd.rejected[name] if pd else "the line's filter leaves it out"
            yield Verdict(name, "passed over", refusal or filtered)


def dispatch_picture(
    problem: Problem, engine: str, wanted: Schedule | None = None
) -> tuple[Picture, PrimitiveDesc | None]:
    """The picture, and the primitive descriptor if an implementation takes the problem."""
    problem.describe()
    pd = None
    with contextlib.suppress(Unimplemented):  # the verdicts say why
        pd = scheduled(problem, engine, wanted).pd
    who = f"{named(pd)} takes" if pd else "**No implementation** takes"
    heading = Text(f"{who} this {problem.driver} on {engine}", "heading")
    try:
        found = list(_verdicts(problem, engine, pd))
    except Unimplemented as refusal:
        return Picture([heading, Text(str(refusal))]), None
    spots: dict[str, Spot] = {}
    blocks: list[Block] = [heading, *caveats(engine), [_implementations(found, engine, spots)]]
    if pd:
        blocks += [_arguments(pd, spots)], _queries(pd, spots)
    spots["example"] = spots["query impl_info_str" if pd else "impl 0"]  # with no row lit
    return Picture([*blocks, READOUT], spots, "example"), pd


def _implementations(found: list[Verdict], engine: str, spots: dict[str, Spot]) -> Figure:
    rows = []
    for place, (name, outcome, reason) in enumerate(found):
        about = engine_named(engine).about.get(name.partition(":")[0], reason)
        spots[f"impl {place}"] = Spot(f"**{name}**\n{about}")
        cells = f"{place + 1}. {name}", outcome, reason
        rows.append(Row(cells, f"impl {place}", is_marked=outcome == "chosen"))
    names = column_for("implementation", [row.cells[0] for row in rows], "start mono")
    columns = names, Column("outcome", 90), Column("why", _ROOM - names.width - 90)
    return table(columns, rows, "Implementations", "They are asked in this order")


def _why(argument: Argument, pd: PrimitiveDesc) -> str:
    md, first = argument.md, pd.descriptor.tensors[0]
    if argument.given.format_kind != "any":
        return ""
    if md != pd.problem.describe().args[argument.name].md:
        return f"{pd.impl} wants it so" + ": reorder it once" * argument.is_input
    if md == MemoryDesc(md.dims, md.dtype):
        return "plain"
    if argument not in pd.descriptor.tensors:
        return f"it follows {pd.descriptor.output.name}"
    stated = (
        own.name
        for own in pd.descriptor.tensors
        if own.given.format_kind != "any" and own.md.layout == md.layout
    )
    if leader := next(stated, None):
        return f"it follows {leader}"
    return "the default" if argument is first else f"it follows {first.name}"


def _arguments(pd: PrimitiveDesc, spots: dict[str, Spot]) -> Figure:
    rows = []
    for name, argument in pd.descriptor.args.items():
        md, why = argument.md, _why(argument, pd)
        dims, size = format_dims(pd.arg_md(name).dims), format_bytes(md.size)
        layouts = layout_name(argument.given), "→" * bool(why), layout_name(md) if why else ""
        cells = name, pd.arg_usage(name), dims, md.dtype, size, *layouts, why
        spots[f"arg {name}"] = Spot(f'pd.arg_md("{name}")\n**{pd.arg_md(name)!r}**')
        rows.append(Row(cells, f"arg {name}"))
    heads = "argument", "use", "dims", "type", "size", "given", "", "resolved"
    columns = columns_for(heads, ["start mono"] * len(heads), rows)
    rest = max(120, _ROOM - sum(column.width for column in columns))
    caption = "`any` leaves the layout to the implementation"
    return table([*columns, Column("why", rest)], rows, "Arguments", caption)


def _queries(pd: PrimitiveDesc, spots: dict[str, Spot]) -> list[Figure]:
    rows = []
    for name, meaning in _MEANINGS.items():
        answer = format_post_ops(pd.post_ops) or "none" if name == "post_ops" else pd.query(name)
        if answer is not None:
            spots[f"query {name}"] = Spot(f'pd.query("**{name}**")\n{meaning}')
            rows.append(Row((name, answer), f"query {name}"))
    half, width = -(-len(rows) // 2), (_ROOM - GUTTER) / 2
    columns = Column("query", 165, "start mono"), Column("answer", width - 165, "start mono")
    return [
        table(columns, rows[:half], "Queries", "By oneDNN's names, as `pd.query` takes them"),
        table(columns, rows[half:], "Queries, continued", "Those that do not apply are left out"),
    ]
