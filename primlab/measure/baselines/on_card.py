"""Eager torch on the GPU: cuBLAS and cuDNN for the products, and a kernel for each other step."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from primlab.errors import Unimplemented
from primlab.measure.baselines.baseline import Baseline
from primlab.measure.baselines.libraries import ATTENTION_BACKENDS, Torch
from primlab.measure.baselines.program import Operation
from primlab.measure.card import StreamLaunch
from primlab.measure.contender import Runner
from primlab.memory.buffer import Memory, bytes_needed
from primlab.memory.desc import MemoryDesc
from primlab.memory.dtypes import DataType
from primlab.ops.convolution import ConvolutionPass
from primlab.ops.descriptor import Descriptor
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.problem import Problem
from primlab.runtime.engines import CUDA

TORCH_ON_CARD = "torch:cuda"
CARD_BACKENDS = {f"{TORCH_ON_CARD}:{name}": name for name in ATTENTION_BACKENDS}
_FP8 = {("f8_e4m3", "f8_e4m3"), ("f8_e4m3", "f8_e5m2"), ("f8_e5m2", "f8_e4m3")}


class TorchOnCard(Torch):
    """It takes each shortcut in precision that the problem allows, and no other."""

    def __init__(self, descriptor: Descriptor, backend: str = "") -> None:
        self.card = CUDA.card
        super().__init__(backend)
        if not self.module.cuda.is_available():
            raise Unimplemented(f"torch {self.version} sees no GPU: install its build for CUDA")
        self.version += " on cuda"
        self._allows_tf32 = descriptor.attributes.fpmath.mode != "strict"
        self._allows_short_sums = descriptor.attributes.acc_mode in ("relaxed", "any")
        self._is_deterministic = descriptor.attributes.deterministic

    def eight_bit_product(self, descriptor: Descriptor) -> str:
        """cuBLAS wants two aligned matrices that both run along K."""
        if not isinstance(descriptor, MatmulDescriptor) or descriptor.output.md.ndims != 2:
            return ""
        src, wei, dst = (descriptor.args[name].md for name in ("src", "wei", "dst"))
        pairs = (src, "ab"), (wei, "ba"), (dst, "ab")
        lie_so = all(md == MemoryDesc(md.dims, md.dtype, tag) for md, tag in pairs)
        inner = (f"{kind}.{name}" for kind in ("scales", "zero_points") for name in ("src", "wei"))
        is_bare = all(n not in descriptor.args or n in descriptor.outer_scales for n in inner)
        if not (lie_so and is_bare and wei.count) or any(size % 16 for size in wei.dims):
            return ""
        if src.dtype is wei.dtype is DataType.s8 and src.dims[0] > 16:
            return "int_mm"
        return "scaled_mm" * ((src.dtype, wei.dtype) in _FP8 and self.card.multiplies_fp8)

    def function(self, name: str) -> Callable[..., object]:
        torch, is_quick = self.module, self._allows_short_sums
        if name == "int_mm":
            return torch._int_mm
        if name == "scaled_mm":
            one = torch.ones((), device="cuda")
            return lambda x, y, out: torch._scaled_mm(
                x, y, one, one, out_dtype=out.dtype, use_fast_accum=is_quick, out=out
            )
        if name == "addmm":  # only a bias of one dim is added inside cuBLAS
            return lambda bias, x, y, out: torch.addmm(bias.squeeze(0), x, y, out=out)
        return super().function(name)

    def constant(self, function: str, value: float, dtype: DataType) -> Any:
        constant = super().constant(function, value, dtype)
        return constant if isinstance(constant, float) else constant.cuda()

    def view(self, memory: Memory, start: int, like: np.ndarray) -> Any:
        """A tensor on the card, from a byte of a memory on, with the strides of an array."""
        size, dtype = like.itemsize, getattr(self.module, like.dtype.name)
        if not like.size:
            return self.module.empty(like.shape, dtype=dtype, device="cuda")
        whole = memory.viewed(MemoryDesc((bytes_needed(memory.md),), "u8"))
        elements = self.module.as_tensor(whole, device="cuda").view(dtype)
        return elements.as_strided(
            like.shape, [step // size for step in like.strides], start // size
        )

    @contextlib.contextmanager
    def stream(self) -> Iterator[int]:
        """Gives torch's stream, with its switches set as the problem says."""
        cublas, cudnn = self.module.backends.cuda.matmul, self.module.backends.cudnn
        wanted = (
            (cublas, "allow_tf32", self._allows_tf32),
            (cublas, "allow_bf16_reduced_precision_reduction", self._allows_short_sums),
            (cublas, "allow_fp16_reduced_precision_reduction", self._allows_short_sums),
            (cudnn, "allow_tf32", self._allows_tf32),
            (cudnn, "benchmark", True),  # the first call, which is not timed, tries its kernels
            (cudnn, "deterministic", self._is_deterministic),
        )
        with contextlib.ExitStack() as restore, self._only_backend():
            for switches, name, value in wanted:
                restore.callback(setattr, switches, name, getattr(switches, name))
                setattr(switches, name, value)
            yield self.module.cuda.current_stream().cuda_stream


class CardBaseline(Baseline):
    """The same program as on the CPU. Nothing is sliced, since a GPU is soon done."""

    def __init__(self, problem: Problem, backend: str = "") -> None:
        self._torch = TorchOnCard(problem.describe(), backend)
        super().__init__(problem, self._torch)
        self.card, self.threads = self._torch.card.name, 1
        if self._torch.eight_bit_product(self.descriptor) == "scaled_mm":
            relaxed = replace(self.descriptor.attributes, acc_mode="relaxed")
            self.descriptor = replace(self.descriptor, attributes=relaxed)
            self.note = "cuBLAS cuts partial sums of fp8 short, so it is checked as relaxed"
        if isinstance(self.descriptor, ConvolutionPass):
            self.suspicion = (
                "cuDNN may have picked a Winograd or FFT kernel, which errs more than a direct sum"
            )
            if self._program.real is DataType.f32 and not self.descriptor.why_not_winograd():
                self.descriptor = replace(self.descriptor, alg="auto")
                self._remark("cuDNN may pick Winograd's algorithm, so it is allowed that error")

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        temporaries = self._program.temporaries
        on_card = {**memories, **{name: CUDA.new_memory(md) for name, md in temporaries.items()}}
        # These only give the views their offsets and strides, so their pages are never touched.
        outlines = {name: Memory(memory.md) for name, memory in on_card.items()}

        def array(name: str, view: np.ndarray) -> Any:
            return self._torch.view(on_card[name], view.ctypes.data - outlines[name].address, view)

        launch = StreamLaunch(self._torch.stream, *self._launches(outlines, array))
        return Runner(self.descriptor, memories, launch, remotes=[launch])

    def _slice_size(self, op: Operation, known: Mapping[str, Memory]) -> int:
        return sys.maxsize
