"""Converting a memory on the GPU, without a copy to the host."""

from primlab.attributes.bundle import Attributes
from primlab.engines.plan import Plan
from primlab.memory.buffer import Memory
from primlab.ops.arguments import Argument
from primlab.ops.reorder import ReorderDescriptor
from primlab.runtime.cache import primitive_cache
from primlab.runtime.engines import CUDA


def reorder_plan(source: Memory, target: Memory) -> Plan:
    src, dst = Argument("src", source.md, source.md), Argument("dst", target.md, target.md)
    descriptor = ReorderDescriptor((src, dst.as_output()), Attributes())
    plan = CUDA.implementations(descriptor, 1)[0].plan(descriptor, 1)
    primitive_cache._compile(plan)
    return plan


def convert(source: Memory, target: Memory) -> Memory:
    """Reorder one memory into another on the card, and give that."""
    if source.md.count:
        reorder_plan(source, target).bind({"src": source, "dst": target})()
    return target
