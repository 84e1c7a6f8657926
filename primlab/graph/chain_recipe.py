"""A chain of ops: a primitive with its post-ops and quantization, as one problem."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from primlab import ops
from primlab.attributes.post_ops import EltwiseOp
from primlab.graph.chains import Chain, Link, WithOperand, quantizing
from primlab.graph.operands import Operand, Settled, channel_in
from primlab.graph.ops import KINDS
from primlab.graph.ops.lowering import Takes, binary_of, tag_of
from primlab.graph.ops.softmax import inf_as_zero
from primlab.graph.parts import BOOLEAN, Op, Tensor
from primlab.graph.steps import Recipe, Step, layouts_of, lowered_step, primitive_step
from primlab.memory.desc import MemoryDesc
from primlab.memory.masks import mask_of
from primlab.ops.problem import Problem
from primlab.runtime.engines import ENGINES

_BLOCK = 16  # channels, which fill a cache line in f32


@dataclass(frozen=True)
class ChainRecipe(Recipe):
    chain: Chain
    fpmath: str

    def steps(self, settled: Settled, engine: str) -> Iterator[Step]:
        if inf_as_zero(self.chain.anchor) and not ENGINES[engine].is_own:
            yield from self._without_inf_as_zero(settled, engine)
        else:
            yield from self._steps(settled, engine)
        for later in self.chain.lowering.then:
            yield lowered_step(later, settled, engine)

    def _without_inf_as_zero(self, settled: Settled, engine: str) -> Iterator[Step]:
        """oneDNN's public softmax lacks that mode, so a select puts 0 wherever src is -inf."""
        softmax = self.chain.anchor
        (x,), y = softmax.inputs, softmax.output
        plain = Tensor.temporary(f"{y.name} (plain)", y.shape, y.dtype, x)
        seen = Tensor.temporary(f"{y.name} (seen)", y.shape, BOOLEAN, x)
        hidden = Tensor.holding(f"{y.name} (hidden)", np.full([1] * len(y.shape), -np.inf))
        select = Op.making(y, "Select", seen, plain, Tensor.holding(f"{y.name} (zero)", 0))
        first = replace(softmax, outputs=(plain,), attrs={"axis": softmax.attrs["axis"]})
        weights, last = KINDS["SoftMax"].lower(first), KINDS["Select"].lower(select)
        assert weights is not None
        assert last is not None
        for lowering in weights, binary_of("ne", *map(Operand.whole, (x, hidden, seen))):
            yield lowered_step(lowering, settled, engine)
        chain = replace(self.chain, core=[select], operands=last.operands)
        yield from replace(self, chain=chain)._steps(settled, engine)

    def _steps(self, settled: Settled, engine: str) -> Iterator[Step]:
        chain, operands = self.chain, self._operands
        for place, link in enumerate(chain.post_ops):
            if isinstance(link, WithOperand):
                operands[f"post_ops.{place}"] = link.operand
        for norm in chain.norms.items():
            yield from _norm_steps(*norm, engine)
        problem = self.problem(settled) if ENGINES[engine].is_own else self._for_library(settled)
        if chain.takes(Takes.blocks) and chain.dst.layout(settled).format_kind == "any":
            src = chain.operands["src"].tensor
            is_opaque = settled.get(src.name, src).layout_type == "opaque"
            problem = _with_image_layouts(problem, engine, is_opaque)
        yield primitive_step(problem, engine, operands, _quantization(chain)[1])

    def _for_library(self, settled: Settled) -> Problem:
        """oneDNN's layers seldom mix floats with integers, so reorders convert from and to f32."""
        chain = self.chain
        if chain.takes(Takes.quantization_as_post_ops):
            types = {chain.operands["src"].dtype, chain.dst.dtype}
            return self.problem(settled).replace(**({"dt": "f32"} if "f32" in types else {}))
        if chain.takes(Takes.blocks) and chain.quantized.keys() == {"dst"}:
            post_ops = [*chain.post_ops, quantizing(chain.quantized["dst"][0])]
            unscaled = replace(self, chain=replace(chain, post_ops=post_ops, quantized={}))
            src, wei = (chain.operands[name].tensor.md.dtype for name in ("src", "wei"))
            return unscaled.problem(settled).replace(dt=f"{src}:{wei}:f32")
        return self.problem(settled)

    @property
    def _operands(self) -> dict[str, Operand]:
        return self.chain.operands | {self.chain.lowering.result: self.chain.dst}

    def problem(self, settled: Settled) -> Problem:
        chain, mds = self.chain, layouts_of(self._operands, settled)
        for name in chain.lowering.packed:  # packing a constant is paid for only once
            tensor = chain.operands[name].tensor
            if tensor.constant and settled.get(tensor.name, tensor).layout_type != "opaque":
                mds[name] = MemoryDesc(mds[name].dims, mds[name].dtype, "any")
        options: dict[str, Any] = _quantization(chain)[0]
        options["post_ops"] = "+".join(_post_op(link, settled) for link in chain.post_ops)
        options["fpmath"] = self.fpmath * chain.takes(Takes.fpmath)
        return chain.lowering.problem(mds).replace(**{k: v for k, v in options.items() if v})


