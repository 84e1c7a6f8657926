"""A descriptor as a list of whole-array operations, each into an array made beforehand."""

import functools
from typing import NamedTuple

from primlab.attributes.algorithms import forward_name
from primlab.attributes.post_ops import BinaryOp, EltwiseOp, PostOp, SumOp
from primlab.errors import Unimplemented
from primlab.measure.baselines import (
    attention,
    convolutions,
    elementwise,
    gradients,
    norms,
    reductions,
    stencils,
)
from primlab.measure.baselines.libraries import Library
from primlab.measure.baselines.recipes import Recipe
from primlab.memory.desc import MemoryDesc, with_layout_of
from primlab.memory.dtypes import HIGHEST_S32_IN_F32, DataType
from primlab.ops.binary import BinaryDescriptor
from primlab.ops.descriptor import Descriptor
from primlab.ops.eltwise import EltwiseDescriptor
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.reorder import ReorderDescriptor
from primlab.ops.softmax import SoftmaxDescriptor
from primlab.words import listed

_FAMILIES = attention, convolutions, elementwise, gradients, norms, reductions, stencils
LAYERS = {kind: layer for family in _FAMILIES for kind, layer in family.LAYERS.items()}
_TYPES = ("f64", "f32", "f16", "bf16", "s32", "s8", "u8")


class Operation(NamedTuple):
    function: str
    arguments: tuple[str | float, ...]  # arrays by name, and constants
    result: str
    axis: int | None = None  # if it works on whole rows

    @property
    def arrays(self) -> list[str]:
        return [self.result, *(own for own in self.arguments if isinstance(own, str))]

    @property
    def is_product(self) -> bool:
        return self.function in ("matmul", "addmm", "int_mm", "scaled_mm")


