"""Which ops fit into one primitive: an anchor, what folds into its inputs, and its post-ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from primlab.attributes.post_ops import MAX_POST_OPS, EltwiseOp
from primlab.graph.operands import Operand, channel_in
from primlab.graph.ops import KINDS
from primlab.graph.ops.binary import Binary
from primlab.graph.ops.eltwise import Eltwise
from primlab.graph.ops.lowering import Lowering, Takes, sum_of
from primlab.graph.ops.matmul import sums_fit_s32
from primlab.graph.parts import Op, Tensor
from primlab.graph.topology import Topology
from primlab.ops.sum import Sum

_RELU = EltwiseOp("relu")
_SQUARE = EltwiseOp("square")
_WITH_ITSELF = {"Multiply": _SQUARE, "Add": EltwiseOp("linear", 2)}
_MIRRORED = {"add": "add", "mul": "mul", "min": "min", "max": "max", "ge": "le"}
_FOLDS = {
    "TypeCast": Takes.cast,
    "Quantize": Takes.dst_scale,
    "StaticTranspose": Takes.dst_layout,
    "Reorder": Takes.dst_layout,
}
_CARRIED = ("f64", "f32", "bf16", "f16")  # between post-ops these stay in the compute type


class WithOperand(NamedTuple):
    """A binary or prelu post-op."""

    alg: str
    operand: Operand


Link = EltwiseOp | WithOperand


@dataclass
class Chain:
    core: Sequence[Op]  # what the primitive itself computes: one op, or the Adds of a sum
    operands: dict[str, Operand]  # by argument, but for dst
    dst: Operand
    ops: list[Op]
    post_ops: list[Link] = field(default_factory=list)
    quantized: dict[str, tuple[Op, Operand]] = field(default_factory=dict)  # by argument
    norms: dict[Op, list[Tensor]] = field(default_factory=dict)  # the steps to each one's factor
    reason: str = ""

    def __getstate__(self) -> dict[str, Any]:
        """A lowering holds closures, which do not pickle."""
        return {name: value for name, value in vars(self).items() if name != "lowering"}

    @functools.cached_property
    def lowering(self) -> Lowering:
        lowering = _lowered(self.core)
        assert lowering is not None
        return lowering

    @property
    def anchor(self) -> Op:
        return self.core[0]

    @property
    def primitive(self) -> str:
        return self.lowering.primitive

    def takes(self, any_of: Takes) -> bool:
        return bool(self.lowering.takes & any_of)


class _Stop(Exception):
    """Why a chain takes no further op, as a sentence."""


def chains_in(graph: Topology, free: Sequence[Op]) -> Iterator[Chain]:
    """Only what a chain's last op makes is read outside it, so no two wait for each other."""
    matcher = _Matcher(graph, set(free))
    known = (op for op in free if op.kind in KINDS)
    for op in sorted(known, key=lambda op: not KINDS[op.kind].chooses_first):
        if op in matcher.free and (chain := matcher.start(op)):
            try:
                while True:
                    matcher.extend(chain)
            except _Stop as stop:
                chain.reason = str(stop)
            yield chain


