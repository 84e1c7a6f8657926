"""A contraction's loops, as the Kernel panel shows them."""

from typing import TYPE_CHECKING

from primlab.codegen.matrices import LEFT, RIGHT
from primlab.engines.cpu.contract.quantized import STAGE_BYTES, WIDTH, Quantized
from primlab.engines.outline import Blocking, Cut, For, Nest, Outline, Use, on_threads
from primlab.memory.dims import ceil_div

if TYPE_CHECKING:
    from primlab.engines.cpu.contract.plan import Contract


def outline_of(kernel: "Contract") -> Outline:
    outline, output = Outline(), kernel.program.operands[0]
    blocks, shape, arithmetic = kernel.blocking.blocks, kernel.operands.shape, kernel.arithmetic
    left, right = (kernel.operands.slots[slot].name for slot in (LEFT, RIGHT))
    down, across, along = map(str, kernel.extents)
    rows, columns = min(blocks.rows, shape.m), min(blocks.columns, shape.n)
    depth, width = min(blocks.depth, shape.k), arithmetic.panel_width
    height = arithmetic.rows
    shared = f"{rows} {down} by {columns} {across} each, {on_threads(kernel.threads)}"
    shared += f", along {across if kernel.goes_across else down} first" * (not kernel.nocopy)
    steps = [For(f"blocks of {output}", blocks.items, shared)]
    if kernel.splits > 1:
        steps.insert(
            0, For(f"parts of {along}", kernel.splits, "summed apart, added up at the end")
        )
    ways = {left: "in place", right: "in place"}
    if kernel.nocopy == "sparse":
        outline.summary = f"For each nonzero of {left}, a line of {right} is scaled and added."
        steps.append(For(down, rows, f"then over that line's nonzeros in {left}"))
        steps.append(For(across, columns, "vector"))
    elif kernel.nocopy:
        big, small = (left, right) if kernel.nocopy == "few_columns" else (right, left)
        outline.summary = (
            f"{small} is thin, so {big} streams past it once. Packing it would not pay, and "
            "memory sets the pace."
        )
        steps.append(
            For(f"blocks of {along}", ceil_div(shape.k, blocks.depth), f"{depth} {along} each")
        )
        if kernel.quantized:
            outline.summary = _unpacking(kernel.quantized, big, small)
            ways[big] = "in place" if kernel.quantized.along is None else "packed"
            steps += _unpacking_loops(kernel)
    else:
        outline.summary = (
            f"A tile of {height} by {width} sums stays in registers while {along} runs, with "
            f"{arithmetic.product.value}. Blocks keep what it reads in the caches."
        )
        ways |= {
            name: "packed"
            for name, side in ((left, "left"), (right, "right"))
            if f"pack_{side}" in kernel.named
        }
        if kernel.quantized:
            outline.summary += (
                f" Each block of {right} is unpacked to f32 once, for all its {down}."
            )
        if "multiply_listed" in kernel.named:
            ways[left] = "in place" + ", and packed at the border" * (ways[left] == "packed")
        if "locate" in kernel.named:
            outline.summary += " Each block's offsets are listed, so no im2col buffer is needed."
        steps += (
            For(f"blocks of {along}", ceil_div(shape.k, blocks.depth), f"{depth} {along} each"),
            For(f"tiles of {down}", ceil_div(rows, height), f"{height} {down} each"),
            For(f"tiles of {across}", ceil_div(columns, width), f"{width} {across} each"),
            For(along, ceil_div(depth, arithmetic.group), f"the hot loop, in {arithmetic.total}"),
        )
    outline.nests.append(
        Nest("The loops", f"The post-ops run as each part of {output} is done", steps)
    )
    outline.uses[left] = Use(ways[left], readings=ceil_div(shape.n, blocks.columns))
    if kernel.nocopy != "sparse":
        outline.uses[right] = Use(ways[right], readings=ceil_div(shape.m, blocks.rows))
    hot = kernel.nocopy or max(name for name in kernel.named if name.startswith("multiply"))
    for name in sorted(kernel.named, key=hot.__ne__):
        outline.routines[name] = kernel.named[name].listing
    outline.blocking = _blocking(kernel, (left, right, output))
    return outline


def _unpacking(quantized: Quantized, big: str, small: str) -> str:
    text = (
        f"{small} is thin, so {big} streams past it once, and its {quantized.dtype} values become "
        f"f32 only in registers, {quantized.per_word} from each 32-bit word."
    )
    if quantized.scale_group:
        text += f" A scale is applied once to the sum of its {quantized.scale_group} products."
    if quantized.along is not None:
        text += (
            f" In this layout the words are first rearranged, {STAGE_BYTES >> 10} KiB at a time."
        )
    return text


def _unpacking_loops(kernel: "Contract") -> list[For]:
    thin, blocks, shape = kernel.thin, kernel.blocking.blocks, kernel.operands.shape
    assert thin
    assert thin.quantized
    down, across, along = map(str, kernel.extents)
    sides = [(down, min(blocks.rows, shape.m)), (across, min(blocks.columns, shape.n))]
    (big, many), (small, few) = sides if thin.big_is_left else sides[::-1]
    depth, per_word = max(1, min(blocks.depth, shape.k)), thin.quantized.per_word
    group = min(thin.quantized.group or depth, thin.quantized.stage[1], depth)
    return [
        For(f"panels of {big}", ceil_div(many, WIDTH), f"{WIDTH} {big} each"),
        For(f"groups of {along}", ceil_div(depth, group), f"{group} {along} each"),
        For(
            f"tiles of {small}", ceil_div(few, thin.height), f"{min(few, thin.height)} {small} each"
        ),
        For(along, ceil_div(group, per_word), f"the hot loop, {per_word} {along} a word, in f32"),
    ]


def _blocking(kernel: "Contract", operands: tuple[str, str, str]) -> Blocking:
    blocks, shape, arithmetic = kernel.blocking.blocks, kernel.operands.shape, kernel.arithmetic
    down, across = ceil_div(shape.m, blocks.rows), ceil_div(shape.n, blocks.columns)

    def owner(row: int, column: int) -> int:
        number = row * across + column if kernel.goes_across else column * down + row
        return number % kernel.threads

    step = depth, label = blocks.depth, f"block_k: {blocks.depth}"
    caption = "The number in a block is its thread"
    if kernel.nocopy == "sparse":
        depth, label = shape.k, "all of K"
    elif kernel.splits > 1:
        depth, label = kernel.split_depth, f"split_k: {kernel.splits}"
        caption += ", for the first part of K"
    elif kernel.threads > 1 and kernel.interleaved > 1:
        caption = ""  # which thread takes it depends on how the launch is sliced
    labels = (
        "all of M" if kernel.nocopy == "few_rows" else f"block_m: {blocks.rows}",
        "all of N" if kernel.nocopy == "few_columns" else f"block_n: {blocks.columns}",
        label,
    )
    outer = Cut("block", (blocks.rows, blocks.columns, depth), labels, caption)
    tile = arithmetic.rows, arithmetic.panel_width
    labels = f"tile_m: {tile[0]}", f"tile_n: {tile[1]}", step[1]
    inner = Cut("tile", (*tile, step[0]), labels, "A tile's sums stay in registers")
    whole = Blocking(operands, kernel.extents, shape.batch, outer)
    return whole._replace(inner=None if kernel.nocopy else inner, owner=owner if caption else None)