class Program:
    """`operations` work on the descriptor's arguments and on `temporaries`, in the type `real`.

    If the primitive has a `layer`, that runs after the first `loads` of them, and takes for each
    of its arguments the array that `wiring` names.
    """

    def __init__(self, descriptor: Descriptor, library: Library) -> None:
        self._product = library.eight_bit_product(descriptor)
        _refuse_the_inexpressible(descriptor, ("src", "wei") if self._product else ())
        if library.is_tuned and not self._product:
            _refuse_to_emulate(descriptor)
        self._descriptor, self._library, self._result = descriptor, library, descriptor.output.name
        self.layer, self.loads, self.wiring = LAYERS.get(type(descriptor)), 0, dict[str, str]()
        self._parameters = ("bia", *(self.layer.parameters if self.layer else ()))
        if self.layer and (why := self.layer.refusal(descriptor, library.name)):
            raise Unimplemented(why)
        self.operations: list[Operation] = []
        self.temporaries: dict[str, MemoryDesc] = {}
        self.real = self._working_type()
        self._sums_left = sum(isinstance(op, SumOp) for op in descriptor.attributes.post_ops)
        if descriptor.kind == "zero_pad" or not descriptor.output.md.count:
            return
        x = self._wire_layer() if self.layer else self._operation(descriptor)
        for place, op in enumerate(descriptor.attributes.post_ops):
            x = self._post_op(x, op, f"post_ops.{place}")
        for function, name in ("div", "scales.dst"), ("add", "zero_points.dst"):
            if name in descriptor.args:
                x = self._emit(function, x, self._loaded(name))
        self._store(x)

    def md(self, name: str) -> MemoryDesc:
        return self.temporaries.get(name) or self._descriptor.args[name].md

    @property
    def note(self) -> str:
        """Says so if a source is converted to another type before the operation."""
        sources = (t for t in self._descriptor.tensors if f"real {t.name}" in self.temporaries)
        types = {t.md.dtype for t in sources if t.name != "bia"} - {self.real}
        if not types or self._descriptor.only_moves:
            return ""
        names = listed(sorted(map(str, types)))
        return f"it emulates {names} in {self.real}, and the conversions are timed too"

    def _working_type(self) -> DataType:
        descriptor, dst = self._descriptor, self._descriptor.output.md.dtype
        if self.layer and descriptor.is_exact:
            return dst
        if self._product:
            is_direct = descriptor.is_unaltered and "bia" not in descriptor.args
            is_narrow = self._product == "scaled_mm" and dst.bits == 16
            return dst if is_direct and is_narrow else descriptor.compute_type
        if isinstance(descriptor, MatmulDescriptor) and descriptor.accumulator.is_integer:
            # Only float matmul reaches BLAS, so take the narrowest float that sums exactly.
            bits = sum(descriptor.args[name].md.dtype.bits for name in ("src", "wei"))
            return DataType.f32 if descriptor.k << bits <= 1 << 24 else DataType.f64
        return dst if self._stays_narrow() else descriptor.compute_type

    def _stays_narrow(self) -> bool:
        """Whether 16-bit floats are best computed on as they are."""
        descriptor, attributes = self._descriptor, self._descriptor.attributes
        types = {
            arg.md.dtype
            for arg in descriptor.tensors
            if arg.name not in self._parameters and arg.domain != "condition"
        }
        if types not in ({"bf16"}, {"f16"}) or attributes.scales or attributes.zero_points:
            return False
        is_one_call = not (attributes.post_ops or self.layer or descriptor.index_map.reduced)
        if not (self._library.is_tuned or is_one_call):
            return False
        steps = [*[descriptor] * (not self.layer), *attributes.post_ops]
        curves = (step for step in steps if isinstance(step, EltwiseOp | EltwiseDescriptor))
        plain_sums = all(step == SumOp() for step in steps if isinstance(step, SumOp))
        return plain_sums and all(len(self._recipe(curve)) == 1 for curve in curves)

    def _recipe(self, curve: EltwiseOp | EltwiseDescriptor) -> Recipe:
        return self._library.recipes[forward_name(str(curve.alg))](curve.alpha, curve.beta)

    def _temporary(self, name: str, like: str = "") -> str:
        md = self.md(like or self._result)
        self.temporaries.setdefault(name, with_layout_of(md, md).with_dtype(self.real))
        return name

    def _running(self) -> str:
        """Where the running value goes: dst, if that has the type and no sum will read it."""
        is_free = self._descriptor.output.md.dtype is self.real and not self._sums_left
        return self._result if is_free else self._temporary("running")

    def _emit(self, function: str, *arguments: str | float, into: str = "") -> str:
        self.operations.append(Operation(function, arguments, into or self._running()))
        return self.operations[-1].result

    def _loaded(self, name: str, *, scaled: bool = True) -> str:
        """An argument in the working type, less its zero point and times its scale."""
        x, copy = name, f"real {name}"
        if self.md(name).dtype is not self.real:
            x = self._emit("copy", x, into=self._temporary(copy, name))
        for function, kind in [("sub", "zero_points")] + [("mul", "scales")] * scaled:
            if (factor := f"{kind}.{name}") in self._descriptor.args:
                x = self._emit(function, x, self._loaded(factor), into=self._temporary(copy, name))
        return x

    def _wire_layer(self) -> str:
        scaled = not self._descriptor.outer_scales
        for own in self._descriptor.tensors:
            is_data = not (own.is_output or own.name in self._parameters)
            self.wiring[own.name] = self._loaded(own.name, scaled=scaled) if is_data else own.name
        self.wiring[self._result], self.loads = self._running(), len(self.operations)
        return self._scaled(self._running())

    @functools.singledispatchmethod
    def _operation(self, descriptor: Descriptor) -> str:
        """Emit the primitive itself, and name the array that holds its result."""
        raise Unimplemented(f"the baseline has no {descriptor.kind}")

    @_operation.register
    def _binary(self, descriptor: BinaryDescriptor) -> str:
        condition = ["src2"] * (descriptor.alg == "select")
        sources = self._loaded("src0"), self._loaded("src1")
        return self._emit(str(descriptor.alg), *condition, *sources)

    @_operation.register
    def _function(self, descriptor: EltwiseDescriptor) -> str:
        return self._eltwise(self._loaded("src"), descriptor)

    @_operation.register
    def _reorder(self, descriptor: ReorderDescriptor) -> str:
        is_cast = descriptor.is_unaltered and not descriptor.attributes.zero_points
        is_copy = descriptor.is_exact or (is_cast and not descriptor.output.md.dtype.is_integer)
        return self._emit("copy", "src", into="dst") if is_copy else self._loaded("src")

    @_operation.register
    def _softmax(self, descriptor: SoftmaxDescriptor) -> str:
        """The libraries write a result that lies as its source does."""
        source = self._loaded("src", scaled=False)
        md = self.md(source)
        if md.inner_blks:
            raise Unimplemented(f"its softmax takes strided arrays, but src is {md.tag}")
        lies_alike = md == descriptor.output.md.with_dtype(self.real)
        into = self._running() if lies_alike else self._temporary("rows", "src")
        function = "log_softmax" if descriptor.is_log else "softmax"
        self.operations.append(Operation(function, (source,), into, descriptor.axis))
        return self._scaled(into)

    def _scaled(self, x: str) -> str:
        for name in self._descriptor.outer_scales:
            x = self._emit("mul", x, self._loaded(name))
        return x

    @_operation.register
    def _matmul(self, descriptor: MatmulDescriptor) -> str:
        scales, has_bias = descriptor.outer_scales, "bia" in descriptor.args
        if self._product == "int_mm" and descriptor.is_exact:
            x = self._emit("int_mm", "src", "wei", into="dst")
        elif self._product == "int_mm":
            self.temporaries["sums"] = descriptor.output.md.with_dtype(DataType.s32)
            x = self._emit("copy", self._emit("int_mm", "src", "wei", into="sums"))
        elif self._product:
            x = self._emit(self._product, "src", "wei")
        else:
            factors = [self._loaded(n, scaled=f"scales.{n}" not in scales) for n in ("src", "wei")]
            takes_bias = self._library.is_tuned and descriptor.output.md.ndims == 2 and not scales
            if has_bias and takes_bias:
                return self._emit("addmm", self._loaded("bia"), *factors)
            x = self._emit("matmul", *factors)
        x = self._scaled(x)
        return self._emit("add", x, self._loaded("bia")) if has_bias else x

    def _eltwise(self, x: str, curve: EltwiseOp | EltwiseDescriptor) -> str:
        recipe, names = self._recipe(curve), {"x": x, "y": self._running()}
        if any("t" in call for call in recipe):
            names["t"] = self._temporary("scratch")
        for function, *arguments, result in recipe:
            self._emit(
                function,
                *(names[a] if isinstance(a, str) else a for a in arguments),
                into=names[result],
            )
        return names["y"]

    def _post_op(self, x: str, op: PostOp, name: str) -> str:
        if isinstance(op, EltwiseOp):
            return self._eltwise(x, op)
        if isinstance(op, SumOp):
            return self._sum(x, op)
        # Both libraries take an operand of a wider type as it is, which spares a rounding.
        operand = name if self.real.bits == 16 else self._loaded(name)
        if isinstance(op, BinaryOp):
            return self._emit(op.alg, x, operand)
        negative = self._emit("min", x, 0, into=self._temporary("scratch"))
        self._emit("mul", negative, operand, into=negative)
        return self._emit("add", self._emit("max", x, 0), negative)

    def _sum(self, x: str, op: SumOp) -> str:
        old = "dst"
        if self.md(old).dtype is not self.real:
            old = self._emit("copy", old, into=self._temporary("scratch"))
        for function, value, neutral in ("sub", op.zero_point, 0), ("mul", op.scale, 1):
            if value != neutral:
                old = self._emit(function, old, value, into=self._temporary("scratch"))
        self._sums_left -= 1
        return self._emit("add", x, old)

    def _store(self, x: str) -> None:
        descriptor, dtype = self._descriptor, self._descriptor.output.md.dtype
        if x == self._result:
            return
        if dtype.is_integer and not descriptor.is_exact:
            x = self._emit("round", x)
            x = self._emit("clip", x, dtype.lowest, min(dtype.highest, HIGHEST_S32_IN_F32))
        self._emit("copy", x, into=self._result)