class _Matcher:
    def __init__(self, graph: Topology, free: set[Op]) -> None:
        self.graph, self.free = graph, free

    def _take(self, chain: Chain, *ops: Op) -> None:
        chain.ops += ops
        self.free.difference_update(ops)

    def start(self, op: Op) -> Chain | None:
        if not (lowering := _lowered(ops := self._core(op))):
            return None
        operands = dict(lowering.operands)
        dst = operands.pop(lowering.result)
        chain = Chain(ops, operands, dst, [], list(lowering.post_ops))
        if lowering.quantized:
            chain.quantized[lowering.quantized] = op, dst
        self._fold_transposes(chain)
        self._fold_dequantizes(chain)
        self._fold_transposes(chain)
        self._fold_source_scales(chain)
        self._pool_codes(chain)
        self._take(chain, *ops)
        return chain

    def _core(self, op: Op) -> list[Op]:
        """As in oneDNN, two or more Adds in a row with auto_broadcast none are one sum."""

        def is_term(add: Op) -> bool:
            is_plain = add.kind == "Add" and add.attrs["auto_broadcast"] == "none"
            types = {tensor.dtype for tensor in (*add.inputs, *add.outputs, op.output)}
            is_alike = len(types) == 1 and add.output.constant == op.output.constant
            return is_plain and is_alike and add in self.free and op.output.dtype in _CARRIED

        adds = [op]
        while is_term(op) and len(adds) + 1 < Sum.most_sources:
            tail = adds[-1].output
            if not (self._private_maker(tail, "Add") and is_term(self.graph.consumers(tail)[0])):
                break
            adds += self.graph.consumers(tail)
        return adds

    def _private_maker(self, tensor: Tensor, kind: str) -> Op | None:
        """The op that makes a tensor, if it has this kind and the tensor has one use."""
        maker, graph = self.graph.producer(tensor), self.graph
        is_private = len(graph.consumers(tensor)) == 1 and not graph.is_output(tensor)
        return maker if maker in self.free and maker and maker.kind == kind and is_private else None

    def _fold_transposes(self, chain: Chain) -> None:
        for name in ("src", "wei") * chain.takes(Takes.transposes):
            while maker := self._private_maker(chain.operands[name].tensor, "StaticTranspose"):
                chain.operands[name] = chain.operands[name].before(maker)
                self._take(chain, maker)

    def _fold_dequantizes(self, chain: Chain) -> None:
        """Both or neither, and only with the scales that can be applied to the finished sum."""
        if not chain.takes(Takes.int8):
            return
        found = {}
        for name in "src", "wei":
            operand = chain.operands[name]
            maker = self._private_maker(operand.tensor, "Dequantize")
            columns = chain.lowering.columns if name == "wei" else None
            allowed = None, columns and columns % len(operand.axes)
            if not maker or channel_in(maker, operand) not in allowed:
                return
            if name == "wei" and any(maker.attrs["zps"]) and not chain.takes(Takes.wei_zero_point):
                return
            if maker.inputs[0].dtype not in ("s8", "u8") or maker.output.dtype != "f32":
                return
            found[name] = maker, operand
        reaches = (_reach(maker) for maker, _ in found.values())
        if not sums_fit_s32(KINDS[chain.anchor.kind].depth(chain.anchor, 1), *reaches):
            return
        self._read_codes(chain, found)

    def _fold_source_scales(self, chain: Chain) -> None:
        """All or none, of one type, and each with one f32 scale and no zero point."""
        found = {}
        for name, operand in chain.operands.items() if chain.takes(Takes.source_scales) else ():
            maker = self._private_maker(operand.tensor, "Dequantize")
            if not maker or channel_in(maker, operand) is not None or any(maker.attrs["zps"]):
                return
            found[name] = maker, operand
        types = {(maker.inputs[0].dtype, maker.output.dtype) for maker, _ in found.values()}
        if types in ({("s8", "f32")}, {("u8", "f32")}):
            self._read_codes(chain, found)

    def _read_codes(self, chain: Chain, found: dict[str, tuple[Op, Operand]]) -> None:
        for name, (maker, operand) in found.items():
            chain.quantized[name] = maker, operand
            chain.operands[name] = operand._replace(tensor=maker.inputs[0])
            self._take(chain, maker)

    def _pool_codes(self, chain: Chain) -> None:
        """A positive scale can wait until after pooling, and for a max so can a zero point."""
        if not chain.takes(Takes.quantization_as_post_ops):
            return
        src = chain.operands["src"]
        maker = self._private_maker(src.tensor, "Dequantize")
        if not (maker and _has_one_scale(maker) and maker.inputs[0].dtype in ("s8", "u8")):
            return
        zero_point, types = sum(maker.attrs["zps"]), {src.dtype, chain.dst.dtype}
        if types == {"f32"} and (chain.anchor.kind == "MaxPool" or not zero_point):
            chain.post_ops += [EltwiseOp("linear", 1, -zero_point)] * bool(zero_point)
            chain.post_ops.append(EltwiseOp("linear", *maker.attrs["scales"]))
            chain.operands["src"] = src._replace(tensor=maker.inputs[0])
            self._take(chain, maker)

    def extend(self, chain: Chain) -> None:
        tail = chain.dst.tensor
        readers = list(dict.fromkeys(self.graph.consumers(tail)))
        if self.graph.is_output(tail):
            raise _Stop(f"{tail.name} is an output of the graph, so it must be stored.")
        if chain.primitive == "reorder" and readers[0].kind not in _foldable(chain):
            raise _Stop(
                f"A reorder takes no post-op but sum, so it stops before {readers[0].name}."
            )
        if not chain.takes(Takes.post_ops | Takes.relu) and chain.primitive != "reorder":
            raise _Stop(f"This {chain.primitive} takes no post-ops, so it stops at {tail.name}.")
        if read := next(filter(self.graph.consumers, chain.anchor.outputs[1:]), None):
            raise _Stop(f"Other ops read {read.name}, so this {chain.primitive} runs on its own.")
        if swish := self._swish(tail, readers):
            self._append(chain, swish, [EltwiseOp("swish", 1)])
            return
        if len(readers) > 1:
            raise _Stop(f"{len(readers)} ops read {tail.name}, and post-ops cannot branch.")
        (op,) = readers
        if isinstance(kind := KINDS.get(op.kind), Eltwise):
            self._append(chain, [op], [kind.post_op(op.attrs)])
        elif isinstance(kind, Binary) and len(op.inputs) == 2:
            self._append(chain, [op], _links(chain, op, kind))
        elif op.kind == "BatchNormInference" and chain.takes(Takes.batch_norm):
            self._append_norm(chain, op)
        elif op.kind == "Quantize" and chain.takes(Takes.quantization_as_post_ops):
            self._append_quantize(chain, op)
        elif op.kind in _foldable(chain):
            self._fold(chain, op)
        else:
            raise _Stop(
                f"The next op, {op.name}, is no post-op: {op.kind} needs a kernel of its own."
            )

    def _append_norm(self, chain: Chain, op: Op) -> None:
        """(x - mean) * factor + beta. The factor is found beforehand, and once if constant."""
        src, gamma, beta, mean, variance = op.inputs

        def vector(name: str) -> Tensor:
            while name in self.graph.tensors:
                name += "_"
            return Tensor.temporary(name, gamma.shape, "f32", gamma, variance)

        made = [vector(f"{op.output.name}.{own}") for own in ("square", "deviation", "factor")]
        channel = 1 if op.attrs["data_format"] == "NCX" else len(src.shape) - 1
        axes = tuple(0 if d == channel else None for d in chain.dst.axes)
        terms = ("sub", mean), ("mul", made[-1]), ("add", beta)
        self._append(chain, [op], [WithOperand(alg, Operand(x, axes)) for alg, x in terms])
        chain.norms[op] = made

    def _append_quantize(self, chain: Chain, op: Op) -> None:
        self._check_next(chain, op, changes_values=True)
        if not _has_one_scale(op) or len(chain.post_ops) == MAX_POST_OPS:
            raise _Stop(f"Pooling quantizes by one more post-op, which cannot express {op.name}.")
        src, dst = chain.operands["src"].tensor.md.dtype, op.output.md.dtype
        if chain.anchor.kind == "MaxPool" and src.lowest < dst.lowest:
            raise _Stop(
                f"With {op.name}, a max would start from the lowest {dst}, above its {src}."
            )
        chain.post_ops.append(quantizing(op))
        chain.dst = chain.dst.after(op)
        self._take(chain, op)

    def _swish(self, tail: Tensor, readers: list[Op]) -> list[Op]:
        """The two ops of x * sigmoid(x)."""
        if [op.kind for op in readers] != ["Sigmoid", "Multiply"]:
            return []
        sigmoid, product = readers
        is_private = self._private_maker(sigmoid.output, "Sigmoid")
        return readers if is_private and sigmoid.output in product.inputs else []

    def _check_next(self, chain: Chain, op: Op, changes_values: bool) -> None:
        tail, last = chain.dst.tensor, chain.ops[-1]
        if op not in self.free:
            raise _Stop(f"The next op, {op.name}, belongs to another partition.")
        if not changes_values:
            return
        is_rounded = any(done.kind in ("TypeCast", "Quantize") for done in chain.ops)
        if is_rounded or tail.dtype not in _CARRIED:
            raise _Stop(f"{last.name} gives {tail.dtype}, and post-ops would skip that rounding.")
        if op.compute_type is not chain.anchor.compute_type:
            raise _Stop(f"{op.name} computes in {op.compute_type}, unlike this {chain.primitive}.")
        if op.compute_type == "f64" and op.output.dtype != "f64":
            raise _Stop(f"{op.name} narrows f64, in which this {chain.primitive} computes.")
        if tail.constant and not op.output.constant:
            raise _Stop(f"{tail.name} is constant, so it is computed once, unlike {op.name}.")
        if op.output.shape != tail.shape:
            raise _Stop(f"{op.name} broadcasts {tail.name} to a larger shape; a post-op cannot.")

    def _append(self, chain: Chain, ops: list[Op], links: list[Link]) -> None:
        for op in ops:
            self._check_next(chain, op, changes_values=True)
        op, primitive = ops[-1], chain.primitive
        if chain.takes(Takes.relu):
            if chain.post_ops or links != [_RELU]:
                raise _Stop(f"A {primitive} takes no post-op but one relu, so not {op.name}.")
        elif not chain.takes(Takes.eltwise) and any(isinstance(link, EltwiseOp) for link in links):
            raise _Stop(
                f"{op.name} needs an eltwise post-op; an {primitive} takes only binary ones."
            )
        if not chain.takes(Takes.cast) and op.output.dtype != chain.anchor.output.dtype:
            raise _Stop(f"{op.name} gives {op.output.dtype}, but this {primitive} keeps its type.")
        if op.kind == "PReLU" and not (chain.takes(Takes.prelu) and op.inputs[1].dtype == "f32"):
            raise _Stop(
                f"{op.name} is a post-op only after a matmul or convolution, with f32 slopes."
            )
        if len(chain.post_ops) + len(links) > MAX_POST_OPS:
            raise _Stop(f"A primitive takes at most {MAX_POST_OPS} post-ops.")
        is_first = chain.takes(Takes.bias) and not chain.post_ops and "bia" not in chain.operands
        if op.kind == "BiasAdd" and is_first and (bias := _as_bias(chain, links[0])):
            chain.operands["bia"] = bias
        else:
            chain.post_ops += links
        chain.dst = chain.dst.after(op)
        self._take(chain, *ops)

    def _fold(self, chain: Chain, op: Op) -> None:
        """An op that only changes the type or the layout of dst."""
        self._check_next(chain, op, changes_values=not KINDS[op.kind].only_moves)
        if op.kind == "Quantize":
            if op.attrs["qtype"] != "per_tensor":
                raise _Stop(f"{op.name} has a scale for each channel, but dst takes only one.")
            if any(op.attrs["zps"]) and not chain.takes(Takes.dst_zero_point):
                raise _Stop(f"{op.name} has a zero point, but this {chain.primitive} takes none.")
            chain.quantized["dst"] = op, chain.dst
        chain.dst = chain.dst.after(op)
        self._take(chain, op)


