"""Copying part of the source into the stage: f32, channels last, and zeros for padding."""

from typing import NamedTuple

from primlab.codegen.conversions import decode
from primlab.codegen.ir import F32, Value
from primlab.codegen.loops import Access
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import Tensor, TensorStructure
from primlab.engines.cpu.winograd.table import PIXEL, SOURCE, STAGE_ROW, C, H, LaunchTable, N, W


class StageStructure(NamedTuple):
    source: TensorStructure
    is_transposed: bool  # it is contiguous along w, and not along the channels


def emit_stage(
    e: CpuEmitter,
    structure: StageStructure,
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
    """The rectangle may reach past the source on any side."""
    launch, lanes, dtype = LaunchTable(e, table), e.lanes, structure.source.dtype
    source = Tensor.of(e, launch.calls.tensors, SOURCE, structure.source).at(N, image)
    shape = launch.shape
    with e.loop(0, height) as i:
        y, staged = top + i, e.pointer(stage, F32) + i * STAGE_ROW
        inside = e.where((y >= 0) & (y < shape.source_height), shape.source_width, 0)
        start, stop = (-left).at_least(0).at_most(width), (inside - left).at_most(width)
        stop = stop.at_least(start)
        for ends in (0, start), (stop, width):
            with e.loop(*ends) as j, e.loop(0, channels, lanes, may_unroll=False) as c:
                (staged + (j * PIXEL + c)).store(e.constant(0, F32, lanes))

        with e.when(start < stop):
            row = source.at(H, y)

            def copy(pixel: Tensor, j: Value, c: Value, live: Value | None) -> None:
                codes = pixel.load(first + c, lanes, live)
                (staged + (j * PIXEL + c)).store(decode(codes, dtype, F32))

            def transpose(j: Value, c: Value) -> None:
                planes = (row.at(C, first + c + lane).buffer for lane in range(lanes))
                fours = [decode(plane.load(left + j, 4), dtype, F32) for plane in planes]
                for place, pixel in enumerate(e.transposed(fours)):
                    (staged + ((j + place) * PIXEL + c)).store(pixel)

            def along_row(c: Value, live: Value | None) -> None:
                rest = start
                if structure.is_transposed and live is None:
                    rest = e.where(stop - start >= 4, stop, start)
                    with e.loop(start, rest, 4) as j:
                        transpose(j.at_most(stop - 4), c)
                with e.loop(rest, stop) as j:
                    copy(row.at(W, left + j), j, c, live)

            if structure.source.access is Access.contiguous and structure.source.is_linear[C]:
                with e.loop(start, stop) as j:
                    pixel = row.at(W, left + j)
                    e.sweep(channels, lanes, lambda c, live: copy(pixel, j, c, live))
            else:
                e.sweep(channels, lanes, along_row)
