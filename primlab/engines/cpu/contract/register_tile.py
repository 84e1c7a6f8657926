"""The knobs of the register tile, which every user of the hot loop has."""

from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Extent, Knobs

_ROWS_TRIED = 1, 2, 3, 4, 6, 8, 12
_VECTORS_TRIED = 1, 2, 3, 4


def with_chosen_tile(
    usual: Arithmetic, target: Target, knobs: Knobs, down: Extent, across: Extent
) -> Arithmetic:
    """If only one side is set, the other shrinks as far as it must."""
    lanes, registers = usual.lanes, target.registers

    def why_too_large(rows: int, vectors: int) -> str | None:
        needed = (rows + 1) * vectors + 1
        reason = (
            f"{rows} rows by {vectors} vectors of sums and their factors need {needed} registers, "
            f"and {target.isa} has {registers}"
        )
        return reason if needed > registers else None

    def why_not_wide(width: int) -> str | None:
        if width % lanes:
            return f"it must be a multiple of {lanes}, the lanes of a vector"
        return why_too_large(knobs.peek("tile_m", 1), width // lanes)

    fitting = max(1, (registers - 1) // (knobs.peek("tile_m", 1) + 1))
    width = knobs.choose(
        "tile_n",
        min(usual.vectors, fitting) * lanes,
        f"Columns of the tile of sums that stays in registers, along {across}.",
        (vectors * lanes for vectors in _VECTORS_TRIED),
        why_not_wide,
        across,
    )
    vectors = width // lanes
    rows = knobs.choose(
        "tile_m",
        min(usual.rows, (registers - 1) // vectors - 1),
        f"Rows of the tile of sums that stays in registers, along {down}.",
        _ROWS_TRIED,
        lambda rows: why_too_large(rows, vectors),
        down,
    )
    return usual._replace(rows=rows, vectors=vectors)


def chosen_unroll(usual: int, knobs: Knobs, most: int = 8) -> int:
    about = "Steps of the sum in one iteration of a whole tile's hot loop. At 1, LLVM decides."
    return knobs.choose("unroll", usual, about, (1 << n for n in range(most.bit_length())))
