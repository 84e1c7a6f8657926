"""The three transforms. Channels lie across the lanes, so each is sums of whole vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from primlab.codegen.conversions import decode
from primlab.codegen.ir import F32, Value
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import Tensor, TensorStructure
from primlab.engines.cpu.winograd.table import (
    CHANNEL,
    GROUP,
    PIXEL,
    STAGE_ROW,
    TAP_X,
    TAP_Y,
    WEIGHTS,
    LaunchTable,
)
from primlab.ops.winograd import TAPS, Winograd


class WeightsStructure(NamedTuple):
    winograd: Winograd
    weights: TensorStructure
    is_flipped: bool
    panel_width: int


def _dot(coefficients: np.ndarray, values: Sequence[Value]) -> Value:
    terms = [(float(c), x) for c, x in zip(coefficients, values, strict=True) if c]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if first == 1 else total * first
    for coefficient, x in rest:
        if abs(coefficient) == 1:
            total = total + x if coefficient > 0 else total - x
        else:
            total = x.e.fma(x, coefficient, total)
    return total


def _evaluated(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """A row for each point: 0, pairs of opposite sign, and infinity. A pair shares its terms."""
    results = [_dot(matrix[0], values)]
    for plus, minus in zip(matrix[1:-1:2], matrix[2:-1:2], strict=True):
        even, odd = _dot((plus + minus) / 2, values), _dot((plus - minus) / 2, values)
        results += even + odd, even - odd
    return [*results, _dot(matrix[-1], values)]


def _interpolated(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """A column for each point. Even powers take the sum of a pair, and odd ones its difference."""
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    merged = [x + y for x, y in pairs], [x - y for x, y in pairs]
    return [
        _dot(np.r_[row[0], row[1:-1:2], row[-1]], [values[0], *merged[power % 2], values[-1]])
        for power, row in enumerate(matrix)
    ]


def _store_positions(matrix: np.ndarray, columns: Sequence[Sequence[Value]], *to: Value) -> None:
    """Transform along w what is transformed along h, and store it at an address and a step."""
    address, step = to
    for row in zip(*columns, strict=True):
        for value in _evaluated(matrix, row):
            value.e.pointer(address, F32).store(value)
            address += step


def emit_transform_patches(
    e: CpuEmitter,
    winograd: Winograd,
    stage: Value,
    tiles: Value,
    channels: Value,
    patches: Value,
    tile_step: Value,
    position_step: Value,
) -> None:
    matrix, side = winograd.transforms.source, range(winograd.patch)
    with e.loop(0, tiles) as tile, e.loop(0, channels, e.lanes) as c:
        patch = e.pointer(stage, F32) + (tile * (winograd.tile * PIXEL) + c)
        columns = [
            _evaluated(matrix, [(patch + (y * STAGE_ROW + x * PIXEL)).load(e.lanes) for y in side])
            for x in side
        ]
        _store_positions(matrix, columns, patches + tile * tile_step + c * 4, position_step)


def emit_transform_weights(
    e: CpuEmitter,
    structure: WeightsStructure,
    table: Value,
    panels: Value,
    group: Value,
    first_column: Value,
    columns: Value,
    first_channel: Value,
    channels: Value,
) -> None:
    launch, width, lanes = LaunchTable(e, table), structure.panel_width, e.lanes
    weights = Tensor.of(e, launch.calls.tensors, WEIGHTS, structure.weights).at(GROUP, group)
    matrix = structure.winograd.transforms.weights
    taps = range(TAPS)[:: -1 if structure.is_flipped else 1]
    with (
        e.blocks(0, columns, width) as (panel, in_panel),
        e.loop(0, channels) as c,
        e.blocks(0, in_panel, lanes) as (j, live),
    ):
        kernel = weights.at(CHANNEL, first_channel + c)

        def load(count: Value | None) -> list[Value]:
            places = (kernel.at(TAP_X, x).at(TAP_Y, y) for x in taps for y in taps)
            return [place.load(first_column + panel + j, lanes, count) for place in places]

        codes = e.choose_all(live.equals(lanes), lambda: load(None), lambda: load(live))
        values = [decode(code, structure.weights.dtype, F32) for code in codes]
        halves = [_evaluated(matrix, values[x * TAPS : (x + 1) * TAPS]) for x in range(TAPS)]
        address = panels + (panel * launch.blocks.depth + c * width + j) * 4
        _store_positions(matrix, halves, address, launch.areas.weights_step)


def emit_transform_totals(
    e: CpuEmitter,
    winograd: Winograd,
    stage: Value,
    tiles: Value,
    columns: Value,
    totals: Value,
    tile_step: Value,
    position_step: Value,
) -> None:
    matrix, side = winograd.transforms.result, winograd.patch
    with e.loop(0, tiles) as tile, e.loop(0, columns, e.lanes) as c:
        address, rows = totals + tile * tile_step + c * 4, []
        for _ in range(side):
            row = []
            for _ in range(side):
                row.append(e.pointer(address, F32).load(e.lanes))
                address += position_step
            rows.append(_interpolated(matrix, row))
        corner = e.pointer(stage, F32) + (tile * (winograd.tile * PIXEL) + c)
        for x, column in enumerate(zip(*rows, strict=True)):
            for y, value in enumerate(_interpolated(matrix, column)):
                (corner + (y * STAGE_ROW + x * PIXEL)).store(value)
