"""From the attributes of a verbose line to benchdnn's options, for oneDNN 2.0 to 3.13."""

import re
from collections.abc import Iterator, Mapping, Sequence

from primlab.attributes.algorithms import BINARY, short_name
from primlab.attributes.text import parse_integer, parse_number, split_entries
from primlab.errors import Unimplemented, quoted
from primlab.interop.benchdnn import retired
from primlab.interop.verbose.tensors import LoggedTensor
from primlab.memory.masks import POLICIES, mask_value
from primlab.ops import Binary, Matmul
from primlab.ops.matmul import QUANTIZATION_POLICIES
from primlab.ops.problem import Problem
from primlab.ops.weighted import WeightedProblem

_PLACEHOLDERS = {"scales": "0.5", "zero_points": "1", "dropout": "0.5"}
_MODES = {
    "scratchpad": "scratchpad",
    "scratchpad_mode": "scratchpad",
    "fpmath": "fpmath",
    "fpmath_mode": "fpmath",
    "acc": "acc_mode",
    "acc_mode": "acc_mode",
    "rounding_mode": "rounding_mode",
    "deterministic": "deterministic",
}
# Until 2.2 attributes ended in semicolons, and lists were quoted: `post_ops:'sum;eltwise_relu;';`
_ATTRIBUTE = re.compile(r"(?:attr-)?([\w-]+)(?::(?:'([^']*)'|([^\s;]*)))?")
_OLD_SEPARATOR = re.compile(r";|_(?=src|wei|dst:)")


def todays_eltwise(first: LoggedTensor, name: str, alpha: str = "0", beta: str = "0") -> list[str]:
    """The algorithm, alpha and beta. oneDNN 3 dropped some, and gave parameters to others.

    The `first` tensor of the line tells its age: an old line has no field for strides.
    """
    alg = short_name(name)
    has_no_parameters = first.memory.strides is None and parse_number(alpha) == 0
    if replacement := retired.eltwise_today(alg, alpha):
        return [*replacement, "0"][:3]
    if alg == "soft_relu" and has_no_parameters:
        return [alg, "1", "0"]
    if alg == "hardswish" and has_no_parameters:
        return [alg, f"{1 / 6:g}", "0.5"]
    return ["gelu_tanh" if alg == "gelu" else alg, alpha, beta]


class AttributeReader:
    """For a problem that has its other options. `notes` says where a value had to be made up."""

    def __init__(
        self, problem: Problem, tensors: Sequence[LoggedTensor], settings: Mapping[str, str]
    ) -> None:
        self._problem, self._first = problem, tensors[0]
        self._has_bias = any(tensor.name == "bia" for tensor in tensors)
        self._has_runtime_dims = "runtime_dims_masks" in settings
        self.notes: list[str] = []

    def options(self, text: str) -> dict[str, str]:
        options: dict[str, list[str]] = {}
        for word, listed, value in _ATTRIBUTE.findall(text):
            name = word.replace("-", "_")
            entries = list(filter(None, _OLD_SEPARATOR.split(listed))) or split_entries(value)
            if name in _MODES:
                options[_MODES[name]] = [value]
            elif name == "post_ops":
                options[name] = [step for entry in entries for step in self._post_op(entry)]
            elif name == "oscale":
                options.setdefault("scales", []).append(self._output_scale(value))
            elif name in ("scales", "zero_points"):
                if listed and isinstance(self._problem, Binary):
                    entries = self._numbered_sources(entries)
                translated = (self._quantization(name, entry) for entry in entries)
                options.setdefault(name, []).extend(translated)
            elif name == "dropout":
                options[name] = [self._dropout(value)]
            else:
                raise Unimplemented(f"primlab lacks the attribute {quoted(word)}")
        return {name: "+".join(entries) for name, entries in options.items()}

    def _dropout(self, value: str) -> str:
        """`[tag][:seed type:has an offset:has host scalars]`"""
        fields = value.split(":")
        *tag, _, has_offset, on_host = fields if len(fields) >= 3 else [*fields, "", "0", "0"]
        if tag == ["undef"]:
            self.notes.append("The dropout wrote no mask. Here it writes one.")
            tag = []
        if has_offset != "0":
            self.notes.append(
                "The dropout had an offset, which the log does not give: 0 stands in."
            )
        words = self._placeholder("dropout"), "0", "".join(tag) or "abx"
        return ":".join(words) + ":0:true" * (on_host != "0")

    def _numbered_sources(self, entries: list[str]) -> list[str]:
        """oneDNN 2.0 called both sources `src`."""
        if len(entries) == 1 and entries[0].startswith("src:"):
            self.notes.append("The log does not say which source was scaled: src0 stands in.")
        return [entry.replace("src:", f"src{place}:") for place, entry in enumerate(entries)]

    def _placeholder(self, name: str) -> str:
        value = _PLACEHOLDERS[name]
        self.notes.append(f"The log has no values for {name.replace('_', ' ')}: {value} stands in.")
        return value

    def _policy(self, mask: str, channels_last: bool = False) -> str:
        """benchdnn takes a name here, so give one where there is one."""
        ndims = len(self._first.dims)
        bits = mask_value(parse_integer(mask), ndims)
        names = QUANTIZATION_POLICIES if channels_last else POLICIES
        masks = ((p, mask_value(p, ndims, channels_last=channels_last)) for p in names)
        return next((policy for policy, value in masks if value == bits), str(bits))

    def _quantization(self, name: str, entry: str) -> str:
        """`wei:2`, then the value in oneDNN 2, or the type and the groups since 3.4."""
        tensor, _, rest = entry.partition(":")
        rest = rest.replace("dynamic_mx", "mx")  # as benchdnn calls it
        mask, *fields = (word for word in rest.split(":") if word != "host_scalar")
        policy = self._policy(mask, isinstance(self._problem, Matmul) and len(self._first.dims) > 1)
        if isinstance(self._problem, WeightedProblem):
            policies = self._problem._policies(f"{name}.{tensor}")
            named = {bits: word for word, bits in policies.items()}
            policy = named.get(parse_integer(mask), mask)
        if "host_scalar" in rest:
            policy = "host_scalar"
        value = fields.pop(0) if fields and not fields[0][:1].isalpha() else "*"
        if policy in ("common", "host_scalar"):
            fields.insert(0, self._placeholder(name) if value == "*" else value)
        return ":".join([tensor, policy, *fields])

    def _output_scale(self, value: str) -> str:
        """oneDNN 2 scaled the result, which is to scale one source."""
        if self._has_bias:
            self.notes.append("oneDNN 2 scaled the bias too. Here only the product is scaled.")
        if not isinstance(self._problem, Matmul | WeightedProblem):
            return self._quantization("scales", f"src:{value}")
        is_common = value.partition(":")[0] == "0"
        return self._quantization("scales", f"wei:{value}") if is_common else "wei:per_oc"

    def _post_op(self, entry: str) -> Iterator[str]:
        name, *fields = entry.split(":")
        if name.startswith("eltwise_"):
            yield ":".join(todays_eltwise(self._first, name, *fields[:2]))
            yield from (f"linear:{scale}" for scale in fields[2:3] if parse_number(scale) != 1)
        elif name == "prelu":
            yield f"prelu:{self._policy(fields[0] if fields else '0')}"
        elif short_name(name) in BINARY:
            if "grouped" in fields:
                raise Unimplemented(f"primlab lacks the grouped layout of the operand of {name}")
            has_no_tag = len(fields) == 2 and self._has_runtime_dims
            yield ":".join([name, *fields, *["abx"] * has_no_tag])  # `any` needs known dims
        else:
            yield entry
