"""A pass's arithmetic on a fragment: folding it, merging with the other threads, and the stores.

Lists of states, pivots and totals have an entry for each of the thread's rows.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence

from primlab.codegen import reducers
from primlab.codegen.evaluation import Evaluation
from primlab.codegen.ir import Value, Variable
from primlab.codegen.reducers import State
from primlab.engines.cuda.reduce.fragments import Fragment, Run
from primlab.engines.cuda.reduce.groups import Combine, ThreadGroups
from primlab.ops.formula import Fold, Load, Term


def empty(fragment: Fragment) -> list[State]:
    state = reducers.empty(fragment.e, fragment.structure.reducer, fragment.real)
    return [state] * len(fragment.rows)


def _row_evaluation(fragment: Fragment, row: int, state: State) -> Evaluation:
    formula = fragment.structure.formula

    def index() -> Value:
        assert formula.numbering is not None
        return fragment.row_offset(formula.numbering, row)

    load = fragment.row_codes[row].__getitem__
    return Evaluation(fragment.e, formula.real, fragment.parameters, load, state.supply, index)


def row_values(
    fragment: Fragment, terms: Iterable[Term], states: Sequence[State]
) -> list[list[tuple[Term, Value]]]:
    """For each row, the parts of some terms that are the same for all its elements."""
    parts = reducers.row_terms(terms, fragment.structure.reducer)
    evaluations = (_row_evaluation(fragment, *pair) for pair in enumerate(states))
    return [[(part, value_of(part)) for part in parts] for value_of in evaluations]


class Turn:
    """The runs that a thread holds at one time. What a fold computes, a store uses again."""

    def __init__(self, fragment: Fragment, runs: Iterable[Run]) -> None:
        self.fragment, self.runs = fragment, list(runs)
        self.words: dict[Load, list[list[Value]]] = {}  # of each run
        self._values = [self._evaluations(place, run) for place, run in enumerate(self.runs)]

    def read(self, loads: Iterable[Load]) -> None:
        """Start these for all the runs. Other loads wait until a run needs them."""
        for load in loads:
            if load not in self.words:
                self.words[load] = [self.fragment.words(load, run) for run in self.runs]

    def _evaluations(self, place: int, run: Run) -> list[Evaluation]:
        fragment, formula = self.fragment, self.fragment.structure.formula

        @functools.cache
        def codes(load: Load) -> list[Value]:
            words = self.words[load][place] if load in self.words else fragment.words(load, run)
            return fragment.codes(load, run, words)

        def evaluation(i: int) -> Evaluation:
            def index() -> Value:
                assert formula.numbering is not None
                return fragment.offsets(formula.numbering, run)[i]

            def load(term: Load) -> Value:
                of_row = fragment.row_codes[run.rows[i]]
                return of_row[term] if term in of_row else codes(term)[i]

            return Evaluation(fragment.e, formula.real, fragment.parameters, load, index=index)

        return list(map(evaluation, range(len(run.rows))))

    def _know(self, known: Sequence[list[tuple[Term, Value]]]) -> None:
        for run, values in zip(self.runs, self._values, strict=True):
            for row, value_of in zip(run.rows, values, strict=True):
                value_of.knowing(known[row])

    def counts(self) -> list[Value]:
        e, real = self.fragment.e, self.fragment.real
        counts = [state.count for state in empty(self.fragment)]
        for run in self.runs:
            for row, places in _by_row(run):
                counts[row] += e.where(run.is_inside, e.constant(len(places), real), 0)
        return counts

    def folded(self, folds: Sequence[Fold], states: Sequence[State]) -> list[list[Value]]:
        """The thread's own totals for each row, measured from the pivots of some states."""
        self._know(row_values(self.fragment, (fold.term for fold in folds), states))
        return list(map(list, zip(*map(self._totals, folds), strict=True)))

    def _totals(self, fold: Fold) -> list[Value]:
        e, step = self.fragment.e, functools.partial(reducers.step, fold)
        start = reducers.start(fold, self.fragment.real)
        is_masked = fold.op not in ("max", "min")  # which a repeated element does not change
        parts: list[list[Value]] = [[] for _ in self.fragment.rows]
        for run, values in zip(self.runs, self._values, strict=True):
            for row, places in _by_row(run):
                part = functools.reduce(step, (values[i](fold.term) for i in places))
                parts[row].append(e.where(run.is_inside, part, start) if is_masked else part)
        if fold is self.fragment.structure.reducer.pivot:  # whose max is never -inf
            parts = [[e.constant(start, self.fragment.real), *own] for own in parts]
        return [functools.reduce(step, own) for own in parts]

    def states(self, *, of_group: bool = False) -> list[State]:
        """Of the thread's own elements, or of those of its whole group if that holds the rows."""
        fragment, reducer = self.fragment, self.fragment.structure.reducer
        self.read(fragment.structure.folded_loads)
        states = empty(fragment)
        counts = [fragment.grid.length.to(fragment.real)] * len(states)
        counts = counts if of_group else self.counts()

        def totals(folds: Sequence[Fold], first_slot: int) -> list[list[Value]]:
            own = self.folded(folds, states)
            groups = fragment.grid.groups
            return _combined(fragment, groups, own, _steps(folds), first_slot) if of_group else own

        if reducer.pivot:
            pairs = zip(counts, totals([reducer.pivot], len(reducer.folds)), strict=True)
            states = [State(n, _pivot(reducer.pivot, total, n), ()) for n, (total,) in pairs]
        pivots = (state.pivot for state in states)
        return list(map(State, counts, pivots, totals(reducer.folds, 0)))

    def write(self, known: Sequence[list[tuple[Term, Value]]]) -> None:
        """The stores that have a value for each element, given the `row_values` of their terms."""
        structure = self.fragment.structure
        formula = structure.formula._replace(stores=structure.element_stores)
        self.read(structure.stored_loads)
        self._know(known)
        for run, values in zip(self.runs, self._values, strict=True):
            codes = zip(*(value_of.stores(formula) for value_of in values), strict=True)
            for store, own in zip(formula.stores, codes, strict=True):
                self.fragment.store(store.operand, run, list(own))


