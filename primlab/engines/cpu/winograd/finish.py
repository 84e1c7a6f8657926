"""The epilogue: from the stage, through scales, bias and post-ops, into the result."""

from typing import NamedTuple

from primlab.codegen.evaluation import evaluate
from primlab.codegen.ir import F32, F64, I64, Value
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import Tensor, TensorStructure
from primlab.engines.cpu.winograd.table import (
    FIRST_OPERAND,
    PIXEL,
    STAGE_ROW,
    C,
    H,
    LaunchTable,
    N,
    W,
)
from primlab.ops.formula import Formula, Load


class FinishStructure(NamedTuple):
    formula: Formula
    operands: tuple[TensorStructure, ...]  # all along the channels, or all along w


def emit_finish(
    e: CpuEmitter,
    structure: FinishStructure,
    table: Value,
    stage: Value,
    image: Value,
    top: Value,
    height: Value,
    left: Value,
    width: Value,
    first: Value,
    channels: Value,
) -> None:
    launch, formula, lanes = LaunchTable(e, table), structure.formula, e.lanes
    shape, along = launch.shape, structure.operands[0].along
    across = W if along == C else C
    tensors = [
        Tensor.of(e, launch.calls.tensors, FIRST_OPERAND + place, own).at(N, image)
        for place, own in enumerate(structure.operands)
    ]
    parameters = [
        e.pointer(launch.calls.parameters, F64)[i] for i in range(formula.parameter_count)
    ]
    starts, counts, staged = {C: first, W: left}, {C: channels, W: width}, {C: 1, W: PIXEL}
    logical = {C: shape.height * shape.width, W: 1}

    with e.loop(0, height) as i:
        rows = [tensor.at(H, top + i) for tensor in tensors]
        with e.loop(0, counts[across]) as j:
            lines = [row.at(across, starts[across] + j) for row in rows]
            totals = e.pointer(stage, F32) + (i * STAGE_ROW + j * staged[across])

            def write(k: Value, live: Value | None) -> None:
                at = starts[along] + k

                def load(term: Load) -> Value:
                    line = lines[term.operand]
                    line = line._replace(buffer=line.buffer.viewed_as(term.dtype))
                    return line.load(at, lanes, live)

                def total() -> Value:
                    if along == C:
                        return (totals + k).load(lanes)
                    return e.vector([totals[(k + lane) * PIXEL] for lane in range(lanes)])

                def index() -> Value:
                    row = image * shape.groups * shape.columns * logical[C]
                    row += (top + i) * shape.width
                    line = row + (starts[across] + j) * logical[across]
                    return line + (e.lane_numbers(lanes, I64) + at) * logical[along]

                results = evaluate(e, formula, parameters, load, total, index)
                for store, codes in zip(formula.stores, results, strict=True):
                    lines[store.operand].store(codes, at, live)

            e.sweep(counts[along], lanes, write)
