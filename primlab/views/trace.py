"""One element of dst followed through oneDNN's order of arithmetic, by the reference itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from primlab.attributes.algorithms import BINARY, ELTWISE
from primlab.attributes.post_ops import BinaryOp, EltwiseOp, SumOp
from primlab.memory.dims import Dims, Window
from primlab.memory.dtypes import DataType
from primlab.ops.eltwise import EltwiseDescriptor
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.reference import Step, steps
from primlab.views.plot import number
from primlab.views.sample import Sample

TIMES = "\N{MULTIPLICATION SIGN}"


class Stage(NamedTuple):
    """One step on the way, and the value after it."""

    name: str
    arithmetic: str
    value: float
    rule: str = ""  # the step in general
    function: EltwiseOp | None = None
    argument: float = 0.0  # what the function is given


@dataclass(frozen=True)
class Trace:
    index: Dims
    stages: tuple[Stage, ...]

    @property
    def stored(self) -> float:
        """What dst holds in the end."""
        return self.stages[-1].value


def _one(values: np.ndarray) -> float:
    return float(np.ravel(values).astype(np.float64)[0])


def _term(value: float) -> str:
    return f"({number(value)})" if value < 0 else number(value)


def follow(sample: Sample, index: Dims) -> Trace:
    descriptor, at = sample.descriptor, tuple(range(i, i + 1) for i in index)
    with np.errstate(all="ignore"):
        later = descriptor.outer_scales + ["bia"] * sample.has("bia")
        bare = sample.without(later)
        if isinstance(descriptor, MatmulDescriptor):
            stages = [_product(bare, descriptor, at)]
        else:
            stages = [*_sources(sample, at), *_operation(bare, at)]
        stages += _finish(sample, at, later)
        x = sample.result(at)
        for step in steps(sample, at):
            before, x = _one(x), step.apply(x)
            stages.append(_after(sample, at, step, before, _one(x)))
    return Trace(index, (*stages, *_conversion(descriptor.dst.dtype, x)))


def _sources(sample: Sample, at: Window) -> Iterator[Stage]:
    for argument in sample.descriptor.tensors[:-1] or sample.descriptor.tensors:
        name, value = argument.name, _one(sample.raw(argument.name, at))
        rule = f"The element of {name} that this one reads."
        yield Stage(name, f"stored as {argument.md.dtype}", value, rule)
        if sample.has(zero_point := f"zero_points.{name}"):
            words = f"{number(value)} - {_term(_one(sample(zero_point, at)))}"
            value = _one(sample.shifted(name, at))
            yield Stage(zero_point, words, value, "A source's zero point is subtracted first.")
        if sample.has(scale := f"scales.{name}") and scale not in sample.descriptor.outer_scales:
            words = f"{number(value)} {TIMES} {_term(_one(sample(scale, at)))}"
            value = _one(sample.dequantized(name, at))
            yield Stage(scale, words, value, "A source's scale multiplies: it dequantises.")


def _operation(sample: Sample, at: Window) -> Iterator[Stage]:
    descriptor, result = sample.descriptor, _one(sample.result(at))
    inputs = [_one(sample.dequantized(arg.name, at)) for arg in descriptor.tensors[:-1]]
    if workings := list(descriptor.workings(sample, at)):
        for name, arithmetic, terms, value, rule in workings:
            yield Stage(name, arithmetic.format(*map(_term, terms)), value, rule)
    elif isinstance(descriptor, EltwiseDescriptor):
        function = EltwiseOp(str(descriptor.alg), descriptor.alpha, descriptor.beta)
        yield _eltwise(function.alg, function, inputs[0], result)
    elif descriptor.kind == "binary" and descriptor.alg:
        rule = f"The primitive itself: {BINARY[descriptor.alg]}, in {descriptor.compute_type}."
        yield Stage(descriptor.alg, _binary(descriptor.alg, *inputs), result, rule)
    elif not descriptor.only_moves:
        name, sources = descriptor.alg or descriptor.kind, descriptor.tensors[:-1]
        words = f"{name}({', '.join(argument.name for argument in sources)})"
        yield Stage(name, words, result, f"The primitive itself, in {descriptor.compute_type}.")


def _binary(alg: str, x: float, y: float, condition: float = 0) -> str:
    terms = {"x": _term(x), "y": _term(y), "*": TIMES, "condition": number(condition)}
    if alg in ("min", "max"):
        return f"{alg}({number(x)}, {number(y)})"
    return " ".join(terms.get(word, word) for word in BINARY[alg].split())


def _eltwise(name: str, op: EltwiseOp, x: float, result: float) -> Stage:
    algorithm = ELTWISE[op.alg]
    used = zip(("alpha", "beta"), (op.alpha, op.beta), algorithm.typical, strict=False)
    rule = ", ".join([algorithm.formula, *(f"{word} = {value:g}" for word, value, _ in used)])
    return Stage(name, f"{op.alg}({number(x)})", result, f"{op.alg}(x) = {rule}", op, x)


def _product(sample: Sample, descriptor: MatmulDescriptor, at: Window) -> Stage:
    def factor(name: str) -> str:
        scale = f"scales.{name}"
        words = f"({name} - zp)" if sample.has(f"zero_points.{name}") else name
        return words + f" {TIMES} scale" * descriptor.varies_along_k(scale)

    words = f"sum of {descriptor.k:,} of {factor('src')} {TIMES} {factor('wei')}"
    rule = f"A row of src times a column of wei, summed in {descriptor.accumulator}."
    return Stage("matmul", words, _one(sample.result(at)), rule)


def _finish(sample: Sample, at: Window, later: list[str]) -> Iterator[Stage]:
    """The scales and the bias that the operation applies to its own result."""
    value = _one(sample.without(later).result(at)) if later else 0
    for place, name in enumerate(later):
        sign, rule = TIMES, "This scale multiplies the operation's result, not its source."
        if name == "bia":
            sign, rule = "+", "The bias is added after the scales, so it is not scaled."
        words = f"{number(value)} {sign} {_term(_one(sample(name, at)))}"
        value = _one(sample.without(later[place + 1 :]).result(at))
        yield Stage(name, words, value, rule)


def _after(sample: Sample, at: Window, step: Step, x: float, result: float) -> Stage:
    name, op, dropout = step.name, step.op, sample.descriptor.attributes.dropout
    if isinstance(op, EltwiseOp):
        return _eltwise(f"{name} {op.alg}", op, x, result)
    if isinstance(op, SumOp):
        old = _term(_one(sample.old_dst(op, at)))
        old = f"({old} - {_term(op.zero_point)})" if op.zero_point else old
        words = f"{number(x)} + " + f"{_term(op.scale)} {TIMES} " * (op.scale != 1) + old
        return Stage(f"{name} sum", words, result, "x + scale * (what dst held - zero point)")
    if name == "dropout.mask":
        is_kept = _one(step.apply(np.ones(1, sample.real))) != 0
        words = f"kept: {number(x)} {TIMES} {number(dropout.scale)}" if is_kept else "dropped"
        return Stage("dropout", words, result, "What is kept is divided by 1 - p.")
    if name == "rounding.seed":
        rule = "The nearer neighbour is the likelier one."
        return Stage("stochastic", f"{number(x)} up or down at random", result, rule)
    y = _one(sample(name, at))
    if isinstance(op, BinaryOp):
        rule = f"{BINARY[op.alg]}, where y comes from the operand {name}"
        return Stage(f"{name} {op.alg}", _binary(op.alg, x, y), result, rule)
    if op:
        words = f"{number(x)} is positive" if x > 0 else f"{number(x)} {TIMES} {_term(y)}"
        return Stage(f"{name} prelu", words, result, "x if x > 0 else x * its weight")
    if name == "scales.dst":
        rule = "The scale of dst divides, after the post-ops: it quantises."
        return Stage(name, f"{number(x)} / {_term(y)}", result, rule)
    return Stage(name, f"{number(x)} + {_term(y)}", result, "The zero point of dst is added last.")


def _conversion(dtype: DataType, x: np.ndarray) -> Iterator[Stage]:
    exact, stored = _one(x), _one(dtype.convert(x))
    span = f"{number(dtype.lowest)} to {number(dtype.highest)}"
    if dtype.is_integer:
        rounded = float(np.rint(exact))
        rule = "An integer type rounds to the nearest; a tie goes to the even one."
        yield Stage("round", f"{number(exact)} to the nearest", rounded, rule)
        words = f"{'within' if rounded == stored else 'outside'} {span}"
        rule = "What does not fit stops at the end of the range. It does not wrap around."
        yield Stage(f"saturate to {dtype}", words, stored, rule)
        return
    if stored == exact or np.isnan(exact):
        words = "nothing is lost"
    elif dtype.lowest <= exact <= dtype.highest:
        words = f"rounding is off by {stored - exact:.2g}"
    else:
        words = f"outside {span}"
    rule = f"{dtype} keeps {dtype.mantissa_bits + 1} significant bits."
    yield Stage(f"store as {dtype}", words, stored, rule)
