"""The kernels of a contraction: one for each phase, after any copy that a factor needs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from primlab.codegen.matrices import by_columns, lies_by_rows, operands_of
from primlab.codegen.phases import phases
from primlab.engines.cpu.contract import loader
from primlab.engines.cpu.contract.plan import Contract, Resources
from primlab.engines.cpu.map.plan import Map
from primlab.memory.desc import MemoryDesc
from primlab.ops.arguments import Argument, Role
from primlab.ops.contraction import Contraction
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.program import Program, copy_program


class _Copy(NamedTuple):
    of: str
    name: str
    descriptor: Contraction  # with the factor as the copy lies


def _needed_copy(descriptor: Contraction) -> _Copy | None:
    if isinstance(descriptor, MatmulDescriptor):
        # Each nonzero weight takes a whole column of src, so make the columns contiguous.
        if descriptor.args["wei"].md.encoding and lies_by_rows(descriptor.args["src"].md):
            return _Copy("src", "src, transposed", by_columns(descriptor, "src"))
        return None
    name = loader.windowed_factor(descriptor)
    if name and loader.has_blocked_window(descriptor, name):
        return _Copy(name, f"{name}, channels last", descriptor.with_layout(name, "axb"))
    return None


def contract(
    descriptor: Contraction,
    program: Program,
    resources: Resources,
    temporaries: dict[str, MemoryDesc],
) -> Iterator[Map | Contract]:
    """A copy is added to the `temporaries`."""
    if not (copy := _needed_copy(descriptor)):
        yield from _phases(descriptor, program, resources, {})
        return
    kernels = list(_phases(copy.descriptor, program, resources, {copy.of: copy.name}))
    source, md = descriptor.args[copy.of], copy.descriptor.args[copy.of].md
    temporaries[copy.name] = md
    operands = {copy.of: source, copy.name: Argument(copy.name, md, md, Role.output)}
    target, _, threads, knobs = resources
    yield Map(copy_program(md.dtype, copy.of, copy.name), operands, target, threads, knobs)
    yield from kernels


def _phases(
    descriptor: Contraction, program: Program, resources: Resources, copies: dict[str, str]
) -> Iterator[Contract]:
    if isinstance(descriptor, MatmulDescriptor):
        yield Contract(
            descriptor, program, operands_of(descriptor, program), resources, None, copies
        )
        return
    roles = loader.roles_of(descriptor)
    loaders = [loader.Loader(descriptor, roles, box) for box in phases(descriptor.index_map)]
    parts = [(own.operands(program), own.padding()) for own in loaders]
    kernels = {}  # the largest phase is planned first, and so has the knobs
    for place in sorted(range(len(parts)), key=lambda place: -math.prod(parts[place][0].shape)):
        matrices, padding = parts[place]
        kernels[place] = Contract(descriptor, program, matrices, resources, padding, copies)
    yield from map(kernels.__getitem__, sorted(kernels))