def _lowered(core: Sequence[Op]) -> Lowering | None:
    if len(core) == 1:
        return KINDS[core[0].kind].lower(core[0])
    made = {add.output for add in core}
    terms = [Operand.whole(x) for add in core for x in add.inputs if x not in made]
    return sum_of(terms, Operand.whole(core[-1].output))


def _as_bias(chain: Chain, link: Link) -> Operand | None:
    """A matmul's may run along any dim, but a convolution's is one number a channel."""
    if not isinstance(link, WithOperand):
        return None
    if chain.primitive == "matmul":
        return link.operand
    is_by_channel = link.operand.dims[1] == chain.dst.dims[1] and link.operand.axes[1] == 0
    return Operand.whole(link.operand.tensor) if is_by_channel else None


def quantizing(op: Op) -> EltwiseOp:
    """A Quantize with one scale, but for its rounding."""
    (scale,) = op.attrs["scales"]
    return EltwiseOp("linear", 1 / scale if scale else math.inf, sum(op.attrs["zps"]))


def _has_one_scale(op: Op) -> bool:
    """Which is positive, and has a reciprocal in f32."""
    return op.attrs["qtype"] == "per_tensor" and 2**-126 <= op.attrs["scales"][0] <= 2**126


def _reach(dequantize: Op) -> float:
    """How far a code can be from its zero point."""
    dtype, zps = dequantize.inputs[0].md.dtype, dequantize.attrs["zps"] or (0,)
    return max(dtype.highest - min(zps), max(zps) - dtype.lowest)


