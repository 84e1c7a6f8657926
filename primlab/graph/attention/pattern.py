"""Finding attention: from each SoftMax back to one product, and on to another."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlab.graph import values
from primlab.graph.attention.scores import SCALES, Causal, Change, Numbers, scores_of
from primlab.graph.made_up import KEEPERS, ON_SCORES
from primlab.graph.operands import Operand, trailing
from primlab.graph.ops import KINDS
from primlab.graph.parts import Op, Tensor
from primlab.graph.topology import Topology, boundary
from primlab.memory.dims import Dims

_FLOATS = "f32", "bf16", "f16"
_MOVES = "StaticTranspose", "StaticReshape", "Reorder"
_MOST_OPS = 16  # on the scores, and in a condition


class Match(NamedTuple):
    ops: Sequence[Op]  # in an order that can run
    softmax: Op
    operands: dict[str, Operand]  # query, key, value, dst, and a mask that is read as it is
    scales: Sequence[Change]  # of the queries and the keys
    changes: Sequence[Change]  # of the scores, in order
    reason: str

    @property
    def scalars(self) -> list[Tensor]:
        return [tensor for change in (*self.scales, *self.changes) for tensor in change.scalars]

    @property
    def unindexed(self) -> list[Op]:
        """Its ops, but for those that make a causal condition from indices."""
        indexing = {op for change in self.changes if change.causal for op in change.causal.ops}
        return [op for op in self.ops if op not in indexing]

    @property
    def held(self) -> Numbers:
        """The values of the scalars that the graph holds."""
        held = (t for t in self.scalars if t.value is not None)
        return {t.name: values.number_in(values.memory_of(t, t.value, t.plain_md)) for t in held}


def attentions_in(graph: Topology, free: Sequence[Op]) -> Iterator[Match]:
    """Only a match's last tensor is read outside it."""
    left, places = set(free), {op: place for place, op in enumerate(free)}
    for op in free:
        if op.kind == "SoftMax" and (match := _Matcher(graph, left).around(op)):
            match = match._replace(ops=sorted(match.ops, key=places.__getitem__))
            if len(boundary(graph, match.ops)[1]) == 1 and _is_apart(match):
                left.difference_update(match.ops)
                yield match


def _is_apart(match: Match) -> bool:
    """Whether what the kernel reads comes from outside, with numbers that make it attention."""
    made = {tensor.name for op in match.ops for tensor in op.outputs}
    read = [x.tensor for name, x in match.operands.items() if name != "dst"] + match.scalars
    for change in () if "mask" in match.operands else match.changes:
        has_condition = change.op.kind == "Select" and not change.causal
        read += [change.other, *change.op.inputs[:has_condition]]
    is_attention = scores_of([*match.scales, *match.changes], match.held) is not None
    return is_attention and made.isdisjoint(tensor.name for tensor in read)


