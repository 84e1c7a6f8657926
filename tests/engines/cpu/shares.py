"""What each thread of a plan has to do, found as the kernels' drivers find it."""

import copy
import functools
import math
import random

import numpy as np

import primlab as pl
from primlab.codegen.indexing import MAX_LANES
from primlab.engines.cpu import launching
from primlab.engines.cpu.attention.plan import AttentionKernel
from primlab.engines.cpu.contract.plan import Contract
from primlab.engines.cpu.map.plan import Map
from primlab.engines.cpu.reduce.plan import Reduce
from primlab.engines.cpu.stencil.items import StencilKernel
from primlab.engines.cpu.stencil.table import VECTORS
from primlab.engines.cpu.winograd.plan import WinogradKernel
from primlab.engines.knobs import Knobs


def lengths(size, block):
    return np.minimum(block, size - np.arange(0, size, block))


def grid(*sides):
    """The volume of each block, the last side running fastest."""
    return functools.reduce(np.multiply.outer, map(np.asarray, sides)).ravel()


def in_runs(work, parts):
    edges = len(work) * np.arange(parts + 1) // parts
    return np.diff(np.concatenate([[0], np.cumsum(work)])[edges])


def in_turns(work, parts):
    return np.bincount(np.arange(len(work)) % parts, work, parts)


def map_parts(kernel, parts):
    def tiles(box, nest, tile):
        def side(loop):
            if loop.strides[-1]:
                return lengths(box.lane.extent, tile.columns)
            return lengths(box.row.extent, tile.rows) if loop.strides[-2] else [1] * loop.extent

        work = grid(*map(side, reversed(nest)))
        return work * (box.count_with_padding / work.sum())

    boxes = zip(kernel.loops.boxes, kernel._tile_loops, kernel.tiles, strict=True)
    return sum(in_runs(tiles(*box), parts) for box in boxes)


def reduce_parts(kernel, parts):
    tiling, (inner, *outer) = kernel.tiling, (loop.extent for loop in kernel.rows.loops)
    sides = [lengths(e.length, size) for e, size in zip(tiling.extents, tiling.chunk, strict=True)]
    of_a_row = in_runs(grid(*reversed(sides)), tiling.parts)
    return in_runs(grid([1] * math.prod(outer), lengths(inner, tiling.tile_rows), of_a_row), parts)