def _refuse_to_emulate(descriptor: Descriptor) -> None:
    """A detour through floats would be taken for the speed of the library's quantized kernels."""
    factors = descriptor.tensors[:2] if descriptor.kind == "matmul" else ()
    if any(factor.md.dtype in ("s8", "u8") for factor in factors):
        raise Unimplemented(
            "torch's int8 kernels do not take these arrays as they lie, and an emulation in floats "
            "would not show their speed: on a CPU time onednn, which torch's quantized layers can "
            "call; on a GPU use s8 with --stag=ab --wtag=ba, M over 16, and K and N multiples of 16"
        )


def _refuse_the_inexpressible(descriptor: Descriptor, taken_as_they_are: tuple[str, ...]) -> None:
    attributes = descriptor.attributes
    if attributes.dropout or attributes.stochastic_rounding:
        raise Unimplemented("it cannot draw primlab's random numbers")
    if any(getattr(op, "dtype", None) for op in attributes.post_ops if isinstance(op, SumOp)):
        raise Unimplemented("the baseline does not read dst as another type")
    is_layer = type(descriptor) in LAYERS
    lacks_a_factor = descriptor.is_contraction and not all(t.md.count for t in descriptor.tensors)
    if is_layer and (lacks_a_factor or not descriptor.index_map.points):
        raise Unimplemented("it has no elements, so there is nothing to time")
    for name, argument in descriptor.args.items():
        md = argument.md
        if md.inner_blks and is_layer:
            raise Unimplemented(f"it takes strided arrays here, but {name} is {md.tag}")
        if md.encoding:
            raise Unimplemented(f"{name} is sparse, and the baseline uses dense arrays")
        if md.dtype not in _TYPES and name not in taken_as_they_are:
            raise Unimplemented(f"it has no arithmetic on {md.dtype}, the type of {name}")
        if any(group > 1 for group in argument.groups):
            raise Unimplemented(f"{name} has groups, which do not broadcast")
        if md.inner_blks and descriptor.kind == "matmul" and name in ("src", "wei", "dst"):
            raise Unimplemented(f"its matmul takes strided arrays, but {name} is {md.tag}")
