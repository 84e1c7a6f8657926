"""Converting a memory on the GPU, without a copy to the host."""

from primlab.attributes.bundle import Attributes
from primlab.engines.plan import Plan
from primlab.memory.buffer import Memory
from primlab.memory.desc import expanded_dims
from primlab.ops.arguments import Argument
from primlab.ops.reorder import ReorderDescriptor
from primlab.runtime.cache import primitive_cache
from primlab.runtime.engines import CUDA


def reorder_plan(source: Memory, target: Memory) -> Plan:
    """Each place of an expanded target is written once: by its last element, as in NumPy."""
    read, written = source.md, target.md
    if expanded := expanded_dims(written):
        dims = [1 if d in expanded else size for d, size in enumerate(written.dims)]
        corner = [size - kept for size, kept in zip(written.dims, dims, strict=True)]
        read, written = read.submemory(dims, corner), written.submemory(dims, corner)
    src, dst = Argument("src", read, read), Argument("dst", written, written)
    descriptor = ReorderDescriptor((src, dst.as_output()), Attributes())
    plan = CUDA.implementations(descriptor, 1)[0].plan(descriptor, 1)
    primitive_cache._compile(plan)
    return plan


def convert(source: Memory, target: Memory) -> Memory:
    """Reorder one memory into another on the card, and give that."""
    if source.md.count:
        reorder_plan(source, target).bind({"src": source, "dst": target})()
    return target