def matmul_parts(kernel, parts):
    blocks, batch = kernel.blocking.blocks, kernel.operands.shape.batch
    sides = lengths(blocks.n, blocks.columns), lengths(blocks.m, blocks.rows)
    work = grid(*sides[:: -1 if kernel.goes_across else 1])
    if kernel.splits > 1:
        return in_turns(grid([1] * batch, lengths(blocks.k, kernel.split_depth), work), parts)
    if (count := kernel.interleaved) == 1:
        return in_turns(grid([1] * batch, work), parts)
    turn = np.arange(blocks.items)
    own, whole = turn // parts, blocks.items - blocks.items % (parts * count)
    place = np.where(
        turn < whole, (own // count * parts + turn % parts) * count + own % count, turn
    )
    return in_turns(work[place // count], parts)


def winograd_parts(kernel, parts):
    shape, blocks = kernel.shape, kernel.blocks
    sides = lengths(shape.tiles, blocks.tiles), lengths(shape.columns, blocks.span)
    return in_turns(grid([1] * shape.groups, *sides), parts)


def stencil_parts(kernel, parts):
    total, chunk, lanes = kernel.channels
    chunks = -(-lengths(total, chunk) // (VECTORS * lanes))  # a tile computes all of its vectors
    places = [[len(span.places) for span in own] for own in kernel.spans]
    is_chunk_last = kernel.is_channels_last and not any(s.is_per_chunk for s in kernel.steps)
    sides = [*places, chunks] if is_chunk_last else [chunks, *places]
    return in_runs(grid([1] * kernel.batch, *sides), parts)


def attention_parts(kernel, parts):
    """In scores. Under a causal mask, a panel goes as far as its last row sees."""
    shape, height = kernel.shape, kernel.blocking.rows
    row, width = np.arange(shape.rows), kernel.arithmetic.panel_width
    ends = row - row % height + np.minimum(height, (row % height // width + 1) * width)
    seen = np.clip(
        (np.minimum(ends, shape.rows) - 1) // shape.group + shape.diagonal + 1, 0, shape.keys
    )

    def before(cut):
        head, block = divmod(cut.item, math.ceil(shape.rows / height))
        earlier, own = seen[: block * height], seen[block * height :][:height]
        return head * seen.sum() + earlier.sum() + np.minimum(own, cut.key).sum()

    return np.diff(list(map(before, kernel.cuts)))


PARTS = {
    Map: map_parts,
    Reduce: reduce_parts,
    Contract: matmul_parts,
    WinogradKernel: winograd_parts,
    StencilKernel: stencil_parts,
    AttentionKernel: attention_parts,
}


def work_of(kernel):
    """Of each part, in any unit."""
    find = next(PARTS[kind] for kind in PARTS if isinstance(kernel, kind))
    return find(kernel, launching.parts_for(kernel.threads, kernel.seconds))


def busiest(kernel):
    """The fraction of the work that one waits for: the largest part of each slice."""
    work = work_of(kernel)
    return work.reshape(-1, kernel.threads).max(1).sum() / work.sum()


def grains(kernel):
    """How many of the smallest pieces that the kernel can hand to a thread the work has."""
    if isinstance(kernel, Contract):
        (batch, m, n, _), strip = kernel.operands.shape, kernel.blocking.blocks.strip
        if kernel.nocopy:
            return batch * max(m, n) // MAX_LANES
        return (
            batch * kernel.splits * max(1, m // strip) * max(1, n // kernel.arithmetic.panel_width)
        )
    if isinstance(kernel, WinogradKernel):
        shape, tile = kernel.shape, kernel.arithmetic
        return shape.groups * (shape.tiles // tile.rows) * max(1, shape.columns // tile.panel_width)
    if isinstance(kernel, Reduce) and kernel.tiling.is_kept:  # rows stay whole
        return kernel.rows.number // (64 if kernel.tiling.is_across else 1)
    return math.inf


def packing(kernel, threads):
    """What a matmul packs, over the least that so many threads, or its caches, allow."""
    (batch, m, n, _), blocks = kernel.operands.shape, kernel.blocking.blocks
    alone = kernel._blocking(1, Knobs()).blocks

    def packed(down, across):
        return m * across + n * down

    # Square blocks, one for each thread, have the shortest sides.
    count = max(1, threads / batch / kernel.splits)
    down = np.clip(math.sqrt(count * m / n), 1, count)
    least = max(packed(down, count / down), packed(-(-m // alone.rows), -(-n // alone.columns)))
    return packed(-(-m // blocks.rows), -(-n // blocks.columns)) / least


def coarser(kernel):
    """Copies of a matmul with blocks twice as long, which pack less, if the caches allow them."""
    (batch, m, n, _), blocks = kernel.operands.shape, kernel.blocking.blocks
    alone = kernel._blocking(1, Knobs()).blocks
    for rows, columns in (2 * blocks.rows, blocks.columns), (blocks.rows, 2 * blocks.columns):
        items = batch * math.ceil(m / rows) * math.ceil(n / columns)
        if items < blocks.items and rows <= alone.rows and columns <= alone.columns:
            other, own = copy.copy(kernel), blocks._replace(rows=rows, columns=columns, items=items)
            other.blocking = kernel.blocking._replace(blocks=own)
            yield other


def large_problems(seed):
    """Of every schedule, with sizes that divide by nothing in particular."""
    rng = random.Random(seed)

    def size(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    mb, side, tag = size(1, 64), size(7, 224), rng.choice(["abx", "axb", "aBx16b"])
    ic, oc = (8 * size(2, 128) for _ in "io")
    m, n, k, image = size(1, 8192), size(64, 8192), size(64, 8192), f"{mb}x{ic}x{side}x{side}"
    layer, tags = f"mb{mb}ic{ic}ih{side}", f"--stag={tag} --dtag={tag}"
    heads, keys = size(1, 64), size(100, 8192)
    queries = rng.choice([1, keys])
    lines = [
        f"--binary --stag={tag}:{tag} {image}:1x{ic}x1x1",
        f"--reorder --stag=abx --dtag={tag} {image}",
        f"--softmax {m}x{size(10, 200_000)}",
        f"--softmax {tags} {image}",
        f"--reduction --alg=sum {k}x{n}:{rng.choice([f'1x{n}', f'{k}x1', '1x1'])}",
        f"--bnorm --tag={tag} {layer}",
        f"--gnorm --tag={tag} g8{layer}",
        f"--matmul --wtag={rng.choice(['ab', 'ba', 'any'])} {m}x{k}:{k}x{n}",
        f"--matmul {heads}x{side}x{ic}:{heads}x{ic}x{oc}",
        f"--conv --dir={rng.choice(['FWD_I', 'BWD_D', 'BWD_W'])} {tags} {layer}oc{oc}kh3ph1",
        f"--conv --alg=wino {tags} {layer}oc{oc}kh3ph1",
        f"--conv --dir={rng.choice(['FWD_I', 'BWD_W'])} {tags} g{ic}{layer}oc{ic}kh3ph1",
        f"--pool --tag={tag} {layer}kh3sh2ph1",
        f"--sdpa --mask={rng.choice(['none', 'causal_bottom_right'])} "
        f"1x{heads}x{queries}x64:1x{heads}x64x{keys}:1x{heads}x{keys}x64",
    ]
    return list(map(pl.parse, lines))
