"""Reduction: the dims that are 1 in dst are summed away, or folded in another way."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.errors import InvalidArguments
from primlab.memory.dims import Dims, Window, format_dims
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Domain, settled_tensor, tensor
from primlab.ops.descriptor import Descriptor, Working
from primlab.ops.formula import IDENTITIES, Shift, Term, apply
from primlab.ops.index_map import IndexMap
from primlab.ops.options import DTYPE, NUMBER, TAG, Option, one_of
from primlab.ops.points import Points
from primlab.ops.problem import Problem
from primlab.ops.program import Writer
from primlab.ops.reference import Reader

ALGORITHMS = {
    "sum": "the sum of src",
    "mean": "the mean of src",
    "max": "the largest of src",
    "min": "the smallest of src",
    "mul": "the product of src",
    "norm_lp_max": "max(sum(|src|^p), eps)^(1/p)",
    "norm_lp_sum": "(sum(|src|^p) + eps)^(1/p)",
    "norm_lp_power_p_max": "max(sum(|src|^p), eps)",
    "norm_lp_power_p_sum": "sum(|src|^p) + eps",
}
_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class ReductionDescriptor(Descriptor):
    """A row is the elements of src that meet in one element of dst."""

    kind = "reduction"
    post_op_kinds = ("sum", "eltwise", "binary")

    p: float = 1.0
    eps: float = 0.0

    @property
    def library_alg(self) -> str:
        return f"reduction_{self.alg}"

    @property
    def is_norm(self) -> bool:
        return str(self.alg).startswith("norm")

    @property
    def compute_type(self) -> DataType:
        """An f32 holds integers only up to 2**24, but an f64 holds every s32."""
        is_whole = self.tensors[0].md.dtype.is_integer and self.output.md.dtype is DataType.s32
        return DataType.f64 if is_whole and self.is_unaltered else super().compute_type

    @property
    def _fold(self) -> str:
        return self.alg if self.alg in _UFUNCS else "add"

    @property
    def _with_eps(self) -> str:
        return "max" if str(self.alg).endswith("max") else "add"

    @property
    def _takes_root(self) -> bool:
        return self.alg in ("norm_lp_max", "norm_lp_sum") and self.p != 1

    @property
    def _unit_range(self) -> tuple[float, float]:
        """A root is taken in units of the row's largest element, so that no power overflows.

        The unit stays where its inverse is a normal number, and is at least the root of eps.
        """
        tiny = 2.0**self.compute_type.min_exponent
        return max(tiny, self.eps ** (1 / self.p)), 1 / tiny

    def _index_map(self) -> IndexMap:
        src, dst = (own.md.dims for own in self.tensors)
        reduced = _reduced_dims(src, dst) or [src.index(1)]  # `pl.reduce` takes rows of one
        return IndexMap.broadcasting(src, self.tensors, reduced, IDENTITIES[self._fold])

    def _operation_flops(self) -> int:
        return self.index_map.points * (1 + self.is_norm)

    def formula(self, write: Writer) -> Term:
        x = write.load("src")
        if not self.is_norm:
            return write.mean(x) if self.alg == "mean" else write.fold(self._fold, x)

        def power(x: Term) -> Term:
            if self.p in (1, 2):
                return x * x if self.p == 2 else apply("abs", x)
            return apply("pow", apply("abs", x), 1, write.parameter(self.p))

        if not self._takes_root:
            return apply(self._with_eps, write.fold("add", power(x)), write.parameter(self.eps))
        limits = [write.parameter(limit) for limit in self._unit_range]
        largest = write.pivot("max", apply("clip", apply("abs", x), *limits))
        unit, common = (apply("clip", own, *limits) for own in (largest, largest - Shift()))
        total = write.fold("add", power(x * (1 / unit)), lambda own: own * power(unit / common))
        eps = power(write.parameter(self.eps ** (1 / self.p)) / unit)
        return unit * apply(
            "pow", apply(self._with_eps, total, eps), 1, write.parameter(1 / self.p)
        )

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "dst", window)
        if self.is_norm:
            y = self._norm(at)
        elif self.alg == "mean":
            y = at.sum(lambda at: at("src")) / self.index_map.depth
        else:
            y = at.fold(_UFUNCS[self._fold], lambda at: at("src"))
        return at.result(y, "dst", window)

    def _power(self, x: Any) -> Any:
        if self.p in (1, 2):
            return np.square(x) if self.p == 2 else np.abs(x)
        return np.abs(x) ** self.p

    def _norm(self, at: Points) -> Any:
        with_eps = _UFUNCS[self._with_eps]
        if not self._takes_root:
            return with_eps(at.sum(lambda at: self._power(at("src"))), self.eps)
        unit = np.clip(at.fold(np.maximum, lambda at: np.abs(at("src"))), *self._unit_range)
        total = at.sum(lambda at: self._power(at("src") / unit))
        total = with_eps(total, self._power(self.eps ** (1 / self.p) / unit))
        return unit * (np.sqrt(total) if self.p == 2 else total ** (1 / self.p))

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        alg, count, dims = str(self.alg), self.index_map.depth, self.index_map.row_dims("src")
        row = f"the {count:,} along dim{'s' * (len(dims) > 1)} {', '.join(map(str, dims))}"
        points, result = Points.behind(read, "dst", at), self.compute(read, at).item()
        rule = f"dst is {ALGORITHMS[alg]}, over the dims that are 1 in dst."
        if alg == "mean":
            total = points.sum(lambda at: at("src")).item()
            yield Working("sum", f"src of {row}", (), total, "The whole row is summed.")
            yield Working(alg, f"{{}} / {count}", (total,), result, rule, lambda x: x / count)
        elif self.is_norm:
            total = points.sum(lambda at: self._power(at("src"))).item()
            yield Working("sum", f"|src|^{self.p:g} of {row}", (), total, "The powers are summed.")
            words = "max({}, {})" if self._with_eps == "max" else "({} + {})"
            root, with_eps = 1 / self.p if self._takes_root else 1, _UFUNCS[self._with_eps]
            words += f"^(1/{self.p:g})" * self._takes_root
            terms = total, self.eps
            yield Working(alg, words, terms, result, rule, lambda x, eps: with_eps(x, eps) ** root)
        else:
            yield Working(alg, ALGORITHMS[alg].replace("src", row), (), result, rule)


def _reduced_dims(src: Dims, dst: Dims) -> list[int]:
    return [d for d in range(len(src)) if src[d] != dst[d]]


_ALGORITHM = one_of(
    "reduction algorithm", ALGORITHMS, lambda word: word.lower().removeprefix("reduction_")
)


class Reduction(Problem):
    """`Reduction((32, 2048, 7, 7), (32, 2048, 1, 1), alg="mean", stag="nhwc")`"""

    driver = "reduction"
    shape_names = ("src", "dst")
    example = "--alg=mean 2x3x3x4:2x3x1x1"
    presets: ClassVar = {
        "ResNet-50: global average": "--stag=nhwc --alg=mean 32x2048x7x7:32x2048x1x1",
        "BERT: gradient of a bias": "--alg=sum 3072x768:1x768",
        "CLIP: length of each embedding": "--alg=norm_lp_sum --p=2 4096x512:4096x1",
    }

    sdt = Option("--sdt", DTYPE, "f32", "src type", basic=True, of=("src",))
    ddt = Option("--ddt", DTYPE, "f32", "dst type", basic=True, of=("dst",))
    stag = Option("--stag", TAG, "abx", "src layout", basic=True, of=("src",))
    dtag = Option(
        "--dtag", TAG, "any", "dst layout; any takes that of src", basic=True, of=("dst",)
    )
    alg = Option(
        "--alg", _ALGORITHM, "sum", "the operation; how a row becomes one number", basic=True
    )
    p = Option("--p", NUMBER, "1", "the power of a norm")
    eps = Option("--eps", NUMBER, "0", "what keeps a norm's sum away from zero")

    @property
    def _broadcast_rank(self) -> int:
        return 0

    @property
    def _reduced_axes(self) -> tuple[str, ...]:
        return tuple(self.axes()[d] for d in _reduced_dims(*self.dims))

    def _reducing(self, axes: Iterable[str]) -> Self:
        src, chosen = self.dims[0], set(axes)
        dst = [1 if axis in chosen else n for axis, n in zip(self.axes(), src, strict=True)]
        return self.replace(dims=[src, dst])

    @classmethod
    def _shape_counts(cls) -> range:
        return range(2, 3)

    def _describe(self, attributes: Attributes) -> Descriptor:
        self._check_shapes()
        if self.alg.startswith("norm"):
            self._check_norm()
        domain: Domain = "factor" if self.alg == "mul" else "any"
        src = replace(settled_tensor("src", self.dims[0], self.sdt, self.stag), domain=domain)
        dst = tensor("dst", self.dims[1], self.ddt, self.dtag, like=src.md)
        return ReductionDescriptor(
            (src, dst.as_output()), attributes, self.alg, p=self.p, eps=self.eps
        )

    def _check_shapes(self) -> None:
        src, dst = self.dims
        if src == dst:
            raise InvalidArguments(
                f"src and dst are both {format_dims(src)}, so nothing is reduced: "
                "give dst a 1 for each dim to reduce"
            )
        for d in _reduced_dims(src, dst):
            if dst[d] != 1:
                raise InvalidArguments(
                    f"dim {d} is {src[d]} in src and {dst[d]} in dst: "
                    "each dim of dst is that of src, or 1 to reduce it"
                )

    def _check_norm(self) -> None:
        if self.sdt.is_integer:
            raise InvalidArguments(f"{self.alg} takes a float src, not {self.sdt}")
        if not 1 <= self.p < np.inf:
            raise InvalidArguments(f"a norm needs a finite p >= 1, not --p={self.p:g}")
        if not 0 <= self.eps < np.inf:
            raise InvalidArguments(f"a norm needs a finite eps >= 0, not --eps={self.eps:g}")
