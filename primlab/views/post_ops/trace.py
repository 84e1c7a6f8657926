"""One element of the result followed through oneDNN's order of arithmetic, by the reference."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from primlab.attributes.algorithms import BINARY, ELTWISE
from primlab.attributes.post_ops import BinaryOp, EltwiseOp, SumOp
from primlab.attributes.text import format_exactly
from primlab.memory.dims import Dims, Window
from primlab.memory.dtypes import DataType
from primlab.ops import functions
from primlab.ops.descriptor import Descriptor
from primlab.ops.points import Points
from primlab.ops.reference import PostStep, steps
from primlab.views.layout.links import Indexed, Link
from primlab.views.post_ops.digits import Calculation, Digits
from primlab.views.post_ops.sample import Sample

TIMES = "\N{MULTIPLICATION SIGN}"
_OPERAND = re.compile(rf"(?<=[-+/<=>{TIMES}] )(-[\w.]+(?:(?<=e)[-+]\d+)?)")  # a negative one


class TraceRow(NamedTuple):
    """One step on the way, and the value after it."""

    name: str
    arithmetic: str
    value: float
    rule: str = ""  # the step in general
    function: EltwiseOp | None = None
    argument: float = 0.0  # what the function is given


class _Draft(NamedTuple):
    """A stage whose numbers are not printed yet. `arithmetic` has a {} for each term."""

    name: str
    arithmetic: str
    calculation: Calculation
    rule: str
    function: EltwiseOp | None = None

    def printed(self, digits: Digits) -> TraceRow:
        terms, value, _ = self.calculation
        words = _OPERAND.sub(r"(\1)", self.arithmetic.format(*map(digits, terms)))
        argument = terms[0] if self.function else 0.0
        return TraceRow(self.name, words, value, self.rule, self.function, argument)


@dataclass(frozen=True)
class ElementTrace:
    index: Dims
    stages: tuple[TraceRow, ...]
    digits: Digits = field(repr=False, compare=False)  # prints a value as the stages do

    @property
    def stored(self) -> float:
        """What dst holds in the end."""
        return self.stages[-1].value


def _one(values: np.ndarray) -> float:
    return float(np.ravel(values).astype(np.float64)[0])


def follow(sample: Sample, index: Dims) -> ElementTrace:
    descriptor, at = sample.descriptor, tuple(range(i, i + 1) for i in index)
    with np.errstate(all="ignore"):
        later = descriptor.outer_scales + ["bia"] * sample.has("bia")
        bare = sample.without(later)
        drafts = [_product(bare, at)] if descriptor.is_contraction else [*_operation(bare, at)]
        drafts += _finish(sample, at, later)
        x = sample.result(at)
        for step in steps(sample, at):
            before, x = _one(x), step.apply(x)
            drafts.append(_after(sample, at, step, before, _one(x)))
    drafts += _conversion(descriptor.output.md.dtype, x)
    digits = Digits([draft.calculation for draft in drafts])
    return ElementTrace(index, tuple(draft.printed(digits) for draft in drafts), digits)


def _given(name: str, words: str, value: float, rule: str) -> _Draft:
    return _Draft(name, words, Calculation((), value), rule)


def _binary(name: str, alg: str, terms: Sequence[float], result: float, rule: str) -> _Draft:
    """The terms are x, y and the condition of a select."""
    places = {"x": "{0}", "y": "{1}", "condition": "{2}", "*": TIMES}
    words = re.sub(r"\w+|\*", lambda word: places.get(word[0], word[0]), BINARY[alg])
    redo = None if alg == "select" else functools.partial(functions.binary, alg)
    return _Draft(name, words, Calculation(terms, result, redo), rule)


def _eltwise(name: str, op: EltwiseOp, x: float, result: float) -> _Draft:
    algorithm = ELTWISE[op.alg]
    used = zip(("alpha", "beta"), (op.alpha, op.beta), algorithm.typical, strict=False)
    parameters = (f"{word} = {format_exactly(value)}" for word, value, _ in used)
    rule = f"{op.alg}(x) = {', '.join([algorithm.formula, *parameters])}"
    redo = functools.partial(functions.eltwise, op.alg, alpha=op.alpha, beta=op.beta)
    return _Draft(name, op.alg + "({})", Calculation((x,), result, redo), rule, op)


def _read_once(descriptor: Descriptor, index: Dims) -> dict[str, Window]:
    """The input tensors of which this element reads just one at its own index, and where."""
    result, found = Indexed(descriptor, descriptor.output.name), {}
    sources = descriptor.sources_of(result.name)
    for own in descriptor.tensors:
        if own.name in sources and not own.is_output and own.md.count:
            parts = Link(result, Indexed(descriptor, own.name))(index)
            if all(len(part) == 1 for part in parts):
                found[own.name] = tuple(range(part[0], part[0] + 1) for part in parts)
    return found


def _source(sample: Sample, name: str, at: Window) -> Iterator[_Draft]:
    value, dtype = _one(sample.raw(name, at)), sample.descriptor.args[name].md.dtype
    yield _given(name, f"stored as {dtype}", value, f"The element of {name} that this one reads.")
    if sample.has(zero_point := f"zero_points.{name}"):
        terms, value = (value, _one(sample(zero_point, at))), _one(sample.shifted(name, at))
        yield _binary(zero_point, "sub", terms, value, "A source's zero point is subtracted first.")
    if sample.has(scale := f"scales.{name}") and scale not in sample.descriptor.outer_scales:
        terms, value = (value, _one(sample(scale, at))), _one(sample.dequantized(name, at))
        yield _binary(scale, "mul", terms, value, "A source's scale multiplies: it dequantizes.")


def _operation(sample: Sample, at: Window) -> Iterator[_Draft]:
    """The sources, then the operation: in its own steps, or else in one."""
    descriptor, result = sample.descriptor, _one(sample.result(at))
    alg, workings = descriptor.alg or "", list(descriptor.workings(sample, at))
    read = _read_once(descriptor, tuple(part[0] for part in at))
    for name, own in read.items():
        if all(working.name != name for working in workings):
            yield from _source(sample, name, own)
    inputs = [_one(sample.dequantized(name, own)) for name, own in read.items()]
    if workings:
        for name, arithmetic, terms, value, rule, redo in workings:
            yield _Draft(name, arithmetic, Calculation(terms, value, redo), rule)
    elif alg in ELTWISE and len(inputs) == 1:
        alpha, beta = (float(descriptor.parameters.get(name, 0)) for name in ("alpha", "beta"))
        yield _eltwise(alg, EltwiseOp(alg, alpha, beta), inputs[0], result)
    elif alg in BINARY and len(inputs) > 1 and not descriptor.is_backward:
        rule = f"The primitive itself: {BINARY[alg]}, in {descriptor.compute_type}."
        yield _binary(alg, alg, inputs, result, rule)
    elif not descriptor.only_moves:
        sources = descriptor.sources_of(descriptor.output.name)
        rule = f"The primitive itself, in {descriptor.compute_type}."
        if rows := [name for name, by_rows in sources.items() if by_rows]:
            along = ", ".join(descriptor.index_map.reduced)
            rule += f" It reads {', '.join(rows)} all along {along}."
        name = alg or descriptor.kind
        words = f"{name}({', '.join(own for own in sources if '.' not in own)})"
        if descriptor.is_backward:
            name, words = "gradient", f"back through {name}"
        yield _given(name, words, result, rule)


def _product(sample: Sample, at: Window) -> _Draft:
    descriptor = sample.descriptor
    first, second = (own.name for own in descriptor.tensors[:2])

    def factor(name: str) -> str:
        is_scaled = sample.has(scale := f"scales.{name}") and scale not in descriptor.outer_scales
        words = f"({name} - zp)" if sample.has(f"zero_points.{name}") else name
        return words + f" {TIMES} scale" * is_scaled

    words = f"sum of {descriptor.index_map.depth:,} of {factor(first)} {TIMES} {factor(second)}"
    rule = f"A row of {first} times a column of {second}, summed in {descriptor.accumulator}."
    return _given(descriptor.kind, words, _one(sample.result(at)), rule)


def _finish(sample: Sample, at: Window, later: list[str]) -> Iterator[_Draft]:
    """The scales and the bias that the operation applies to its own result."""
    value = _one(sample.without(later).result(at)) if later else 0
    for place, name in enumerate(later):
        alg, rule = "mul", "This scale multiplies the operation's result, not its source."
        if name == "bia":
            alg, rule = "add", "The bias is added after the scales, so it is not scaled."
        points = Points.behind(sample, sample.descriptor.output.name, at)
        terms = value, _one(points.gathered(name, sample))
        value = _one(sample.without(later[place + 1 :]).result(at))
        yield _binary(name, alg, terms, value, rule)


def _after(sample: Sample, at: Window, step: PostStep, x: float, result: float) -> _Draft:
    name, op, dropout = step.name, step.op, sample.descriptor.attributes.dropout
    if isinstance(op, EltwiseOp):
        return _eltwise(f"{name} {op.alg}", op, x, result)
    if isinstance(op, SumOp):
        return _sum(f"{name} sum", op, x, _one(sample.old_dst(op, at)), result)
    if name == "dropout.mask":
        rule = "What is kept is divided by 1 - p."
        if _one(step.apply(np.ones(1, sample.real))) == 0:
            return _given("dropout", "dropped", result, rule)
        kept = _binary("dropout", "mul", (x, float(dropout.scale)), result, rule)
        return kept._replace(arithmetic=f"kept: {kept.arithmetic}")
    if name == "rounding.seed":
        rule = "The nearer neighbour is the likelier one."
        return _Draft("stochastic", "{} up or down at random", Calculation((x,), result), rule)
    terms = x, _one(sample(name, at))
    if isinstance(op, BinaryOp):
        rule = f"{BINARY[op.alg]}, where y comes from the operand {name}"
        return _binary(f"{name} {op.alg}", op.alg, terms, result, rule)
    if op:
        name, rule = f"{name} prelu", "x if x > 0 else x * its weight"
        if x > 0:
            return _Draft(name, "{} is positive", Calculation((x,), result), rule)
        return _binary(name, "mul", terms, result, rule)
    if name == "scales.dst":
        rule = "The scale of dst divides, after the post-ops: it quantizes."
        return _binary(name, "div", terms, result, rule)
    return _binary(name, "add", terms, result, "The zero point of dst is added last.")


def _sum(name: str, op: SumOp, x: float, old: float, result: float) -> _Draft:
    words = "{0} + " + f"{{1}} {TIMES} " * (op.scale != 1)
    words += "({2} - {3})" if op.zero_point else "{2}"
    terms = x, float(op.scale), old, float(op.zero_point)
    calculation = Calculation(terms, result, lambda x, scale, old, zero: x + scale * (old - zero))
    return _Draft(name, words, calculation, "x + scale * (what dst held - zero point)")


def _conversion(dtype: DataType, x: np.ndarray) -> Iterator[_Draft]:
    exact, stored = _one(x), _one(dtype.convert(x))
    ends = float(dtype.lowest), float(dtype.highest)
    if dtype.is_integer:
        rounded = float(np.rint(exact))
        rule = "An integer type rounds to the nearest; a tie goes to the even one."
        yield _Draft("round", "{} to the nearest", Calculation((exact,), rounded, np.rint), rule)
        words = ("within" if rounded == stored else "outside") + " {} to {}"
        words += ", so the last f32 inside" * (stored not in (rounded, *ends))
        words = "no integer stands for nan" if np.isnan(exact) else words
        rule = "What does not fit stops at the end of the range. It does not wrap around."
        yield _Draft(f"saturate to {dtype}", words, Calculation((*ends, rounded), stored), rule)
        return
    if stored == exact or np.isnan(exact):
        words = "nothing is lost"
    elif dtype.lowest <= exact <= dtype.highest:
        words = f"rounding is off by {stored - exact:.2g}"
    else:
        words = "outside {} to {}"
    rule = f"{dtype} keeps {dtype.mantissa_bits + 1} significant bits."
    yield _Draft(f"store as {dtype}", words, Calculation((*ends, exact), stored), rule)
