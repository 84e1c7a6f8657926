"""What the norms share: `dst = (src - mean) / sqrt(variance + eps) * scale + shift`.

They differ in which elements share a mean and a variance: a row of the index map.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.attributes.text import format_exactly, parse_number
from primlab.errors import InvalidArguments, quoted
from primlab.memory.dims import Window
from primlab.ops.arguments import Argument, require_floats, settled_tensor, tensor
from primlab.ops.descriptor import Descriptor, Working
from primlab.ops.formula import Constant, Term, apply
from primlab.ops.index_map import Index, IndexMap
from primlab.ops.options import PROPAGATIONS, Option, Syntax
from primlab.ops.points import Points
from primlab.ops.problem import Problem
from primlab.ops.program import Pass, Writer
from primlab.ops.reference import Reader

STATISTICS = ("mean", "variance")
WEIGHTS = ("scale", "shift", "diff_scale", "diff_shift")  # these have a value for each channel
DEFAULT_EPS = "0.0625"
_FLAGS = {
    "G": "statistics given",
    "C": "scale",
    "H": "shift",
    "R": "ReLU",
    "A": "add src1 then ReLU",
    "M": "RMS",
}


class Axes(NamedTuple):
    """Those of a loop, and the index of each kind of tensor. A statistic is over all the others."""

    sizes: Mapping[str, int]
    data: Sequence[Index | str]
    statistic: Sequence[str]
    channel: Index | str

    @property
    def shared(self) -> list[str]:
        return [axis for axis in self.sizes if axis not in self.statistic]

    def index_of(self, name: str) -> Sequence[Index | str]:
        if name in WEIGHTS:
            return [self.channel]
        return self.statistic if name in STATISTICS else self.data


@dataclass(frozen=True)
class NormDescriptor(Descriptor):
    flags: str = ""
    eps: float = 0.0

    @property
    def axes(self) -> Axes:
        raise NotImplementedError

    @property
    def has_relu(self) -> bool:
        return "R" in self.flags or "A" in self.flags

    @property
    def auxiliary(self) -> dict[str, float | str]:
        return {"flags": self.flags}

    @property
    def shares_statistics_over(self) -> tuple[str, ...]:
        return tuple(self.axes.shared)

    def _index_map(self) -> IndexMap:
        axes = self.axes
        indices = {tensor.name: axes.index_of(tensor.name) for tensor in self.tensors}
        is_elementwise = "G" in self.flags and not self.is_backward
        return IndexMap.of(axes.sizes, indices, () if is_elementwise else axes.shared)

    def passes(self) -> Sequence[Pass]:
        if self.index_map.points:
            return self._passes()
        # As in oneDNN, the statistics and gradients of no elements are 0.
        return [Writer(self, out.name).finish(Constant(0)) for out in self.outputs if out.md.count]

    def _passes(self) -> Sequence[Pass]:
        return self.row_passes()

    def row_passes(self) -> Sequence[Pass]:
        """The formula over whole rows, which needs no temporaries."""
        return super().passes()

    def _as_given(self, write: Writer) -> tuple[Term, Term]:
        """src normalised by the given statistics, and the factor that it took."""
        factor = self.inverse_deviation(write, write.load("variance"))
        return write.combined(write.load("src"), "sub", "mean") * factor, factor

    def inverse_deviation(self, write: Writer, variance: Term) -> Term:
        return 1 / apply("sqrt", variance + write.parameter(self.eps))

    def save_statistics(self, write: Writer, mean: Term, variance: Term) -> None:
        for name, term in zip(STATISTICS, (mean, variance), strict=True):
            if name in self.args and self.args[name].is_output:
                write.store(name, term)

    def _statistics(self, at: Points) -> tuple[Any, Any]:
        return at.get("mean", 0.0), at("variance")

    def _normalised(self, at: Points) -> Any:
        mean, variance = self._statistics(at)
        return (at("src") - mean) / np.sqrt(variance + self.eps)

    def _before_relu(self, at: Points) -> Any:
        y = self._normalised(at)
        for name, op in ("scale", np.multiply), ("shift", np.add), ("src1", np.add):
            y = op(y, at(name)) if at.read.has(name) else y
        return y


class NormForward(NormDescriptor):
    """As in oneDNN, the scale of src multiplies the result, not src."""

    post_op_kinds: ClassVar[tuple[str, ...]] = ("eltwise", "binary")
    scaled: ClassVar[tuple[str, ...]] = ("src", "dst")

    @property
    def n_outputs(self) -> int:
        """oneDNN counts the workspace in which it keeps a relu's mask for training."""
        return super().n_outputs + (self.has_relu and self.prop_kind == "forward_training")

    @property
    def outer_scales(self) -> list[str]:
        return ["scales.src"] * ("scales.src" in self.args)

    @property
    def measures_spread(self) -> bool:
        return not set(self.flags) & set("GM")

    def _operation_flops(self) -> int:
        """A square and a sum for the variance, a sum and a difference for the mean, a factor."""
        measured, centred = "G" not in self.flags, "M" not in self.flags
        others = sum(map(self.flags.count, "CHA")) + self.has_relu
        return self.index_map.points * (2 * measured + centred * (measured + 1) + 1 + others)

    def sources_of(self, output: str) -> dict[str, bool]:
        if output in STATISTICS:
            return {"src": False}
        names = *super().sources_of(output), *(name for name in STATISTICS if name in self.args)
        return {name: name == "src" and "G" not in self.flags for name in names}

    def formula(self, write: Writer) -> Term:
        if "G" in self.flags:
            y, _ = self._as_given(write)
        else:
            x = write.load("src")
            is_rms = "M" in self.flags
            away, mean, variance = (
                (x, Constant(0), write.mean(x * x)) if is_rms else write.moments(x)
            )
            self.save_statistics(write, mean, variance)
            y = away * self.inverse_deviation(write, variance)
        y = write.combined(write.combined(y, "mul", "scale"), "add", "shift")
        return write.combined(y, "mul", "scales.src")

    def _measured(self, at: Points) -> tuple[Any, Any]:
        mean = 0.0 if "M" in self.flags else at.mean(lambda at: at("src"))
        return mean, at.mean(lambda at: np.square(at("src") - mean))

    def _statistics(self, at: Points) -> tuple[Any, Any]:
        return super()._statistics(at) if "G" in self.flags else at.per_row(self._measured)

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "dst", window)
        y = self._before_relu(at)
        y = np.maximum(y, 0) if self.has_relu else y
        return at.result(y * at("scales.src") if read.has("scales.src") else y, "dst", window)

    def compute_other(self, read: Reader, name: str, window: Window) -> np.ndarray:
        at = Points.behind(read, name, window)
        return at.result(self._measured(at)[STATISTICS.index(name)], name, window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        point, eps = Points.behind(read, "dst", at), self.eps
        x, (mean, variance) = point("src").item(), map(_number, self._statistics(point))
        is_rms, is_given = "M" in self.flags, "G" in self.flags
        row = f"over the {self.index_map.depth:,} along {', '.join(self.index_map.reduced)}"
        if not is_rms:
            rule = "The elements that share a mean are centred together."
            yield Working("mean", "given" if is_given else f"of src, {row}", (), mean, rule)
        squares = f"the mean of {'src' if is_rms else '(src - mean)'} squared, {row}"
        rule = "RMS norm takes the mean as 0." if is_rms else "It is the biased variance."
        yield Working("variance", "given" if is_given else squares, (), variance, rule)
        y, terms = self._normalised(point).item(), (x, mean, variance, eps)
        words, rule = "({} - {}) / sqrt({} + {})", "eps keeps the divisor away from 0."
        yield Working(
            "normalise", words, terms, y, rule, lambda x, m, v, e: (x - m) / np.sqrt(v + e)
        )
        for name, words, op, rule in (
            ("scale", "{} * {}", np.multiply, "Each channel has a learned factor."),
            ("shift", "{} + {}", np.add, "Each channel has a learned offset."),
            ("src1", "{} + {}", np.add, "The flag A adds a second source."),
        ):
            if read.has(name):
                pair = y, point(name).item()
                yield Working(name, words, pair, y := float(op(*pair)), rule, op)
        if self.has_relu:
            rule = "The flags R and A end with a relu."
            yield Working("relu", "max({}, {})", (y, 0), np.maximum(y, 0), rule, np.maximum)


def _number(value: Any) -> float:
    return np.asarray(value).item()


class NormBackward(NormDescriptor):
    """The statistics are always given. Unless the flag G makes them constants, they depend on src,
    and diff_src has a term for each.

    oneDNN keeps a relu's mask in a workspace. Here it is found again, from src, shift and src1.
    """

    @property
    def n_inputs(self) -> int:
        for_mask = sum(name in self.args for name in ("shift", "src1"))
        return super().n_inputs - for_mask + self.has_relu

    @property
    def n_outputs(self) -> int:
        """oneDNN counts the gradients of scale and shift even for BWD_D."""
        return 1 + sum(map(self.flags.count, "CHA"))

    def _operation_flops(self) -> int:
        """A factor; a difference, a product and two sums; and the two terms of the statistics."""
        has_terms = "G" not in self.flags
        has_sums = has_terms or "diff_scale" in self.args
        return self.index_map.points * (1 + 4 * has_sums + 3 * has_terms)

    def sources_of(self, output: str) -> dict[str, bool]:
        has_terms = output == "diff_src" and "G" not in self.flags
        needed = {"diff_dst", *("scale", "variance") * (output == "diff_src")}
        needed |= {"src", *STATISTICS} if has_terms or output == "diff_scale" else set()
        names = (name for name in super().sources_of(output) if name in needed or self.has_relu)
        return {name: has_terms and name not in STATISTICS for name in names}

    def formula(self, write: Writer) -> Term:
        dy = write.combined(write.load("diff_dst"), "mul", "scale")
        if "G" in self.flags:
            return dy * self.inverse_deviation(write, write.load("variance"))
        y, factor = self._as_given(write)
        centred = dy if "M" in self.flags else dy - write.mean(dy)
        return (centred - y * write.mean(dy * y)) * factor

    def row_passes(self) -> Sequence[Pass]:
        """diff_src comes last, since it may be written over diff_dst."""
        names = [name for name in ("diff_scale", "diff_shift") if name in self.args]
        if not names:
            return super().row_passes()
        channel = self.index_map.axes_of(names[0])
        others = tuple(axis for axis in self.index_map.sizes if axis not in channel)
        write = Writer(self, names[0], replace(self.index_map, reduced=others))
        dy = write.load("diff_dst")
        terms = [dy * self._as_given(write)[0] if name == "diff_scale" else dy for name in names]
        sums = write.finish_all(names, [write.fold("add", x) for x in terms])
        return [sums, *super().row_passes()]

    def _gradient(self, at: Points) -> Any:
        """diff_dst, back through the relu."""
        dy = at("diff_dst")
        return np.where(self._before_relu(at) > 0, dy, 0) if self.has_relu else dy

    def _scaled(self, at: Points) -> Any:
        return self._gradient(at) * at.get("scale", 1.0)

    def _row_means(self, at: Points) -> tuple[Any, Any]:
        plain = 0.0 if "M" in self.flags else at.mean(self._scaled)
        return plain, at.mean(lambda at: self._scaled(at) * self._normalised(at))

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "diff_src", window)
        dx = self._scaled(at)
        if "G" not in self.flags:
            through_mean, through_variance = at.per_row(self._row_means)
            dx = dx - through_mean - self._normalised(at) * through_variance
        return at.result(dx / np.sqrt(at("variance") + self.eps), "diff_src", window)

    def compute_other(self, read: Reader, name: str, window: Window) -> np.ndarray:
        def term(at: Points) -> Any:
            dy = self._gradient(at)
            return dy * self._normalised(at) if name == "diff_scale" else dy

        at = Points.behind(read, name, window)
        others = set(at.box) - set(self.index_map.axes_of(name))
        return at.result(at.sum(term, others) if others else term(at), name, window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        point, result = Points.behind(read, "diff_src", at), self.compute(read, at).item()
        dy, variance, eps = _number(self._scaled(point)), point("variance").item(), self.eps
        words = "diff_dst" + " * scale" * read.has("scale") + " if relu passed" * self.has_relu
        yield Working("dy", words, (), dy, "The gradient of the normalised value.")
        if "G" not in self.flags:
            y, (plain, weighted) = self._normalised(point).item(), self._row_means(point)
            row = f"over the {self.index_map.depth:,} along {', '.join(self.index_map.reduced)}"
            yield Working("y", "src, normalised", (), y, "As in the forward pass, before scale.")
            if "M" not in self.flags:
                rule = "Each element of src moves its row's mean."
                yield Working("via the mean", f"the mean of dy, {row}", (), _number(plain), rule)
            rule, weighted = "Each element of src moves its row's variance.", _number(weighted)
            yield Working("via the variance", f"the mean of dy * y, {row}", (), weighted, rule)
            terms = dy, _number(plain), y, weighted
            dy, rule = dy - terms[1] - y * weighted, "Both effects are taken out."
            yield Working("centre", "{} - {} - {} * {}", terms, dy, rule, _centred)
        rule, last = "The forward pass divided by the same number.", (dy, variance, eps)
        yield Working(
            "gradient", "{} / sqrt({} + {})", last, result, rule, lambda d, v, e: d / np.sqrt(v + e)
        )


def _centred(dy: float, plain: float, y: float, weighted: float) -> float:
    return dy - plain - y * weighted


def flags_option(letters: str) -> Option[str]:
    meanings = ", ".join(f"{letter} {_FLAGS[letter]}" for letter in letters)

    def parse(word: str) -> str:
        if unknown := "".join(sorted(set(word.upper()) - set(letters))):
            raise InvalidArguments(f"this norm has no flag {quoted(unknown)}, only {meanings}")
        return "".join(letter for letter in letters if letter in word.upper())

    words = tuple(_FLAGS[letter] for letter in letters)
    syntax = Syntax(parse, str, tuple(letters), separator="", meanings=words)
    return Option("--flags", syntax, "", f"flags; {meanings}", basic=True)


def _parse_eps(word: str) -> float:
    if not 0 <= (eps := parse_number(word)) <= sys.float_info.max:
        raise InvalidArguments(f"it is added to a variance, so it is finite and 0 or more: {word}")
    return abs(eps)


EPS = Syntax(_parse_eps, format_exactly)


class Norm(Problem):
    """A subclass declares `dir`, `flags`, `inplace` and `eps` among its options."""

    descriptors: ClassVar[tuple[type[NormDescriptor], type[NormDescriptor]]]  # forward, backward
    has_common_scales = True

    dir: Option[str]
    flags: Option[str]
    inplace: Option[bool]
    eps: Option[float]

    @property
    def _is_backward(self) -> bool:
        return self.dir.startswith("BWD")

    @property
    def _dst_name(self) -> str:
        """The argument that has the type and the tag of dst."""
        return "diff_dst" if self._is_backward else "dst"

    def _descriptor(
        self,
        attributes: Attributes,
        src: Argument,
        dst: Argument,
        statistic: Argument,
        weight_type: str = "f32",
        **fields: Any,
    ) -> Descriptor:
        """With the arguments that the direction and the flags call for."""
        flags, channels = self.flags, self.sizes()[self.axes("scale")[0]]

        def like(model: Argument, name: str) -> Argument:
            return replace(model, name=name, domain="positive" if name == "variance" else "any")

        weight = tensor("scale", (channels,), weight_type, "a")
        statistics = [like(statistic, name) for name in STATISTICS["M" in flags :]]
        scale, shift = [weight] * ("C" in flags), [like(weight, "shift")] * ("H" in flags)
        addend = [like(src, "src1")] * ("A" in flags)
        if self._is_backward:
            require_floats(src, dst)
            for_mask = shift + addend if set(flags) & set("RA") else []
            inputs = [src, *statistics, dst, *scale, *for_mask]
            varied = [src, *addend, *(scale + shift) * (self.dir == "BWD_DW")]
            outputs = [like(argument, f"diff_{argument.name}") for argument in varied]
        else:
            inputs = [src, *statistics * ("G" in flags), *scale, *shift, *addend]
            outputs = [dst, *statistics * ("G" not in flags and self.dir == "FWD_D")]
        return self.descriptors[self._is_backward](
            (*inputs, *(argument.as_output() for argument in outputs)),
            attributes,
            prop_kind=PROPAGATIONS[self.dir],
            inplace=self.inplace,
            flags=flags,
            eps=self.eps,
            **fields,
        )


class SrcDstNorm(Norm):
    """A norm whose `dt` and `tag` are each of src and dst."""

    dt: Option[Any]
    tag: Option[Any]

    def _printed_values(self, canonical: bool) -> dict[Option[Any], Any]:
        """benchdnn leaves out a dst tag of `any`."""
        values, option = super()._printed_values(canonical), self.options()["tag"]
        if self.tag[1] == "any" and (canonical or self.tag != option.default):
            values[option] = self.tag[:1]
        return values

    def _src_and_dst(self) -> tuple[Argument, Argument]:
        src = settled_tensor("src", self.dims[0], self.dt[0], self.tag[0])
        return src, tensor(self._dst_name, self.dims[0], self.dt[1], self.tag[1], like=src.md)
