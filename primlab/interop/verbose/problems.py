"""From the fields of a verbose line to a problem, in the spellings of oneDNN 2.0 to 3.13."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from primlab.errors import Unimplemented
from primlab.interop.verbose.attributes import AttributeReader, todays_eltwise
from primlab.interop.verbose.forms import Form, form_of
from primlab.interop.verbose.tensors import LoggedTensor, sized
from primlab.memory.dims import Dims, format_dims
from primlab.memory.masks import mask_of
from primlab.ops import (
    Attention,
    Binary,
    Conv,
    Deconv,
    Eltwise,
    InnerProduct,
    Matmul,
    Reorder,
    logged_as,
)
from primlab.ops.options import EACH_SOURCE, PROPAGATIONS, Role
from primlab.ops.problem import Problem
from primlab.ops.slots import slots_of, stated, stating
from primlab.ops.spatial import SpatialProblem

_DIRECTIONS = {theirs: ours for ours, theirs in PROPAGATIONS.items()}
_OUTPUT_FLAGS = {"s8m": "s8s8_comp", "zpm": "zp_comp"}
_LEADING_DIMENSION = re.compile(r"\bld([ab]):(\d+)")
_FUSED_DEPTHWISE = re.compile(r"post[-_]ops:\S*(?<![a-z])dw[:_]k")


def translate(
    kind: str,
    engine: str,
    prop_kind: str,
    tensors: Sequence[LoggedTensor],
    attributes: str,
    settings: Mapping[str, str],
    shape: str,
) -> tuple[Problem, list[str]]:
    """The problem, and notes on where it differs from what ran."""
    if not (primitive := logged_as(kind)):
        raise Unimplemented(f"primlab has no {kind}")
    if _FUSED_DEPTHWISE.search(attributes):
        raise Unimplemented("primlab lacks the post-op dw, which fuses a depthwise convolution")
    if not tensors or not tensors[0].dims:
        raise Unimplemented("the line does not give the dims, as happens with run-time dims")
    if kind == "gemm_api":
        tensors, attributes = _as_matmul(tensors, attributes)
    if groups := re.search(r"(?<![a-z])g(\d+)", shape):
        settings = {**settings, "groups": groups[1]}
    translator = _Translator(primitive, form_of(kind), engine, prop_kind, tensors, settings, shape)
    try:
        problem = _OWN_RULES.get(primitive, _Translator.as_declared)(translator)
    except KeyError as missing:
        raise Unimplemented(f"the line lacks {missing}") from None
    reader = AttributeReader(problem, tensors, translator.settings)
    problem = problem.replace(**reader.options(attributes))
    return problem, list(dict.fromkeys(translator.notes + reader.notes))


def _as_matmul(tensors: Sequence[LoggedTensor], attributes: str) -> tuple[list[LoggedTensor], str]:
    """A direct call of sgemm has leading dimensions for strides, and alpha for a scale."""
    leading, strided = dict(_LEADING_DIMENSION.findall(attributes)), []
    for tensor in tensors:
        if size := leading.get({"src": "a", "wei": "b"}.get(tensor.name)):
            strides = f"{size}x1" if tensor.memory.tag == "ab" else f"1x{size}"
            tensor = tensor._replace(memory=tensor.memory._replace(strides=strides))
        strided.append(tensor)
    attributes = _LEADING_DIMENSION.sub("", attributes).replace("oscale:common", "oscale:0")
    return strided, re.sub(r"\bbeta:", "attr-post-ops:sum:", attributes)


class _Translator:
    def __init__(
        self,
        primitive: type[Problem],
        form: Form,
        engine: str,
        prop_kind: str,
        tensors: Sequence[LoggedTensor],
        settings: Mapping[str, str],
        shape: str,
    ) -> None:
        self.primitive, self.form, self.engine, self.shape = primitive, form, engine, shape
        self.settings = {key.replace("-", "_"): value for key, value in settings.items()}
        self.settings["dir"] = _DIRECTIONS.get(prop_kind, prop_kind)
        if "flags" in settings:  # oneDNN 2 had one flag for scale and shift
            self.settings["flags"] = settings["flags"].replace("S", "CH")
        self.tensors = {tensor.name: tensor for tensor in tensors}
        self.first = tensors[0]
        self.notes: list[str] = []

    def as_declared(self, *more_shapes: Dims, **more_options: Any) -> Problem:
        """Types, tags and strides go to the options for them, and a setting to that of its name."""
        problem = self._with_shapes(*more_shapes)
        declared, usual = problem.options(), stated(problem, "tag")
        strided = declared["strides"].syntax.slots if "strides" in declared else ()
        types = {name: own.memory.dtype for name, own in self._in_slots(problem, "type")}
        tags = {}
        for name, tensor in self._in_slots(problem, "tag"):
            if name in strided and tensor.memory.is_strided:
                tags[name] = usual[name]
            else:
                tag_of = self._tag if name in strided else self._dense_tag
                tags[name] = tag_of(tensor, may_be_any=usual.get(name, "any") == "any")
        options: dict[str, Any] = {k: v for k, v in self.settings.items() if k in declared}
        options |= stating(problem, "type", types) | stating(problem, "tag", tags)
        if strided:
            options["strides"] = [_strides(self._tensor(name)) for name in strided]
        problem = problem.replace(**options | dict(self._from_form()) | more_options)
        for key, words in self.form.unlogged.items():
            value = declared[key].format(getattr(problem, key))
            self.notes.append(f"The log does not give {words}: {value} stands in.")
        return problem

    def _with_shapes(self, *more: Dims) -> Problem:
        """Where there may be any number of sources, the shapes or the types tell how many."""
        primitive, options = self.primitive, self.primitive.options()
        if issubclass(primitive, SpatialProblem):
            return sized(primitive, [own.memory for own in self.tensors.values()], self.shape)
        of_each = {key: option for key, option in options.items() if option.of == EACH_SOURCE}
        if not of_each:
            return primitive(*(self._tensor(name).dims for name in primitive.shape_names), *more)
        sources = [tensor for name, tensor in self.tensors.items() if name != "dst"]
        types: dict[str, Any] = {
            key: [source.memory.dtype for source in sources]
            for key, option in of_each.items()
            if option.syntax.is_list and option.syntax.role == "type"
        }
        self.tensors.setdefault("src0", self.first)  # a single one has no number
        return primitive(*(source.dims for source in sources[: 1 if types else None]), **types)

    def _in_slots(self, problem: Problem, role: Role) -> Iterator[tuple[str, LoggedTensor]]:
        """The tensors that can have a type or a tag. Those with a default must be logged."""
        required = stated(problem, role)
        for name in slots_of(problem, role):
            if name in required or name in self.tensors:
                yield name, self._tensor(name)

    def _tensor(self, name: str) -> LoggedTensor:
        """Or its gradient. In many versions, `data` stands for both src and dst."""
        is_backward = self.settings["dir"].startswith("BWD")
        meanings = self.form.descriptors(is_backward)
        logged = (own for own, meant in meanings.items() if name in meant)
        for own in (name, *logged, f"diff_{name}", "data"):
            if own in self.tensors:
                return self.tensors[own]
        if is_backward or len(slots_of(self.primitive, "tag")) == 1:
            return self.first
        raise KeyError(name)

    def _from_form(self) -> Iterator[tuple[str, str]]:
        for key, names in self.form.types.items():
            yield from ((key, own.memory.dtype) for own in self._present(names))
        for key, names in self.form.tags.items():
            yield from ((key, self._dense_tag(own, True)) for own in self._present(names))

    def _present(self, names: str) -> list[LoggedTensor]:
        return [self.tensors[name] for name in names.split() if name in self.tensors]

    def matmul(self) -> Problem:
        memories = [self.tensors[name].memory for name in ("src", "wei", "dst")]
        options: dict[str, Any] = {}
        if bias := self.tensors.get("bia"):
            mask = bias.memory.mask or mask_of(bias.dims)
            options |= {"bia_dt": bias.memory.dtype, "bia_mask": mask}
        encodings = [memory.tag * (memory.format_kind == "sparse") for memory in memories]
        if any(encodings):
            self.notes.append("The log does not say how sparse the tensor was: 90% zeros stand in.")
        return self.as_declared(encoding=encodings, **options)

    def weighted(self) -> Problem:
        """A direction with a B has a bias of the usual type. Any other needs `bia_dt`."""
        weights = self._tensor("wei")
        memory = weights.memory
        if memory.format_kind != "blocked" or memory.flags not in (None, "", "f0"):
            # Only `any` gives Winograd's layout or compensation, though oneDNN 2 did not mark it.
            self.tensors[weights.name] = weights._replace(memory=memory._replace(properties="a"))
        problem = self.as_declared()
        if not (biases := self._present("bia diff_bia")):
            return problem
        with_bias = {"FWD_D": "FWD_B", "BWD_W": "BWD_WB"}.get(self.settings["dir"])
        dtype, usual = biases[0].memory.dtype, stated(problem, "type")["wei"]
        is_usual = with_bias and dtype == ("f32" if usual.is_integer else usual)
        direction = with_bias or self.settings["dir"]
        return problem.replace(dir=direction, bia_dt="undef" if is_usual else dtype)

    def binary(self) -> Problem:
        """A condition's dims and tag are given only if they are not those of src0."""
        condition = self.tensors.get("src2")
        shapes = [condition.dims] if condition and condition.dims != self.first.dims else []
        problem = self.as_declared(*shapes)
        tags = stated(problem, "tag")
        is_same = tags.get("src2") == tags["src0"]
        return problem.replace(stag=[tags["src0"], tags["src1"]]) if is_same else problem

    def reorder(self) -> Problem:
        flags = self.tensors["dst"].memory.flags or ""
        found = re.findall(rf"({'|'.join(_OUTPUT_FLAGS)})(\d+)", flags)
        if found:
            self.notes.append(
                "It also appended compensation for oneDNN's int8 kernels. A batch file asks for "
                "that with --oflag, but the problem that runs here only packs the weights."
            )
        return self.as_declared(
            oflag="+".join(f"{_OUTPUT_FLAGS[name]}:{mask}" for name, mask in found),
            cross_engine=self.engine if self.engine in ("cpu2gpu", "gpu2cpu") else None,
        )

    def eltwise(self) -> Problem:
        names = "alg", "alpha", "beta"
        words = todays_eltwise(self.first, *(self.settings[name] for name in names))
        self.settings.update(zip(names, words, strict=True))
        return self.as_declared()

    def attention(self) -> Problem:
        """A mask is `1d` or `causal:top_left`, and in later versions spelled as in benchdnn."""
        tensors = [self.tensors[name] for name in ("query", "key", "val", "dst")]
        options: dict[str, Any] = {
            f"{own.name[0]}tag": "abx" if own.memory.is_strided else self._tag(own)
            for own in tensors
        }
        dims, masks = [own.dims for own in tensors[:3]], self.settings.get("msk", "")
        if causal := re.search("top_left|bottom_right", masks):
            options["mask"] = f"causal_{causal[0]}"
        if buffer := re.search("[12]d", masks):
            options["mdt"] = self.tensors["msk"].memory.dtype
            self.notes.append("The log does not give the mask's batch: all heads share one here.")
            if causal:
                queries = dims[0][-2] if buffer[0] == "2d" else 1
                dims.append((*[1] * (len(dims[0]) - 2), queries, dims[1][-1]))
            options.setdefault("mask", f"buffer_{buffer[0]}")
        self.notes.append("The log does not give the scale: 1 / sqrt(head size) stands in.")
        problem = Attention(
            *dims,
            dir="FWD_I" if self.settings["dir"] == "undef" else self.settings["dir"],
            dt=[own.memory.dtype for own in tensors],
            strides=[*map(_strides, tensors), ""],
            scale="div" * self.settings.get("scl", "").startswith("div"),
            **options,
        )
        problem.describe()  # it refuses a backward pass, and quantized keys and values
        return problem

    def _tag(self, tensor: LoggedTensor, may_be_any: bool = False) -> str:
        memory = tensor.memory
        if may_be_any and (memory.is_any or memory.format_kind == "sparse"):
            return "any"
        if memory.format_kind != "blocked":
            raise Unimplemented(f"{tensor.name} has a {memory.format_kind} layout, with no tag")
        return memory.tag

    def _dense_tag(self, tensor: LoggedTensor, may_be_any: bool = False) -> str:
        if tensor.memory.strides:
            self.notes.append(
                f"{tensor.name} had the strides {tensor.memory.strides}. "
                f"A {self.primitive.driver} problem takes only a tag for it, so it is dense here."
            )
        return self._tag(tensor, may_be_any)


# For lines that say more than the options declare, or say it otherwise in another version.
_OWN_RULES: dict[type[Problem], Callable[[_Translator], Problem]] = {
    Matmul: _Translator.matmul,
    **dict.fromkeys((Conv, Deconv, InnerProduct), _Translator.weighted),
    Binary: _Translator.binary,
    Reorder: _Translator.reorder,
    Eltwise: _Translator.eltwise,
    Attention: _Translator.attention,
}


def _strides(tensor: LoggedTensor) -> str:
    md = tensor.md if tensor.memory.is_strided else None
    if tensor.memory.is_strided and md is None:
        raise Unimplemented(f"the strides {tensor.memory.strides} of {tensor.name} overlap")
    return format_dims(md.strides) if md else ""
