"""Whether a convolution runs as Winograd, with which tile, and on which layout of weights."""

from dataclasses import replace

from primlab.engines.cpu.contract.arithmetic import Product, best_product
from primlab.engines.cpu.target import Target
from primlab.engines.cpu.winograd.plan import WinogradKernel, arithmetic_on
from primlab.engines.knobs import Knobs
from primlab.errors import Unimplemented
from primlab.memory.dims import ceil_div
from primlab.memory.tags import LETTERS
from primlab.ops.convolution import ConvolutionPass
from primlab.ops.descriptor import Descriptor
from primlab.ops.winograd import TAPS, VARIANTS

_MARGIN = 1.15  # the gain that is worth a larger error, and covers the roughness of the prices
# The least that the direct kernel pays for a vector of each, in multiply-adds of its hot loop.
_READING_WEIGHTS, _WRITING_RESULTS = 2, 6


def with_algorithm(descriptor: Descriptor, target: Target) -> Descriptor:
    """Settle `wino`, and `auto` where Winograd wins. The count of threads has no say, so that it
    does not change the result."""
    if not isinstance(descriptor, ConvolutionPass) or descriptor.alg == "direct":
        return descriptor
    if reason := descriptor.why_not_winograd():
        if descriptor.alg == "wino":
            raise Unimplemented(reason)
        return descriptor
    chosen = _with_panels(replace(descriptor, alg="wino"), target)
    program = chosen.passes()[0].program
    kernels = (
        WinogradKernel(replace(chosen, winograd=v), program, target, 1, Knobs()) for v in VARIANTS
    )
    best = min(kernels, key=lambda kernel: kernel.cost)
    wins = best.cost * _MARGIN < _direct_cost(descriptor, target)
    return best.descriptor if wins or descriptor.alg == "wino" else descriptor


def _direct_cost(descriptor: ConvolutionPass, target: Target) -> float:
    """In vector multiply-adds, and on the low side, so that `auto` errs toward direct."""
    (batch, _, height, width), own = descriptor.output.md.dims, descriptor.correlation
    if own.depth == 1:  # there is no sum over channels to share the transforms
        return 0
    left, right = (descriptor.args[name].md.dtype for name in descriptor.factors)
    at_once = 1 if best_product(target, left, right, descriptor.accumulator) is Product.plain else 2
    vectors = own.groups * ceil_div(own.columns, target.lanes)
    pixels, terms = batch * height * width, TAPS**2 * own.depth
    return vectors * (terms * (pixels + _READING_WEIGHTS) / at_once + pixels * _WRITING_RESULTS)


def _with_panels(descriptor: ConvolutionPass, target: Target) -> ConvolutionPass:
    """Resolve `any` weights to the order in which they are transformed, such as Abcd16a."""
    wei, own = descriptor.args["wei"], descriptor.correlation
    if wei.given.format_kind != "any":
        return descriptor
    *group, oc, ic, y, x = list(LETTERS[: wei.md.ndims])
    column, channel = (ic, oc) if own.is_swapped else (oc, ic)
    block = f"{arithmetic_on(target).panel_width}{column}"
    return descriptor.with_layout("wei", "".join((*group, column.upper(), channel, y, x, block)))