def write_rows(fragment: Fragment, states: Sequence[State]) -> None:
    """The stores that have one value for a row. Its first thread makes them."""
    structure = fragment.structure
    formula = structure.formula._replace(stores=structure.row_stores)
    is_first = fragment.member.equals(0) & fragment.part.equals(0)
    for row, state in enumerate(states) if formula.stores else ():
        with fragment.e.when(is_first & fragment.is_real[row]):
            codes = _row_evaluation(fragment, row, state).stores(formula)
            for (operand, *_), code in zip(formula.stores, codes, strict=True):
                fragment.buffers[operand].set_element(fragment.row_offset(operand, row), code)


def _by_row(run: Run) -> list[tuple[int, list[int]]]:
    """The places in a run, for each row that it has elements of."""
    rows = itertools.groupby(range(len(run.rows)), run.rows.__getitem__)
    return [(row, list(places)) for row, places in rows]


def _steps(folds: Iterable[Fold]) -> list[Combine]:
    return [functools.partial(reducers.step, fold) for fold in folds]


def _pivot(fold: Fold, total: Value, count: Value) -> Value:
    return total if fold.op == "max" else total * (1 / count.at_least(1))


def _combined(
    fragment: Fragment,
    groups: ThreadGroups,
    rows: Sequence[Sequence[Value]],
    ops: Sequence[Combine],
    first_slot: int,
) -> list[list[Value]]:
    """Some values of each row, over the thread group. Each use has slots of its own."""
    pairs = [pair for values in rows for pair in zip(values, ops, strict=True)]
    results = iter(groups.combined(fragment.e, pairs, first_slot * len(rows)))
    return [[next(results) for _ in ops] for _ in rows]


def merged_in_group(
    fragment: Fragment, groups: ThreadGroups, states: Sequence[State]
) -> list[State]:
    """The members find a common pivot first, so that each moves its totals only once."""
    structure, reducer = fragment.structure, fragment.structure.reducer
    counts, pivots = [state.count for state in states], [state.pivot for state in states]
    totals = [state.totals for state in states]

    def over_group(values: Iterable[Value], op: Combine, slot: int) -> list[Value]:
        return [x for (x,) in _combined(fragment, groups, [[x] for x in values], [op], slot)]

    if structure.is_counted:
        counts = over_group(counts, operator.add, len(reducer.terms))
    if pivot := reducer.pivot:
        own = (s.pivot if pivot.op == "max" else s.pivot * s.count for s in states)
        found = over_group(own, _steps([pivot])[0], len(reducer.folds))
        pivots = list(map(functools.partial(_pivot, pivot), found, counts))
        move = functools.partial(reducers.moved, reducer, fragment.parameters)
        totals = list(map(move, states, pivots))
    return list(
        map(State, counts, pivots, _combined(fragment, groups, totals, _steps(reducer.folds), 0))
    )


class Running:
    """The states of what a thread has seen so far in a loop."""

    def __init__(self, fragment: Fragment) -> None:
        self._fragment = fragment
        self._rows = [list(map(Variable, flat(state))) for state in empty(fragment)]

    @property
    def states(self) -> list[State]:
        return [state_of([variable.value for variable in row]) for row in self._rows]

    def merge(self, others: Sequence[State]) -> None:
        reducer, parameters = self._fragment.structure.reducer, self._fragment.parameters
        for row, state, other in zip(self._rows, self.states, others, strict=True):
            merged = reducers.merged(reducer, parameters, state, other)
            for variable, value in zip(row, flat(merged), strict=True):
                variable.value = value


def flat(state: State) -> list[Value]:
    return [state.count, state.pivot, *state.totals]


def state_of(values: Sequence[Value]) -> State:
    return State(values[0], values[1], values[2:])
