"""From calls, which are plain data, to launches that only need a stream."""

import ctypes
import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primlab.codegen.arguments import Address, Table, leaves, word_of
from primlab.engines.cuda import compiler, driver
from primlab.engines.cuda.calls import Call, Kernel, TensorMap
from primlab.engines.cuda.card import PORTABLE_CLUSTER
from primlab.engines.cuda.driver import checked
from primlab.locks import new_lock
from primlab.memory.dims import round_up

_MAP_BYTES = 128  # the size and the alignment of a tensor map
_MAP_TYPES = {1: "UINT8", 2: "UINT16", 4: "TFLOAT32"}  # which rounds f32 on the way
_LOCK = new_lock()


class Code:
    """A cubin. It goes onto the card when it is first bound, and leaves with this value."""

    def __init__(self, cubin: bytes) -> None:
        self.cubin = cubin

    @functools.cached_property
    def function(self) -> Any:
        doing, card = "loading a kernel", driver.current_card()
        with driver.context() as cu:
            module = checked(cu.cuModuleLoadData(self.cubin), doing)
            driver.release_with(self, cu.cuModuleUnload, module)
            function = checked(cu.cuModuleGetFunction(module, compiler.entry_of(self.cubin)), doing)
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(function, limit, card.shared_bytes), doing)
        return function


_held: weakref.WeakValueDictionary[Kernel, Code] = weakref.WeakValueDictionary()


def code_of(kernel: Kernel, cubin: bytes | None = None) -> Code:
    """The kernel's code: held already, or else from `cubin`, the disk or its generator."""
    with _LOCK:
        if (code := _held.get(kernel)) is None:
            code = _held[kernel] = Code(cubin or compiler.cubin(kernel))
        return code


class Prepared:
    """Calls as a CUDA graph, which launches in half the time of even a single kernel.

    `addresses` tells where each buffer lies.
    """

    def __init__(self, calls: Sequence[Call], addresses: Mapping[str, int]) -> None:
        self._addresses = addresses
        self._places, self._constants = self._upload_constants(calls)
        self._code = {call.kernel: code_of(call.kernel) for call in calls}
        doing = "preparing a launch"
        with driver.context() as cu:
            graph = checked(cu.cuGraphCreate(0), doing)
            before: list[Any] = []
            try:
                for call in calls:
                    before = [self._add(graph, before, call)]
                self._graph = checked(cu.cuGraphInstantiate(graph, 0), doing)
            finally:
                cu.cuGraphDestroy(graph)
        driver.release_with(self, cu.cuGraphExecDestroy, self._graph)
        self._launch = cu.cuGraphLaunch

    def enqueue(self, stream: int) -> None:
        """The context must be current."""
        checked(self._launch(self._graph, stream), "launching a kernel")

    def _upload_constants(self, calls: Sequence[Call]) -> tuple[dict[Any, int], object]:
        """The address of each table and tensor map, and the allocation that holds them all."""
        offsets, data = {}, bytearray()
        for leaf in leaves(tuple(call.arguments for call in calls)):
            if isinstance(leaf, Table | TensorMap) and leaf not in offsets:
                offsets[leaf], piece = len(data), self._bytes_of(leaf)
                data += piece.ljust(round_up(len(piece), _MAP_BYTES), b"\0")
        if not offsets:
            return {}, None
        allocation = driver.Allocation(len(data))
        driver.copy(allocation.address, np.frombuffer(data, np.uint8).ctypes.data, len(data))
        return {leaf: allocation.address + offset for leaf, offset in offsets.items()}, allocation

    def _bytes_of(self, leaf: Table | TensorMap) -> bytes:
        if isinstance(leaf, Table):
            return np.array(leaf.entries, np.int64).tobytes()
        return _encoded(leaf, self._word(leaf.start))

    def _word(self, leaf: Any) -> int:
        if isinstance(leaf, Address):
            return self._addresses[leaf.buffer] + leaf.offset
        return self._places[leaf] if isinstance(leaf, Table | TensorMap) else word_of(leaf)

    def _add(self, graph: Any, before: list[Any], call: Call) -> Any:
        """Add a call to a graph, after the nodes `before`, and give its node."""
        cu, doing = driver.api(), f"preparing the kernel {call.kernel.name}"
        words = np.array([*map(self._word, leaves(call.arguments))], np.uint64)
        pointers = words.ctypes.data + words.itemsize * np.arange(len(words), dtype=np.uint64)
        launch = cu.CUDA_KERNEL_NODE_PARAMS()
        launch.func, launch.kernelParams = self._code[call.kernel].function, pointers.ctypes.data
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = call.blocks, 1, 1
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = call.kernel.threads, 1, 1
        launch.sharedMemBytes = call.shared_bytes
        node = checked(cu.cuGraphAddKernelNode(graph, before, len(before), launch), doing)
        if call.cluster > 1:
            _set_cluster(node, launch.func, call.cluster, doing)
        return node


def _set_cluster(node: Any, function: Any, blocks: int, doing: str) -> None:
    """Its blocks go wherever there is room, even if several then share a multiprocessor."""
    cu = driver.api()
    if blocks > PORTABLE_CLUSTER:
        large = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        checked(cu.cuFuncSetAttribute(function, large, 1), doing)
    size, policy = cu.CUkernelNodeAttrValue(), cu.CUkernelNodeAttrValue()
    size.clusterDim.x, size.clusterDim.y, size.clusterDim.z = blocks, 1, 1
    balanced = cu.CUclusterSchedulingPolicy.CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING
    policy.clusterSchedulingPolicyPreference = balanced
    for name, value in ("DIMENSION", size), ("SCHEDULING_POLICY_PREFERENCE", policy):
        attribute = getattr(cu.CUkernelNodeAttrID, f"CU_LAUNCH_ATTRIBUTE_CLUSTER_{name}")
        checked(cu.cuGraphKernelNodeSetAttribute(node, attribute, value), doing)


def _encoded(tensor: TensorMap, address: int) -> bytes:
    row = tensor.box[0] * tensor.element_bytes
    swizzle = f"{row}B" if row in (32, 64, 128) else "NONE"
    with driver.context() as cu:
        if tensor.window:
            lower, upper, steps = map(list, tensor.window)
            encode, box = cu.cuTensorMapEncodeIm2col, [lower, upper, *tensor.box]
        else:
            steps = [1] * (len(tensor.dims) - 2)
            encode, box = cu.cuTensorMapEncodeTiled, [[*map(cu.cuuint32_t, tensor.box)]]
        result = encode(
            getattr(
                cu.CUtensorMapDataType,
                f"CU_TENSOR_MAP_DATA_TYPE_{_MAP_TYPES[tensor.element_bytes]}",
            ),
            len(tensor.dims),
            address,
            [*map(cu.cuuint64_t, tensor.dims)],
            [*map(cu.cuuint64_t, tensor.strides)],
            *box,
            [*map(cu.cuuint32_t, (1, *steps, 1))],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    encoded = checked(result, f"describing {tensor}")
    return ctypes.string_at(encoded.getPtr(), _MAP_BYTES)
