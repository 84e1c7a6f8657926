"""A stand-in for `cuda.bindings.driver`, whose card is the emulator. All work is done at once."""

import contextlib
import ctypes
import itertools
import threading
import time
from unittest import mock

import numpy as np
from cuda.bindings import driver as real

from primlab.engines.cuda import clock, compiler, driver, loading
from primlab.engines.cuda.calls import Call
from primlab.engines.cuda.card import AMPERE, HOPPER, Card
from primlab.runtime.cache import primitive_cache
from tests.engines.cuda import emulator

CARD = Card("Emulated GPU", AMPERE, 4, 163 << 10, 16 << 10)
OK = real.CUresult.CUDA_SUCCESS
_ALIGNMENT, _GARBAGE = 256, 0xFF
_EMULATOR = threading.Lock()
_handles = itertools.count(1)
_kernels = {}  # by their "cubin"

emulator.INSTRUCTIONS[r"(?s).*%globaltimer"] = lambda e, match, nanoseconds: None


def failure(name):
    return getattr(real.CUresult, f"CUDA_ERROR_{name}"), None


class FakeDriver:
    def __init__(self, card=CARD, memory=256 << 20):
        self.card, self.memory = card, memory
        self.allocations, self.modules = {}, {}
        self.launches, self.copies = [], []  # each kernel with its stream; each size
        self.waits = []  # the stream of each
        self._local, self._with_large_clusters = threading.local(), set()

    def __getattr__(self, name):
        """Types and constants are the real ones."""
        assert not name.startswith("cu") or name.startswith("cuuint"), f"the fake lacks {name}"
        return getattr(real, name)

    def _require_context(self):
        assert getattr(self._local, "depth", 0), "no context is current on this thread"

    def cuDriverGetVersion(self):
        return OK, real.CUDA_VERSION

    def cuInit(self, flags):
        return (OK,)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    cuDevicePrimaryCtxRetain = cuDeviceGet

    def cuDeviceGetName(self, length, device):
        return OK, self.card.name.encode().ljust(length, b"\0")

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, {
            "COMPUTE_CAPABILITY_MAJOR": self.card.capability[0],
            "COMPUTE_CAPABILITY_MINOR": self.card.capability[1],
            "MULTIPROCESSOR_COUNT": self.card.multiprocessors,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": self.card.shared_bytes,
            "L2_CACHE_SIZE": self.card.l2_bytes,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuCtxPushCurrent(self, context):
        self._local.depth = getattr(self._local, "depth", 0) + 1
        return (OK,)

    def cuCtxPopCurrent(self):
        self._local.depth -= 1

    def cuMemGetInfo(self):
        self._require_context()
        return OK, self.memory - sum(map(len, list(self.allocations.values()))), self.memory

    def cuMemAlloc(self, size):
        if size > self.cuMemGetInfo()[1]:
            return failure("OUT_OF_MEMORY")
        raw = np.full(size + _ALIGNMENT, _GARBAGE, np.uint8)
        block = raw[-raw.ctypes.data % _ALIGNMENT :][:size]
        self.allocations[block.ctypes.data] = block
        return OK, block.ctypes.data

    def cuMemFree(self, address):
        self._require_context()
        del self.allocations[address]

    def cuMemsetD8Async(self, address, byte, size, stream):
        self.allocations[address][:size] = byte
        return (OK,)

    def cuMemcpyAsync(self, target, source, size, stream):
        self._require_context()
        ends = [
            (at, end)
            for at in (target, source)
            for start, end in self._ranges()
            if start <= at < end
        ]
        assert ends, "neither side of the copy is on the card"
        assert all(at + size <= end for at, end in ends), "the copy leaves its allocation"
        self.copies.append(size)
        ctypes.memmove(target, source, size)
        return (OK,)

    def _ranges(self):
        return [(start, start + len(block)) for start, block in list(self.allocations.items())]

    def cuStreamSynchronize(self, stream):
        self.waits.append(stream)
        self._require_context()
        return (OK,)

    def cuModuleLoadData(self, cubin):
        self._require_context()
        module = next(_handles)
        self.modules[module] = _kernels[cubin]
        return OK, module

    def cuModuleUnload(self, module):
        del self.modules[module]

    def cuModuleGetFunction(self, module, name):
        return OK, module

    def cuFuncSetAttribute(self, function, attribute, value):
        if attribute.name.endswith("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"):
            self._with_large_clusters.add(int(function))
        return (OK,)

    def cuGraphCreate(self, flags):
        return OK, []

    def cuGraphAddKernelNode(self, graph, before, count, launch):
        assert before == graph[-1:], "each kernel must wait for the one before it"
        kernel = self.modules[int(launch.func)]
        if launch.sharedMemBytes > self.card.shared_bytes:
            return failure("INVALID_VALUE")
        pointers = (ctypes.c_uint64 * kernel.word_count).from_address(launch.kernelParams)
        words = [ctypes.c_uint64.from_address(pointer).value for pointer in pointers]
        graph.append([int(launch.func), launch.gridDimX, launch.sharedMemBytes, words, 1])
        return OK, graph[-1]

    def cuGraphKernelNodeSetAttribute(self, node, name, value):
        if name.name.endswith("POLICY_PREFERENCE"):
            return (OK,)
        most = 16 if node[0] in self._with_large_clusters else 8
        if self.card.capability < HOPPER or value.clusterDim.x > most:
            return failure("INVALID_CLUSTER_SIZE")
        node[-1] = value.clusterDim.x
        return (OK,)

    def cuGraphInstantiate(self, graph, flags):
        return OK, graph.copy()

    def cuGraphDestroy(self, graph):
        graph.clear()

    cuGraphExecDestroy = cuGraphDestroy

    def cuGraphLaunch(self, graph, stream):
        self._require_context()
        for function, blocks, shared_bytes, words, cluster in graph:
            kernel = self.modules[function]
            self.launches.append((kernel, stream))
            call = Call(kernel, (), blocks, shared_bytes, cluster)
            with _EMULATOR:
                emulator.launch(call, words, self._ranges())
        return (OK,)

    def cuEventCreate(self, flags):
        return OK, [0.0]

    def cuEventRecord(self, event, stream):
        event[0] = time.perf_counter()
        return (OK,)

    def cuEventQuery(self, event):
        return failure("NOT_READY")

    def cuEventElapsedTime(self, start, end):
        return OK, (end[0] - start[0]) * 1e3


def _cubin(kernel):
    """The emulator needs the generator, not its code."""
    _kernels[kernel.key.encode()] = kernel
    return kernel.key.encode()


def _forget():
    for cached in driver._found, driver.context, clock._evictor, clock._delay, clock._events:
        cached.cache_clear()
    loading._held.clear()
    primitive_cache.clear()


@contextlib.contextmanager
def installed(card=CARD, memory=256 << 20):
    fake = FakeDriver(card, memory)
    with (
        mock.patch.object(driver, "api", return_value=fake),
        mock.patch.object(compiler, "cubin", _cubin),
    ):
        _forget()
        try:
            yield fake
        finally:
            _forget()