def _foldable(chain: Chain) -> list[str]:
    return [kind for kind, needed in _FOLDS.items() if chain.takes(needed)]


def _links(chain: Chain, op: Op, kind: Binary) -> list[Link]:
    """The post-ops for an op with two inputs, of which the chain's value may be either."""
    tail, alg = chain.dst.tensor, kind.alg
    is_first, is_second = (tensor == tail for tensor in op.inputs)
    if is_first and is_second:
        if op.kind not in _WITH_ITSELF:
            raise _Stop(f"{op.name} reads {tail.name} twice, but a post-op has it only once.")
        return [_WITH_ITSELF[op.kind]]
    if op.output.shape != tail.shape:
        return []  # refused later, with the other rules of a next op
    if chain.dst.reshaped is not None:
        raise _Stop(f"This {chain.primitive} reshapes {tail.name}, so it cannot take {op.name}.")
    other = chain.dst.after(op).input_of(op, int(is_first))
    if op.kind == "SquaredDifference":
        return [WithOperand(alg, other), _SQUARE]
    if is_first or alg in _MIRRORED:
        return [WithOperand(alg if is_first else _MIRRORED[alg], other)]
    if alg == "sub":
        return [EltwiseOp("linear", -1), WithOperand("add", other)]
    raise _Stop(f"{tail.name} is the second input of {op.name}, but a post-op has it first.")