class _Matcher:
    def __init__(self, graph: Topology, free: set[Op]) -> None:
        self.graph, self.free = graph, free
        self.ops: set[Op] = set()
        self.scales: list[Change] = []

    def around(self, softmax: Op) -> Match | None:
        shape = softmax.output.shape
        if len(shape) < 2 or softmax.attrs["axis"] not in (-1, len(shape) - 1):
            return None
        if len(softmax.outputs) > 1 or not _on_floats(softmax) or not softmax.output.md.count:
            return None
        path, later = self._back(softmax.inputs[0], _MOST_OPS), self._second_product(softmax)
        if not (path and later):
            return None
        (first, _), *rest = path
        self.ops |= {softmax, *(op for op, _ in path)}
        changes = [
            Change(op, at, self._causal(op, at)) for op, at in rest if op.kind not in KEEPERS
        ]
        masks = [change for change in changes if change.op.kind not in SCALES]
        batch, *others = {mask.op.output.shape[:-2] for mask in masks} or [shape[:-2]]
        products = _rebatched(_factors(first), batch), _rebatched(later, batch)
        if others or not (products[0] and products[1]):
            return None
        (query, key, _), (_, value, dst) = products[0], products[1]
        dst, reason = self._after(dst)
        operands = {
            "query": self._before(query, may_scale=True),
            "key": self._before(key, may_scale=True),
            "value": self._before(value, may_scale=False),
            "dst": dst,
        }
        if masks == changes[-1:] and masks and masks[0].op.kind == "Add":
            mask = Operand(masks[0].other, trailing(len(masks[0].other.shape), len(batch) + 2))
            operands["mask"] = self._before(mask, may_scale=False)
        return Match(list(self.ops), softmax, operands, self.scales, changes, reason)

    def _maker(self, tensor: Tensor) -> Op | None:
        """Of a tensor whose values one op alone reads."""
        maker, graph = self.graph.producer(tensor), self.graph
        readers = [op for op in graph.consumers(tensor) if op.kind != "GenIndex"]
        is_private = len(readers) == 1 and not graph.is_output(tensor)
        return maker if maker in self.free and is_private else None

    def _reader(self, tensor: Tensor) -> Op | None:
        readers = self.graph.consumers(tensor)
        is_private = len(readers) == 1 and not self.graph.is_output(tensor)
        return readers[0] if is_private and readers[0] in self.free else None

    def _back(self, scores: Tensor, most: int) -> list[tuple[Op, int]]:
        """The first product and the ops after it, each with the place of the scores."""
        if not (most and (op := self._maker(scores))):
            return []
        if _is_product(op):
            return [(op, 0)]
        if op.kind not in ON_SCORES or not _on_floats(op):
            return []
        for place in _places(op):
            if path := self._back(op.inputs[place], most - 1):
                return [*path, (op, place)]
        return []

    def _second_product(self, softmax: Op) -> tuple[Operand, Operand, Operand] | None:
        """Its weights, value and dst. With the weights on the right, all are transposed."""
        weights = Operand.whole(softmax.output)
        while op := self._reader(weights.tensor):
            self.ops.add(op)
            if _is_product(op):
                src, wei, dst = _factors(op)
                if src != weights:
                    src, wei, dst = wei.transposed, src.transposed, dst.transposed
                return (src, wei, dst) if src == weights else None
            if op.kind not in ("TypeCast", *_MOVES) or not _on_floats(op):
                break
            if op.kind != "StaticReshape":
                weights = weights.after(op)
            elif _places(op) and weights == Operand.whole(weights.tensor):
                weights = Operand.whole(op.output)
            else:
                break
        return None

    def _causal(self, select: Op, place: int) -> Causal | None:
        """The condition of a Select, if it is private and hides the keys after some diagonal."""
        compare = self._maker(select.inputs[0]) if select.kind == "Select" else None
        if not compare or compare.kind != "GreaterEqual":
            return None
        ops, scalars, axes = [compare], [], []
        waiting = list(zip((1, -1), compare.inputs, strict=True))
        while waiting and len(ops) < _MOST_OPS:
            sign, tensor = waiting.pop()
            op = self._maker(tensor)
            if op and op.kind == "GenIndex":
                axis = op.attrs["axis"] % len(tensor.shape) - len(tensor.shape)
                axes.append((axis, tensor.shape[axis], sign))
            elif tensor.md.count == 1 and not (op and self._has_indices(op)):
                scalars.append((sign, tensor))
                continue
            elif op and op.kind in ("Add", "Subtract", "TypeCast") and _is_exact(op):
                signs = sign, -sign if op.kind == "Subtract" else sign
                waiting += zip(signs, op.inputs, strict=False)
            else:
                return None
            ops.append(op)
        (queries, keys), sign = select.output.shape[-2:], 1 if place == 1 else -1
        if waiting or sorted(axes) != [(-2, queries, sign), (-1, keys, -sign)]:
            return None
        self.ops.update(ops)
        return Causal(sign, scalars, ops)

    def _has_indices(self, op: Op) -> bool:
        """For one query, even a tensor of indices may have one element."""
        while op.kind in ("Add", "Subtract", "TypeCast") and (maker := self._maker(op.inputs[0])):
            op = maker
        return op.kind == "GenIndex"

    def _before(self, operand: Operand, may_scale: bool) -> Operand:
        """Through the moves that are only views, and through scales."""
        while (op := self._maker(operand.tensor)) and not self._is_indexed(operand.tensor):
            places = _places(op) if op.kind in SCALES and may_scale and _on_floats(op) else []
            if op.kind not in _MOVES and not places:
                break
            source = op.inputs[places[0] if places else 0]
            view = Operand.shaped(source, op.output.shape)
            if op.kind == "StaticTranspose":
                view = Operand.whole(op.output).before(op)
            if op.output.constant or not _is_view(wider := operand.through(view)):
                break  # what is constant is moved once, beforehand
            self.scales += [Change(op, place) for place in places[:1]]
            self.ops.add(op)
            operand = wider
        return operand

    def _is_indexed(self, tensor: Tensor) -> bool:
        return len(self.graph.consumers(tensor)) > 1

    def _after(self, dst: Operand) -> tuple[Operand, str]:
        """Through the moves that are only views. With it comes the reason why it ends."""
        while (op := self._reader(dst.tensor)) and op.kind in _MOVES:
            view = Operand.shaped(op.output, dst.tensor.shape)
            if op.kind == "StaticTranspose":
                view = Operand.whole(dst.tensor).after(op)
            if not _is_view(wider := dst.through(view)):
                return dst, f"No strides let attention write what {op.name} gives."
            self.ops.add(op)
            dst = wider
        if self.graph.is_output(dst.tensor):
            return dst, f"{dst.tensor.name} is an output of the graph, so it must be stored."
        return dst, f"Attention takes no post-ops, so it stops at {dst.tensor.name}."


