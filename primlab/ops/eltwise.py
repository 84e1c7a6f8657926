"""Eltwise: `dst = f(src)`, in the type and layout of src. Backward, `diff_dst * f'(src)`."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from primlab.attributes.algorithms import (
    ELTWISE,
    check_parameters,
    forward_name,
    library_name,
    short_name,
)
from primlab.attributes.bundle import Attributes
from primlab.attributes.text import format_number
from primlab.errors import InvalidArguments
from primlab.memory.dims import Window
from primlab.ops import functions
from primlab.ops.arguments import gradient, settled_tensor, tensor
from primlab.ops.descriptor import Descriptor
from primlab.ops.formula import Term, apply
from primlab.ops.options import (
    DTYPE,
    NUMBER,
    PROPAGATIONS,
    TAG,
    Option,
    direction,
    in_place,
    one_of,
)
from primlab.ops.points import Points
from primlab.ops.problem import Problem
from primlab.ops.program import Writer
from primlab.ops.reference import Reader


@dataclass(frozen=True)
class EltwiseDescriptor(Descriptor):
    kind = "eltwise"
    post_op_kinds: ClassVar[tuple[str, ...]] = ("binary",)

    alpha: float = 0.0
    beta: float = 0.0

    @property
    def library_alg(self) -> str:
        return library_name(str(self.alg))

    def formula(self, write: Writer) -> Term:
        return write.eltwise(str(self.alg), write.load("src"), self.alpha, self.beta)

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        return read.eltwise(str(self.alg), read("src", window), self.alpha, self.beta)


@dataclass(frozen=True)
class EltwiseBackwardDescriptor(EltwiseDescriptor):
    """The first tensor gives the slope: src, or dst for a `_dst` algorithm."""

    post_op_kinds = ()
    flops_a_point = 2

    def formula(self, write: Writer) -> Term:
        x, parameters = write.load(self.tensors[0].name), (self.alpha, self.beta)
        slope = apply(f"{self.alg}_slope", x, *map(write.parameter, parameters))
        return write.load("diff_dst") * slope

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "diff_src", window)
        alpha, beta = (float(self.compute_type.numpy.type(x)) for x in (self.alpha, self.beta))
        slope = functions.slope(str(self.alg), at(self.tensors[0].name), alpha, beta)
        return at.result(at("diff_dst") * slope, "diff_src", window)


class Eltwise(Problem):
    """`Eltwise((8, 384, 3072), alg="gelu_erf", dt="bf16")`"""

    driver = "eltwise"
    example = "--dir=FWD_I --tag=axb --alg=gelu_erf 2x6x4x4"
    presets: ClassVar = {
        "MobileNetV3: hard swish": (
            "--dir=FWD_I --tag=nhwc --alg=hardswish --alpha=0.166667 --beta=0.5 8x16x112x112"
        ),
        "Llama 2 7B: SwiGLU gate": (
            "--dir=FWD_I --dt=bf16 --alg=swish --alpha=1 --attr-post-ops=mul:bf16:per_tensor "
            "512x11008"
        ),
    }
    takes_minibatch = True

    dir = direction()
    dt = Option("--dt", DTYPE, "f32", "data type, of src and dst", basic=True, of=("src",))
    tag = Option("--tag", TAG, "abx", "layout, of src and dst", basic=True, of=("src",))
    alg = Option(
        "--alg",
        one_of("eltwise algorithm", ELTWISE, short_name),
        "relu",
        "the function f",
        "always",
        basic=True,
    )
    alpha = Option("--alpha", NUMBER, "0", "alpha, the first parameter of f", "always", basic=True)
    beta = Option("--beta", NUMBER, "0", "beta, the second parameter of f", "always", basic=True)
    inplace = in_place()

    def _choosing(self, option: str, text: str) -> Self:
        """Alpha and beta mean something else to each function: with zeros, hardswish is 0."""
        changed = super()._choosing(option, text)
        if forward_name(changed.alg) == forward_name(self.alg):
            return changed
        alpha, beta, *_ = map(format_number, (*ELTWISE[changed.alg].typical, 0, 0))
        return changed.replace(alpha=alpha, beta=beta)

    def _describe(self, attributes: Attributes) -> Descriptor:
        prop_kind = PROPAGATIONS[self.dir]
        check_parameters(self.alg, self.alpha, self.beta)
        src = settled_tensor("src", self.dims[0], self.dt, self.tag)
        dst = tensor("dst", self.dims[0], self.dt, self.tag)
        rest = attributes, self.alg, prop_kind, self.inplace, self.alpha, self.beta
        if self.dir != "BWD_D":
            return EltwiseDescriptor((src, dst.as_output()), *rest)
        if self.alg == "round":
            raise InvalidArguments("round has no backward pass: its slope is 0 wherever it has one")
        data = src if self.alg == forward_name(self.alg) else dst
        return EltwiseBackwardDescriptor((data, gradient(dst), gradient(src).as_output()), *rest)
