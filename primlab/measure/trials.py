"""Inputs that find the faults which seeded data hides.

Seeded values are small and have few bits, so they survive fp8 and never overflow exp. A kernel is
also tried on values that use every bit of their type, and on values of very different sizes.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from primlab.check.execution import Check, Runnable, check
from primlab.measure.buffers import Buffers
from primlab.measure.contender import Contender, Runner
from primlab.memory.buffer import Memory, fill_repeating
from primlab.memory.dims import Dims, Window, shape_of, windows
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument, Domain
from primlab.ops.descriptor import Descriptor
from primlab.runtime import seeded

_PERIOD = 65_521  # a prime, so that a wrong stride does not land on the same values
_WIDEST = 11  # exp overflows in any type at 2 to this power, which f16 still holds
_STRETCH = 16  # a long sum keeps this many terms in a row, at each of four places
_LONG_ROW = 4096  # elements
_EFFORT = 1 / 8  # of the check on seeded data


class Trial(NamedTuple):
    name: str
    draw: Callable[[np.random.Generator, DataType], np.ndarray]


def _full_mantissas(random: np.random.Generator, dtype: DataType) -> np.ndarray:
    if not dtype.is_integer:
        return random.uniform(-2, 2, _PERIOD)
    return random.integers(
        max(int(dtype.lowest), -4096), min(int(dtype.highest), 4096) + 1, _PERIOD
    )


def _wide_range(random: np.random.Generator, dtype: DataType) -> np.ndarray:
    lowest, highest = (0, min(dtype.bits, 30)) if dtype.is_integer else (-_WIDEST, _WIDEST)
    values = random.choice((-1, 1), _PERIOD) * 2 ** random.uniform(lowest, highest, _PERIOD)
    values[0] = 0.9 * 2**highest  # so that even a tiny tensor has a large value
    return values.clip(dtype.lowest, dtype.highest)


def _large_mean(random: np.random.Generator, dtype: DataType) -> np.ndarray:
    """These fail a variance taken as E[x²] - E[x]², in which all the digits cancel."""
    mean = 0 if dtype.is_integer else 2 ** (dtype.mantissa_bits // 2 + 1)
    return mean + _full_mantissas(random, dtype)


def _large_values(random: np.random.Generator, dtype: DataType) -> np.ndarray:
    values = _full_mantissas(random, dtype) * 2 ** (_WIDEST - 1)
    return values.clip(dtype.lowest, dtype.highest)


TRIALS = Trial("full mantissas", _full_mantissas), Trial("a wide range", _wide_range)
LARGE_MEAN = Trial("a large mean", _large_mean)
_LARGE_VALUES = Trial("large values", _large_values)


def _trials_for(descriptor: Descriptor) -> tuple[Trial, ...]:
    """A norm also gets a large mean. A long row of one gets no wide range, since even a correct
    running sum of so many squares drops the small ones."""
    if not descriptor.measures_spread:
        return TRIALS
    is_long = descriptor.index_map.depth > _LONG_ROW
    return TRIALS[0], _LARGE_VALUES if is_long else TRIALS[1], LARGE_MEAN


def _values(
    name: str, dtype: DataType, trial: Trial, shrink: int = 1, domain: Domain = "any"
) -> np.ndarray:
    random = seeded.generator(name)
    is_scale = name.startswith("scales.") or domain == "positive"
    drawn = random.uniform(0.25, 2, _PERIOD) if is_scale else trial.draw(random, dtype)
    values = dtype.convert(drawn if shrink == 1 else np.trunc(drawn / shrink))
    return np.resize(values[values.astype(np.float64) != 0], _PERIOD)  # they may be divisors


def _kept_terms(dims: Dims, along: Dims) -> Iterator[Window]:
    """A few stretches of each row. The error that a sum is allowed grows with its terms, and would
    hide a loss of precision in a long one."""
    longest = max(along, key=dims.__getitem__)
    shape = [
        min(n, _STRETCH if d == longest else 1) if d in along else n for d, n in enumerate(dims)
    ]
    for share in np.linspace(0, 1, 4):
        starts = [int(share * (size - kept)) for size, kept in zip(dims, shape, strict=True)]
        for window in windows(tuple(shape)):
            yield tuple(
                range(at + p.start, at + p.stop) for at, p in zip(starts, window, strict=True)
            )


def _is_long_sum(descriptor: Descriptor, argument: Argument) -> bool:
    """Whether each element of the result sums many of this tensor's, which is the one to thin.

    That is the first whose rows lie along whole dims: a window would slide over what is kept.
    """
    index_map = descriptor.index_map

    def has_plain_rows(name: str) -> bool:
        return all(index_map.indices[name][d].is_plain for d in index_map.row_dims(name))

    is_sum = not index_map.row_dims(descriptor.output.name) and np.isfinite(index_map.fill)
    summed = (own.name for own in descriptor.tensors[: 1 + descriptor.is_contraction])
    is_thinned = argument.name == next(filter(has_plain_rows, summed), None)
    return is_sum and is_thinned and not argument.md.encoding and index_map.depth > 4 * _STRETCH


def _memory(
    descriptor: Descriptor, argument: Argument, trial: Trial, common: float | None, shrink: int
) -> Memory:
    name, md, index_map = argument.name, argument.md, descriptor.index_map
    memory = seeded.sparse(md, name) if md.encoding else Memory(md)
    if not argument.is_input:
        return memory
    if common is not None:
        memory.fill(np.broadcast_to(common, md.dims))
    elif argument.domain == "condition" or name.startswith(("rounding", "zero_points")):
        seeded.fill(memory, name, argument.domain)
    else:
        values = _values(name, md.dtype, trial, shrink if name == "wei" else 1, argument.domain)
        if _is_long_sum(descriptor, argument):
            _fill_thinned(memory, values, index_map.fill, index_map.row_dims(name))
        else:
            fill_repeating(memory.parts[0] if md.encoding else memory, values)
    return memory


def _fill_thinned(memory: Memory, values: np.ndarray, neutral: float, along: Dims) -> None:
    """Most terms of each sum are `neutral`. Each kept stretch starts elsewhere in the values."""
    fill_repeating(memory, np.full(_PERIOD, neutral))
    for place, window in enumerate(_kept_terms(memory.md.dims, along)):
        memory.write(window, np.resize(np.roll(values, -1009 * place), shape_of(window)))


class Candidate(NamedTuple):
    """A kernel on trial."""

    descriptor: Descriptor
    common_values: Mapping[str, float]
    bind: Callable[[Mapping[str, Memory]], Runnable]
    precision: DataType | None = None
    may_saturate: bool = False  # a library that adds pairs of int8 products in 16 bits

    def _check(self, trial: Trial, shrink: int = 1) -> Check:
        descriptor = self.descriptor
        memories = {
            name: _memory(descriptor, argument, trial, self.common_values.get(name), shrink)
            for name, argument in descriptor.args.items()
        }
        if descriptor.overwritten:
            memories[descriptor.output.name] = memories[descriptor.overwritten]
        return check(self.bind(memories), self.precision, effort=_EFFORT)

    def verdict(self) -> Check:
        """The first trial that it fails, or else the last. One that passes may have a message."""
        weights = self.descriptor.args.get("wei")
        may_saturate = self.may_saturate and weights and weights.md.dtype.is_integer
        caveat = ""
        for trial in _trials_for(self.descriptor):
            verdict = self._check(trial)
            if not verdict.passed and may_saturate and (retry := self._check(trial, 2)).passed:
                verdict, caveat = retry, "right only for weights of 7 bits: larger sums saturate"
            if not verdict.passed:
                return verdict._replace(message=f"on inputs with {trial.name}, {verdict.message}")
        return verdict._replace(message=caveat)


def try_out(contender: Contender) -> tuple[Check, float]:
    """Its verdict on the trials, and the seconds that it took to compile for the first."""
    seconds = []

    def bind(memories: Mapping[str, Memory]) -> Runner:
        runner = Buffers().bind(contender, memories)
        seconds.append(runner.compile_seconds)
        return runner

    if not contender.faces_trials:
        bind({})()  # so that one that cannot run leaves before the race
        return Check(0, 0, 0), seconds[0]
    common = contender.problem._common_values()
    candidate = Candidate(
        contender.descriptor, common, bind, contender.precision, contender.may_saturate
    )
    verdict = candidate.verdict()
    if not verdict.passed and contender.inputs:  # it may be meant for such values only
        verdict = Check(0, 0, 0, f"it is right on your inputs, but {verdict.message}")
    elif verdict.passed and (note := contender.accuracy_note()):
        verdict = verdict._replace(message=note)
    return verdict, seconds[0]
