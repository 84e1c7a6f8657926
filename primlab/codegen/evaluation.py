"""Turning a formula into instructions."""

from collections.abc import Callable, Sequence

from primlab.codegen.algorithms import ALGORITHMS
from primlab.codegen.approximations import philox
from primlab.codegen.conversions import decode, encode, real_type, rounded_at_random
from primlab.codegen.formula import (
    Apply,
    Earlier,
    Formula,
    Load,
    Parameter,
    RoundedAtRandom,
    Term,
    Uniform,
)
from primlab.codegen.ir import I32, I64, Value


def evaluate(
    formula: Formula,
    parameters: Sequence[Value],
    load: Callable[[Load], Value],
    total: Callable[[], Value] | None = None,
    index: Callable[[], Value] | None = None,
) -> list[Value]:
    """The code to write for each store of the formula.

    `load` gives an operand's code. A matmul or softmax gives its `total`. Random numbers need the
    logical `index`. Parameters are f64 scalars.
    """
    real = real_type(formula.real)
    known: dict[int, Value] = {}
    staged: list[Value] = []

    def uniform(seed: Value) -> Value:
        assert index is not None
        return (philox(index(), seed) >> 8).to(I32).to(real) * 2.0**-24

    def compute(term: Term) -> Value:
        if isinstance(term, Load):
            return decode(load(term), term.dtype, real)
        if isinstance(term, Parameter):
            return parameters[term.place].to(real)
        if isinstance(term, Earlier):
            return staged[term.place]
        if isinstance(term, Apply):
            return ALGORITHMS[term.algorithm](*map(value_of, term.inputs))
        if isinstance(term, Uniform):
            return uniform(parameters[term.seed.place].to(I64))
        if isinstance(term, RoundedAtRandom):
            x, seed = term.inputs
            share = uniform(load(seed).to(I64, signed=False))
            return rounded_at_random(value_of(x), term.dtype, share)
        assert total is not None
        return total().to(real)

    def value_of(term: Term) -> Value:
        if id(term) not in known:
            known[id(term)] = compute(term)
        return known[id(term)]

    if formula.is_exact:
        term = formula.stores[0].term
        if isinstance(term, Load):
            return [load(term)]
        assert total is not None
        return [total()]
    for term, dtype in formula.stages:
        staged.append(decode(encode(value_of(term), dtype), dtype, real))
    return [encode(value_of(store.term), store.dtype) for store in formula.stores]
