"""Turning a formula into instructions."""

from collections.abc import Callable, Iterable, Sequence

from primlab.codegen.algorithms import algorithm_named
from primlab.codegen.conversions import decode, encode, real_type, rounded_at_random
from primlab.codegen.ir import I32, I64, Emitter, Value
from primlab.memory.dtypes import DataType
from primlab.ops.formula import (
    Apply,
    Constant,
    Earlier,
    Formula,
    Load,
    Parameter,
    RoundedAtRandom,
    Term,
    Uniform,
)


class Evaluation:
    """The values of terms at one element, or one vector of elements. Each is computed once.

    `load` gives an operand's code, and `supply` a term that the kernel works out, such as a total.
    Random numbers need the logical `index`. Parameters are f64 scalars.
    """

    def __init__(
        self,
        e: Emitter,
        real: DataType,
        parameters: Sequence[Value],
        load: Callable[[Load], Value],
        supply: Callable[[Term], Value] | None = None,
        index: Callable[[], Value] | None = None,
    ) -> None:
        self._e, self._real, self._parameters = e, real_type(real), parameters
        self._load, self._supply, self._index = load, supply, index
        self._known: dict[int, Value] = {}
        self._staged: list[Value] = []

    def knowing(self, values: Iterable[tuple[Term, Value]]) -> "Evaluation":
        """Take these terms as computed already, such as those that hold for a whole row."""
        self._known |= {id(term): value for term, value in values}
        return self

    def __call__(self, term: Term) -> Value:
        if id(term) not in self._known:
            self._known[id(term)] = self._compute(term)
        return self._known[id(term)]

    def stores(self, formula: Formula) -> list[Value]:
        """The code to write for each store."""
        if formula.is_exact:
            term = formula.stores[0].term
            return [self._load(term) if isinstance(term, Load) else self._supplied(term)]
        for term, dtype in formula.stages:
            self._staged.append(decode(encode(self(term), dtype), dtype, self._real))
        return [encode(self(store.term), store.dtype) for store in formula.stores]

    def _supplied(self, term: Term) -> Value:
        assert self._supply is not None
        return self._supply(term)

    def _uniform(self, seed: Value) -> Value:
        assert self._index is not None
        return (_philox(self._index(), seed) >> 8).to(I32).to(self._real) * 2.0**-24

    def _compute(self, term: Term) -> Value:
        match term:
            case Load(_, dtype):
                return decode(self._load(term), dtype, self._real)
            case Parameter(place):
                return self._parameters[place].to(self._real)
            case Constant(value):
                return self._e.constant(value, self._real)
            case Earlier(place):
                return self._staged[place]
            case Apply(algorithm, inputs):
                return algorithm_named(algorithm)(*map(self, inputs))
            case Uniform(seed):
                return self._uniform(self._parameters[seed.place].to(I64))
            case RoundedAtRandom(dtype, (x, seed)):
                share = self._uniform(self._load(seed).to(I64, signed=False))
                return rounded_at_random(self(x), dtype, share)
        return self._supplied(term).to(self._real)


def evaluate(
    e: Emitter,
    formula: Formula,
    parameters: Sequence[Value],
    load: Callable[[Load], Value],
    total: Callable[[], Value] | None = None,
    index: Callable[[], Value] | None = None,
) -> list[Value]:
    """The code for each store of a map, or of a contraction with its `total`."""
    supply = (lambda _: total()) if total else None
    return Evaluation(e, formula.real, parameters, load, supply, index).stores(formula)


def _philox(counter: Value, seed: Value) -> Value:
    """The first word of Philox4x32-10. Counter, seed and result are 64-bit integers."""
    low = 0xFFFFFFFF
    words = [counter & low, counter >> 32, counter & 0, counter & 0]
    for step in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            (second >> 32) ^ words[1] ^ ((seed + step * 0x9E3779B9) & low),
            second & low,
            (first >> 32) ^ words[3] ^ (step * 0xBB67AE85 & low),
            first & low,
        ]
    return words[0]
