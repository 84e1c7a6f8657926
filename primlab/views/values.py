"""How descriptors, memories, problems, primitives and jobs show themselves at the end of a cell."""

from html import escape

from primlab.errors import PrimlabError
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import format_dims
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.runtime.primitive import Job, Primitive
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views.layout.broadcast import index_map_lines
from primlab.views.layout.drawing import Tensor, layout_picture
from primlab.views.layout.operands import operand_of, target_of
from primlab.views.layout.tag_reading import layout_name
from primlab.views.markup import card, table
from primlab.views.picture import Picture, Text, paragraph
from primlab.words import format_bytes


def memory_desc_picture(md: MemoryDesc) -> Picture:
    return layout_picture(Tensor(md))


def memory_picture(memory: Memory) -> Picture:
    return layout_picture(Tensor(memory.md, memory=memory))


def problem_html(problem: Problem) -> str:
    try:
        body = _arguments(problem, problem.describe(), is_resolved=False)
    except PrimlabError as error:
        body = _note(f"It cannot run. {error}")
    return _card(f"A {problem.driver} problem", problem, body)


def primitive_desc_html(pd: PrimitiveDesc) -> str:
    return _dispatched("A primitive descriptor", pd, pd.descriptor)


def primitive_html(primitive: Primitive) -> str:
    return _dispatched("A compiled primitive", primitive.pd, primitive.pd.descriptor)


def job_html(job: Job) -> str:
    return _dispatched("A job, bound to its buffers", job.pd, job.descriptor)


def _note(words: str) -> str:
    return f'<div class="note">{escape(words)}</div>'


def _card(title: str, problem: Problem, body: str) -> str:
    return card(title, f"<div><code>{escape(problem.repro())}</code></div>{body}")


def _dispatched(what: str, pd: PrimitiveDesc, descriptor: Descriptor) -> str:
    body = _arguments(pd.problem, descriptor, is_resolved=True)
    if pd.rejected:
        body += table(("passed over", "why"), pd.rejected.items())
    return _card(f"{what}: {pd.impl} on {pd.engine}", pd.problem, body)


def _arguments(problem: Problem, descriptor: Descriptor, is_resolved: bool) -> str:
    rows = []
    for name, argument in descriptor.args.items():
        md, is_open = argument.md, argument.given.tag == "any"
        layout = layout_name(md)
        if is_open:
            layout = f"any → {layout}" if is_resolved else "any"
        broadcast = ""
        if md.dims != descriptor.args[target_of(descriptor, name)].md.dims:
            operand = operand_of(problem, descriptor, name)
            how = f"reduced from {operand.target}" if operand.is_output else operand.strategy
            broadcast = f"mask {operand.mask}, {how}"
        dims, size_text = format_dims(md.dims), format_bytes(md.size)
        rows.append((name, argument.role, dims, md.dtype, layout, size_text, broadcast))
    flops, size = descriptor.cost
    cost = f"One execution takes {flops:,} operations and moves at least {format_bytes(size)}."
    head = "argument", "role", "dims", "type", "layout", "size", "broadcast"
    index_map = "".join(paragraph(Text(line)) for line in index_map_lines(descriptor))
    return table(head, rows) + index_map + _note(cost)