def _with_image_layouts(problem: Any, engine: str, is_opaque: bool) -> Problem:
    """Left to itself, an open dst would follow src, and a whole network would stay in nchw."""
    if not ENGINES[engine].is_own:
        return problem if is_opaque else problem.replace(stag="any")

    def tag(channels: int) -> str:
        group = channels // (problem.groups or 1)
        is_whole = not channels % _BLOCK and (group == 1 or not group % _BLOCK)
        return f"aBx{_BLOCK}b" if is_whole and not ENGINES[engine].is_gpu else "axb"

    dims = problem.dims[0]
    if problem.stag == "any":
        problem = problem.replace(stag=tag(dims[1]))
    is_blocked = MemoryDesc(dims, tag=problem.stag).inner_blks
    return problem if is_blocked else problem.replace(dtag=tag(problem.oc))


def _norm_steps(norm: Op, made: Sequence[Tensor], engine: str) -> Iterator[Step]:
    """gamma / sqrt(variance + epsilon)"""
    _, gamma, _, _, variance, square, root, factor = map(Operand.whole, (*norm.inputs, *made))
    dims, epsilon = gamma.dims, norm.attrs["epsilon"]
    for problem, operands in (
        (ops.Eltwise(dims, alg="linear", alpha=1, beta=epsilon), {"src": variance, "dst": square}),
        (ops.Eltwise(dims, alg="sqrt"), {"src": square, "dst": root}),
        (ops.Binary(dims, dims, alg="div"), {"src0": gamma, "src1": root, "dst": factor}),
    ):
        yield primitive_step(problem, engine, operands, {})


def _post_op(link: Link, settled: Settled) -> str:
    """With every digit of the numbers, where a printed line has six."""
    if isinstance(link, EltwiseOp):
        return f"{link.alg}:{link.alpha!r}:{link.beta!r}"
    md = link.operand.layout(settled)
    mask = mask_of(md.dims)
    if link.alg == "prelu":
        return f"prelu:{mask}"
    is_vector = mask.bit_count() <= 1 and not md.inner_blks
    return f"{link.alg}:{md.dtype}:{mask}:{'any' if is_vector else tag_of(md)}"


def _quantization(chain: Chain) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The options for scales and zero points, and the values of those that vary."""
    entries: dict[str, list[str]] = {"scales": [], "zero_points": []}
    values = {}
    for name, (op, operand) in chain.quantized.items():
        for option, numbers in ("scales", op.attrs["scales"]), ("zero_points", op.attrs["zps"]):
            if option == "zero_points" and not any(numbers):
                continue
            if len(numbers) == 1:
                entries[option].append(f"{name}:common:{numbers[0]!r}")
            elif numbers:
                entries[option].append(f"{name}:{_policy(chain, op, operand)}")
                values[f"{option}.{name}"] = np.array(numbers)
    return {option: "+".join(words) for option, words in entries.items()}, values


def _policy(chain: Chain, op: Op, operand: Operand) -> str:
    if chain.takes(Takes.int8):
        return "per_oc"
    dim = channel_in(op, operand) or 0
    return f"per_dim_{dim}" if dim < 4 else str(1 << dim)
