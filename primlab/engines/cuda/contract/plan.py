"""Planning a contraction: the calls that repack factors, multiply them and add up slices of K."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from primlab.engines.cuda.calls import Call, parameters_of
from primlab.engines.cuda.card import Card
from primlab.engines.cuda.contract.compensation import (
    EXCESS,
    compensated,
    varies_by_pixel,
    without_zero_points,
)
from primlab.engines.cuda.contract.epilogue import Ending
from primlab.engines.cuda.contract.factors import multiplied_types, panels_of, why_repacked
from primlab.engines.cuda.contract.mma import Mma
from primlab.engines.cuda.contract.operands import Nest, Operands
from primlab.engines.cuda.contract.outline import blocking_of
from primlab.engines.cuda.contract.repacking import repacked, with_weights_laid_out
from primlab.engines.cuda.contract.scratch import Scratch
from primlab.engines.cuda.contract.split import bare_totals, split
from primlab.engines.cuda.contract.tiled import Tiled
from primlab.engines.cuda.contract.tiling import Chooser
from primlab.engines.cuda.contract.unpack.plan import Unpack, has_packed_weights, unpacked_types
from primlab.engines.cuda.contract.warp import first_of_ending
from primlab.engines.cuda.contract.wgmma import Wgmma
from primlab.engines.cuda.map.plan import Map
from primlab.engines.knobs import Extent, Knobs
from primlab.engines.outline import Outline, WarpAccess
from primlab.ops.contraction import Contraction
from primlab.ops.program import Program

Multiplier = Unpack | Wgmma | Mma | Tiled
TensorCores = type[Unpack | Wgmma | Mma]


class Contract:
    """With no `tensor_cores`, it is the tiled kernel."""

    def __init__(
        self,
        descriptor: Contraction,
        program: Program,
        card: Card,
        tensor_cores: TensorCores | None,
        knobs: Knobs | None = None,
    ) -> None:
        self._knobs = knobs or Knobs()
        if tensor_cores:
            tensor_cores.require(card)
        self.descriptor, self.card = with_weights_laid_out(descriptor, tensor_cores is Unpack), card
        self.program, self._tensor_cores = program, tensor_cores
        self.facts: dict[str, str] = {}
        self.calls: tuple[Call, ...] = ()
        self.scratch_bytes = 0
        self._copies: dict[str, Map] = {}
        self._matmuls: list[tuple[Multiplier, Ending]] = []
        if descriptor.output.md.count:
            self._plan()

    def _plan(self) -> None:
        nest, program, scratch = Nest.of(self.descriptor), self.program, Scratch()
        if self._tensor_cores:
            if self._tensor_cores is Unpack:
                dtypes = unpacked_types(self.descriptor, self.card)
                nest = replace(nest, may_mirror=False, across=(4, 8))
            else:
                dtypes = multiplied_types(self.descriptor, self.card)
            nest, self._copies, scratch = repacked(nest, program, dtypes, self.card)
            for name, own in self._copies.items():
                self.calls += own.calls
                given = self.descriptor.args[name].md.dtype
                self.facts[f"{name} is repacked"] = why_repacked(given, dtypes[name])
            if varies_by_pixel(nest, program):
                first, nest = without_zero_points(nest, scratch)
                sums = Program(bare_totals(self.descriptor.accumulator), program.operands[:1], ())
                for operands in first.matmuls(sums):
                    self._multiply(self._multiplier(nest, operands, None, Knobs()), sums, scratch)
                program = program._replace(operands=(*program.operands, EXCESS))
        phases, multipliers = list(nest.matmuls(program)), {}
        # The longest sum is planned first, and so has the knobs.
        for place in sorted(range(len(phases)), key=lambda place: -phases[place].shape.k):
            multipliers[place] = self._multiplier(
                nest, phases[place], self._tensor_cores, self._knobs
            )
        self._matmuls = [
            self._multiply(own, program, scratch) for _, own in sorted(multipliers.items())
        ]
        multiplier, self._nest = self._largest[0], nest
        tile, slices = multiplier.tiling[:2]
        if nest.sliding:
            self.facts["matmul (M x N x K)"] = "x".join(map(str, multiplier.operands.shape[1:]))
        if self._matmuls[1:]:
            self.facts["phases of the stride"] = str(len(self._matmuls))
        self.facts |= {"tile (M x N x K)": str(tile), "slices of K": str(slices)}
        self.facts |= multiplier.facts

    def _multiplier(
        self, nest: Nest, operands: Operands, tensor_cores: TensorCores | None, knobs: Knobs
    ) -> Multiplier:
        shape, total = operands.shape, self.descriptor.accumulator
        extents = tuple(map(Extent, nest.axes[1:], shape[1:]))
        chooser = Chooser(shape, total, self.card, knobs.claim(), extents)
        if not (tensor_cores and shape.k):  # a phase may meet no tap
            return Tiled(operands, chooser)
        panels = panels_of(operands, nest.across)
        if issubclass(tensor_cores, Unpack):
            return Unpack(self.descriptor, operands, panels, chooser)
        return tensor_cores(operands, panels, chooser)

    def _multiply(
        self, multiplier: Multiplier, program: Program, taken: Scratch
    ) -> tuple[Multiplier, Ending]:
        operands = multiplier.operands
        card, total, parameters = self.card, self.descriptor.accumulator, parameters_of(program)
        scratch = copy.copy(taken)  # what this matmul adds is free again for the next
        ending = Ending(program.formula, operands.ending, operands.numbering, parameters, total)
        if isinstance(multiplier, Wgmma | Mma):
            ending, sums = compensated(ending, operands, multiplier.panels, scratch, card)
            self.calls += tuple(sums)
        if (slices := multiplier.tiling.slices) == 1:
            self.calls += (multiplier.call(ending),)
        else:
            partial, adding = split(operands.shape, ending, slices, scratch, card)
            self.calls += multiplier.call(partial), adding
        self.scratch_bytes = max(self.scratch_bytes, scratch.size)
        return multiplier, ending

    @property
    def _largest(self) -> tuple[Multiplier, Ending]:
        return max(self._matmuls, key=lambda own: own[0].operands.shape.k)

    def outline(self, axes: Sequence[str]) -> Outline:
        summary = f"Each block of threads computes tiles of {self.program.operands[0]}."
        outline = Outline(summary, accesses=self.warp_accesses(), facts=self.facts)
        if self._matmuls:
            own, knobs = self._largest[0], self._knobs.schedule
            outline.blocking = blocking_of(
                self._nest, own.operands.shape, own.tiling, own.warp_share, knobs
            )
        return outline

    def warp_accesses(self) -> dict[str, WarpAccess]:
        """What the first warp to use each argument touches in its first access."""
        if not self.calls:
            return {}
        multiplier, ending = self._largest
        shape = multiplier.operands.shape
        width = multiplier.patch_columns if multiplier.tiling.slices == 1 else None
        touches = (
            *(multiplier.first_loads() if shape.k else ()),
            *first_of_ending(ending, shape, width),
        )
        found = {touch.source.name: touch.access for touch in touches}
        for own in self._copies.values():
            found |= own.warp_accesses()
        return {name: found[name] for name in self.descriptor.args if name in found}


IMPLEMENTATIONS: dict[str, Callable[..., Contract]] = {
    "unpack": functools.partial(Contract, tensor_cores=Unpack),
    "wgmma": functools.partial(Contract, tensor_cores=Wgmma),
    "mma": functools.partial(Contract, tensor_cores=Mma),
    "tiled": functools.partial(Contract, tensor_cores=None),
}


def candidates(descriptor: Contraction) -> list[str]:
    """The names of the implementations to ask, in dispatch order."""
    return [name for name in IMPLEMENTATIONS if name != "unpack" or has_packed_weights(descriptor)]
