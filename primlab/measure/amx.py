"""Intel's matrix units, for which primlab has no kernel. They change which types are fast."""

from primlab.locks import imported
from primlab.memory.dtypes import DataType
from primlab.ops.attention_descriptor import AttentionDescriptor
from primlab.ops.descriptor import Descriptor

ENGINES = "onednn", "torch"  # that have such kernels
LEFT_OUT = "it leaves out this CPU's AMX, with which oneDNN or torch can be several times as fast"
_FEATURES = {
    DataType.bf16: "amx-bf16",
    DataType.f16: "amx-fp16",
    DataType.s8: "amx-int8",
    DataType.u8: "amx-int8",
}


def types() -> set[DataType]:
    """Those that this CPU's AMX multiplies."""
    target = imported("primlab.engines.cpu.target").best_target()
    return {dtype for dtype, feature in _FEATURES.items() if target.has(feature)}


def has_products(descriptor: Descriptor) -> bool:
    return descriptor.is_contraction or isinstance(descriptor, AttentionDescriptor)


def note(descriptor: Descriptor) -> str:
    """For the timing of a kernel that uses no AMX, if another could."""
    is_left_out = has_products(descriptor) and descriptor.tensors[0].md.dtype in types()
    return LEFT_OUT * is_left_out
