"""Choosing attention's tile, its ring of stages, and whether to split the keys."""

import itertools
from typing import Any

from primlab.engines.cuda.attention.structure import GROUP_ROWS, MOST_REGISTERS, PIECE, Structure
from primlab.engines.cuda.card import HOPPER, Card
from primlab.engines.cuda.contract.factors import SQUARE
from primlab.engines.knobs import Extent, Knobs
from primlab.memory.dims import ceil_div

_ROWS = 16, 32, 64, 128, 256
_KEYS = 16, 32, 64, 128
_WARPS = 1, 2, 4, 8
_STAGES = 1, 2, 3, 4
_USUAL_WARPS = 4
_BUSY_WARPS = 8  # of a multiprocessor
_MOST_RESIDENT = 4  # blocks, whose copies are then enough to keep the memory busy
_KEYS_A_ROW = 8  # the least that a part takes, so that its records cost little beside its keys
_MOST_PARTS = 1024
_REGISTERS = 2**16  # of a multiprocessor


def _why_no_wgmma(structure: Structure, card: Card) -> str | None:
    if card.capability != HOPPER or structure.is_exact:
        return "wgmma needs Hopper, and query, key and value all in bf16 or all in f16"
    if structure.columns % SQUARE:
        return f"wgmma needs values whose head size rounds up to a multiple of {SQUARE}"
    if structure.warp_rows != PIECE or structure.rows % GROUP_ROWS:
        return "wgmma takes 64 queries on 4 warps, or 128 on 8"
    if structure.keys % SQUARE or structure.stages == 1:
        return "wgmma takes 64 or 128 keys, in two stages or more"
    return None


def _why_not(structure: Structure, card: Card) -> str | None:
    tile = f"a tile of {structure.rows} queries by {structure.keys} keys"
    if structure.warp_rows not in (PIECE, 2 * PIECE) or structure.warps not in _WARPS:
        return f"each of 1, 2, 4 or 8 warps takes 16 or 32 queries of {tile}"
    if structure.uses_wgmma and (reason := _why_no_wgmma(structure, card)):
        return reason
    if structure.registers > MOST_REGISTERS:
        return f"{tile} on {structure.warps} warps needs too many registers"
    if structure.shared_bytes > card.shared_bytes:
        return (
            f"{tile} needs {structure.shared_bytes} bytes of shared memory, of {card.shared_bytes}"
        )
    return None


def resident_blocks(structure: Structure, card: Card) -> int:
    """Those that a multiprocessor is meant to run at once."""
    most = _BUSY_WARPS // structure.warps
    if structure.uses_wgmma:
        most = _REGISTERS // (structure.threads * structure.registers)
    return min(_MOST_RESIDENT, most, card.shared_bytes // structure.shared_bytes)


def tiled(
    bare: Structure, groups: int, rows: int, keys: int, card: Card, knobs: Knobs
) -> Structure:
    """Each knob in turn takes its best value among the tilings that are still possible."""
    usual_rows = min(size for size in _ROWS if size >= min(rows, 64))
    if rows > 64 and groups * ceil_div(rows, 128) >= card.multiprocessors and not bare.is_exact:
        usual_rows = 128  # two pieces of rows in a warp halve what it reads of shared memory

    def cost(own: Structure) -> tuple[int, ...]:
        is_thin = own.warps < _USUAL_WARPS
        usual_keys, usual_stages = 32 if is_thin or own.is_exact else 64, 3 if is_thin else 2
        # With small heads the softmax sets the pace, and more blocks hide it better.
        wanted_rows = GROUP_ROWS if own.uses_wgmma and own.columns == SQUARE else usual_rows
        return (
            own.uses_wgmma != (usual_rows >= GROUP_ROWS),
            own.stages == 1,
            0 if own.uses_wgmma else abs(own.warps - min(_USUAL_WARPS, own.rows // PIECE)),
            abs(own.rows - wanted_rows) + (own.rows > wanted_rows) * _ROWS[-1],
            -resident_blocks(own, card),
            -own.keys if own.uses_wgmma else abs(own.keys - usual_keys),
            abs(own.stages - usual_stages),
        )

    pool = [
        bare._replace(rows=m, keys=n, warps=warps, stages=stages, uses_wgmma=wgmma)
        for m, n, warps, stages in itertools.product(_ROWS, _KEYS, _WARPS, _STAGES)
        for wgmma in (False, True)
    ]
    pool = sorted((own for own in pool if not _why_not(own, card)), key=cost)
    fields = {"queries": "rows", "keys": "keys", "warps": "warps", "stages": "stages"}
    wanted = {field: size for name, field in fields.items() if (size := knobs.peek(name, 0))}
    pool.sort(key=lambda own: sum(getattr(own, field) != size for field, size in wanted.items()))

    def choose(name: str, about: str, sizes: tuple[int, ...], along: Extent | None = None) -> None:
        field, best = fields[name], pool[0]

        def why_not(size: int) -> str | None:
            if size not in sizes:
                return f"it takes {', '.join(map(str, sizes))}"
            is_possible = any(getattr(own, field) == size for own in pool)
            changed: dict[str, Any] = {field: size}
            return None if is_possible else _why_not(best._replace(**changed), card)

        size = knobs.choose(name, getattr(best, field), about, sizes, why_not, along)
        pool[:] = [own for own in pool if getattr(own, field) == size]

    def why_not_on(wgmma: bool) -> str | None:
        smallest = bare._replace(rows=GROUP_ROWS, keys=SQUARE, warps=4, stages=2, uses_wgmma=wgmma)
        return None if wgmma in possible else _why_not(smallest, card)

    about, possible = "Whether it uses wgmma, or mma.sync.", {own.uses_wgmma for own in pool}
    wgmma = knobs.choose("wgmma", pool[0].uses_wgmma, about, possible, why_not_on)
    pool[:] = [own for own in pool if own.uses_wgmma == wgmma]
    about = "Queries of a block of threads. Those of heads that share key and value all count."
    choose("queries", about, _ROWS, Extent(("q",), rows))
    choose("keys", "Keys whose scores a block holds at once.", _KEYS, Extent(("k",), keys))
    choose("warps", "Warps of a block. Each takes 16 or 32 of its queries.", _WARPS)
    choose("stages", "Steps of key and value that shared memory holds.", _STAGES)
    return pool[0]


def parts_of(structure: Structure, tiles: int, keys: int, card: Card, knobs: Knobs) -> int:
    """As many as the card runs at once, which bounds the scratch memory."""
    resident = resident_blocks(structure, card)
    usual = min(card.multiprocessors * resident // tiles, keys // (_KEYS_A_ROW * structure.rows))
    about = "Parts of the keys, each for a block of its own. A second kernel merges them."
    steps = ceil_div(max(1, keys), structure.keys)
    return knobs.split(max(1, usual), about, steps, min(_MOST_PARTS, max(1, 2**24 // tiles)))
