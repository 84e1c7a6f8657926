"""`dnnl_backend`: a primitive with its post-ops and quantisation, as one problem."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from primlab import ops
from primlab.attributes.post_ops import EltwiseOp
from primlab.graph.backend import Backend, Claim
from primlab.graph.chains import Chain, Link, WithOperand, chains_in, channel_in
from primlab.graph.kinds import BINARY, eltwise_of
from primlab.graph.operands import Operand, Settled
from primlab.graph.parts import Op
from primlab.graph.steps import Recipe, Step, primitive_step
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import format_dims
from primlab.memory.masks import mask_of
from primlab.ops.problem import Problem

if TYPE_CHECKING:
    from primlab.graph.model import Graph


class DnnlBackend(Backend):
    name, priority = "dnnl_backend", 1

    def claim(self, graph: Graph, free: Sequence[Op]) -> Iterable[Claim]:
        for chain in chains_in(graph, free):
            yield Claim(chain.ops, chain.reason, _OnePrimitive(chain, graph.fpmath))


@dataclass(frozen=True)
class _OnePrimitive(Recipe):
    chain: Chain
    fpmath: str

    def step(self, settled: Settled, engine: str) -> Step:
        chain = self.chain
        operands = chain.sources | {"dst": chain.dst}
        for place, link in enumerate(chain.post_ops):
            if isinstance(link, WithOperand):
                operands[f"post_ops.{place}"] = link.operand
        return primitive_step(self.problem(settled), engine, operands, _quantization(chain)[1])

    def problem(self, settled: Settled) -> Problem:
        chain, op = self.chain, self.chain.anchor
        mds = {name: operand.layout(settled) for name, operand in chain.sources.items()}
        dst = chain.dst.layout(settled)
        options: dict[str, Any] = _quantization(chain)[0]
        options["post_ops"] = "+".join(_post_op(link, settled) for link in chain.post_ops)
        if chain.primitive == "matmul":
            return self._matmul(mds, dst, settled).replace(**options)
        if chain.primitive == "binary":
            names = sorted(mds)
            tags = [_tag(mds[name], "abx" if name == "src0" else "any") for name in names]
            options |= {"sdt": ":".join(mds[name].dtype for name in names[:2]), "ddt": dst.dtype}
            options |= {"alg": BINARY.get(op.kind, "select"), "stag": ":".join(tags)}
            return ops.Binary(mds["src0"].dims, mds["src1"].dims, dtag=_tag(dst), **options)
        src = mds["src"]
        if chain.primitive == "eltwise":
            f = eltwise_of(op)
            options |= {"alg": f.alg, "alpha": repr(f.alpha), "beta": repr(f.beta), "dir": "FWD_I"}
            tag = _tag(src, _tag(dst, "abx"))
            return ops.Eltwise(src.dims, dt=src.dtype, tag=tag, **options)
        if chain.primitive == "reorder":
            return reorder_between(src, dst).replace(**options)
        options |= {"sdt": src.dtype, "ddt": dst.dtype, "stag": _tag(src, "abx"), "dtag": _tag(dst)}
        options |= {"alg": op.kind.upper(), "axis": op.attrs["axis"] % src.ndims, "dir": "FWD_I"}
        return ops.Softmax(src.dims, **options)

    def _matmul(self, mds: dict[str, MemoryDesc], dst: MemoryDesc, settled: Settled) -> Problem:
        src, wei, weights = mds["src"], mds["wei"], self.chain.sources["wei"].tensor
        if weights.constant and settled.get(weights.name, weights).layout_type != "opaque":
            wei = MemoryDesc(wei.dims, wei.dtype, "any")  # packing is paid for only once
        options: dict[str, Any] = {"fpmath": self.fpmath}
        for key, md in ("stag", src), ("wtag", wei), ("dtag", dst):
            options[key] = "any" if _strides(md) else _tag(md)
        if bias := mds.get("bia"):
            options |= {"bia_dt": bias.dtype, "bia_mask": mask_of(bias.dims)}
        options["strides"] = ":".join(map(_strides, (src, wei, dst)))
        return ops.Matmul(src.dims, wei.dims, dt=f"{src.dtype}:{wei.dtype}:{dst.dtype}", **options)


def reorder_between(src: MemoryDesc, dst: MemoryDesc) -> Problem:
    stag, dtag = ("abx" if _strides(md) else _tag(md, "abx") for md in (src, dst))
    strides = f"{_strides(src)}:{_strides(dst)}"
    return ops.Reorder(
        src.dims, sdt=src.dtype, ddt=dst.dtype, stag=stag, dtag=dtag, strides=strides
    )


def _tag(md: MemoryDesc, if_open: str = "any") -> str:
    """A tag cannot tell of gaps between strides. Such a tensor is reordered for the primitive."""
    if md.format_kind == "any":
        return if_open
    return "abx" if md == MemoryDesc(md.dims, md.dtype) or not md.count else md.tag


def _strides(md: MemoryDesc) -> str:
    has_gaps = md.format_kind == "blocked" and md.count and not (md.is_dense or md.inner_blks)
    return format_dims(md.strides) if has_gaps else ""


def _post_op(link: Link, settled: Settled) -> str:
    """With every digit of the numbers, where a printed line has six."""
    if isinstance(link, EltwiseOp):
        return f"{link.alg}:{link.alpha!r}:{link.beta!r}"
    md = link.operand.layout(settled)
    mask = mask_of(md.dims)
    if link.alg == "prelu":
        return f"prelu:{mask}"
    is_vector = mask.bit_count() <= 1 and not md.inner_blks
    return f"{link.alg}:{md.dtype}:{mask}:{'any' if is_vector else _tag(md)}"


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
    if chain.primitive == "matmul":
        return "per_oc"
    dim = channel_in(op, operand) or 0
    return f"per_dim_{dim}" if dim < 4 else str(1 << dim)