def _on_floats(op: Op) -> bool:
    numbers = (*op.inputs[op.kind == "Select" :], *op.outputs)
    return all(tensor.dtype in _FLOATS for tensor in numbers)


def _is_exact(op: Op) -> bool:
    """Whether sums of indices neither round nor saturate."""
    is_whole = all(t.md.dtype.is_integer for t in op.inputs) or op.output.dtype != "s32"
    return is_whole and op.output.dtype in ("s32", "f32", "f64")


def _is_product(op: Op) -> bool:
    is_plain = op.kind == "MatMul" and len(op.inputs) == 2 and _on_floats(op)
    return is_plain and min(len(tensor.shape) for tensor in op.inputs) > 1


def _is_view(operand: Operand) -> bool:
    return operand.seen(operand.tensor.plain_md) is not None


def _factors(product: Op) -> list[Operand]:
    """src, wei and dst."""
    lowering = KINDS["MatMul"].lower(product)
    assert lowering is not None
    return list(lowering.operands.values())


def _rebatched(product: Sequence[Operand], batch: Dims) -> list[Operand] | None:
    """A product with the batch dims of the masks, since a `bmm` has its heads in one dim."""
    src, wei, dst = product
    if src.dims[:-2] != dst.dims[:-2] or not all(src.dims + dst.dims):
        return None  # the kernel broadcasts keys and values, but no query
    if dst.dims[:-2] == batch:
        return [src, wei, dst]
    if wei.dims[:-2] != dst.dims[:-2]:
        return None
    axes = tuple(range(len(batch) + 2))
    return [Operand(x.tensor, axes, batch + x.dims[-2:]).through(x) for x in product]


def _places(op: Op) -> list[int]:
    """Where an op may have the scores. Unless it is added, its other number is a scalar."""
    if op.kind == "StaticReshape":
        return [0] * (op.inputs[0].shape[-2:] == op.output.shape[-2:])
    is_symmetric = op.kind in ("Add", "Multiply", "Maximum")
    places = (1, 2) if op.kind == "Select" else (0, 1) if is_symmetric else (0,)
    is_any = op.kind in ("Add", "Subtract", "TypeCast")
    return [
        place
        for place in places
        if op.inputs[place].shape == op.output.shape
        and (is_any or Change(op, place).other.md.count == 1)
    ]
