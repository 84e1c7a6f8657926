"""A stencil kernel's steps and loops, in words and numbers."""

import math
from collections.abc import Sequence

from primlab.codegen.loops import Access
from primlab.engines.cpu.stencil.steps import StencilStep
from primlab.engines.cpu.stencil.table import PLACES, VECTORS, Item
from primlab.engines.outline import For, Nest, Outline, Use, on_threads
from primlab.memory.dims import Dims, ceil_div, format_dims
from primlab.ops.entries import spatial_axes
from primlab.ops.stencil import Stencil


def outline_of(
    steps: Sequence[StencilStep], extents: Item, box: Dims, stencil: Stencil, threads: int
) -> Outline:
    total, chunk, lanes = steps[-1].channels
    count = len(stencil.taps)
    axes, box = spatial_axes(count), box[-count:]
    summary = (
        f"Each channel is folded over its own window, {on_threads(threads)}, with {lanes} channels "
        f"in a vector. A tile of {PLACES} places by {VECTORS} vectors stays in registers, and "
        "places at the border have fewer taps."
    )
    if staged := [step.operands[0].name for step in steps if not step.folding]:
        summary += f" Each item first copies its piece of {' and '.join(staged)}, channels last."
    if stencil.chooser:
        summary += " It finds again which tap each of its windows took."
    if stencil.against:
        summary += " Each thread sums over its own items, and these sums are added last."

    items = zip(("n", "c", *axes), (*extents[:2], *extents[-count:]), strict=True)
    loops = [For(axis, extent, "items") for axis, extent in items if extent > 1]
    places, taps = list(zip(axes, box, strict=True)), [own.most for own in stencil.taps]
    window = [(f"k{axis}", most) for axis, most in zip(axes, taps, strict=True)]
    (*rows, (across, length)), inner = (window, places) if stencil.against else (places, window)
    loops += (For(*row) for row in rows)
    loops.append(For(across, ceil_div(length, PLACES), f"tiles of {PLACES}"))
    loops.append(For("c in item", ceil_div(chunk, VECTORS * lanes), f"tiles of {VECTORS} vectors"))
    loops += (For(*own, "summed" if stencil.against else "taps") for own in inner)
    caption = f"{math.prod(extents):,} items of {format_dims(box)} places by {chunk} channels"

    uses = {}
    for view in (view for step in steps for view in step.views if not view.is_local):
        access, stride = view.access(total, lanes), int(view.channels(1) - view.channels(0))
        is_result = view is steps[-1].operands[0]
        uses[view.name] = Use(str(access), stride * (access is not Access.broadcast), not is_result)
    return Outline(summary, min(lanes, total), [Nest("The loops", caption, loops)], uses)
