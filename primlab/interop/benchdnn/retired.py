"""Words that benchdnn has dropped since oneDNN 1 and 2, and how each is spelled today."""

import re
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from primlab.attributes.algorithms import short_name
from primlab.errors import InvalidArguments, quoted
from primlab.memory.dtypes import DataType

MATMUL_DIMS = re.compile(r"((?:(?:mb|[mnk])[0-9]{1,19}_?){3,4})(n.*)?")  # then perhaps a name

_TYPE = re.compile("|".join(DataType))
_NEXT_TENSOR = re.compile(r"_(?=(?:src[01]?|wei|dst):)")
_BARE_VALUE = re.compile(r"\b(src|wei|dst):(?=-?[0-9]+\*?(?:\+|$))")
_FILL_VALUE = re.compile(r"(:per_[a-z_0-9]+)(?::-?[0-9.]+)?\*?(?=[+,]|$)")  # seeded the data
_ELTWISE = {  # the algorithm, alpha and beta that compute the same; {} is the old alpha
    "bounded_relu": ("clip", "0", "{}"),
    "brelu": ("clip", "0", "{}"),
    "logsigmoid": ("soft_relu", "-1"),
    "soft_relu_v2": ("soft_relu", "{}"),
}
_OUTPUT_FLAG = re.compile(r"(g?)conv_(s8s8|zp)(?:_comp)?")


class _Command(NamedTuple):
    """What the new spelling of a word depends on."""

    driver: str
    values: dict[str, str]  # by flag
    ndims: int


def matmul_dims(word: str) -> str:
    """`24x160:160x96` for `m24n96k160`. Any other word stays as it is."""
    if not (match := MATMUL_DIMS.fullmatch(word)):
        return word
    pairs = re.findall(r"([a-z]+)([0-9]+)", match[1])
    sizes = dict(pairs)
    if len(sizes) < len(pairs) or not sizes.keys() >= set("mnk"):
        return word
    batch = f"{sizes['mb']}x" if int(sizes.get("mb", 0)) else ""
    name = (match[2] or "").replace('"', "")
    return "{0}{m}x{k}:{0}{k}x{n}{1}".format(batch, name, **sizes)


def eltwise_today(name: str, alpha: str) -> list[str]:
    """The algorithm and parameters that replace a dropped one. Empty if it was not dropped."""
    return [word.format(alpha) for word in _ELTWISE.get(short_name(name), ())]


def _types(text: str, command: _Command) -> str:
    if command.driver in ("binary", "reorder", "softmax"):
        return "--sdt and --ddt"
    configurations = [_TYPE.findall(item) for item in text.split(",")]
    if re.sub("[,:]", "", _TYPE.sub("", text)) or set(map(len, configurations)) - {1, 3}:
        return "--dt=SRC:WEI:DST"
    return "--dt=" + ",".join(map(":".join, configurations))


def _output_scales(text: str, command: _Command) -> str:
    """Scaling the result is scaling one source. Only a common value is written in a line."""
    tensor = "wei" if command.driver == "matmul" else "src"

    def entry(old: str) -> str:
        policy, _, value = old.rstrip("*").partition(":")
        if policy in ("", "none"):
            return ""
        return f"{tensor}:{policy}" + f":{value or 1}" * (policy == "common")

    return "--attr-scales=" + ",".join(map(entry, text.split(",")))


def _scales(text: str, command: _Command) -> str:
    return "--attr-scales=" + _FILL_VALUE.sub(r"\1", _NEXT_TENSOR.sub("+", text.strip("'")))


def _zero_points(text: str, command: _Command) -> str:
    entries = _NEXT_TENSOR.sub("+", text.strip("'"))
    if entries != text or "*" in text:  # or else a bare number is a mask
        entries = _BARE_VALUE.sub(r"\1:common:", entries)
    return "--attr-zero-points=" + _FILL_VALUE.sub(r"\1", entries)


def _post_ops(text: str, command: _Command) -> str:
    def step(old: re.Match[str]) -> str:
        name, alpha, *_ = (*old[0].split(":"), "0")
        return ":".join(eltwise_today(name, alpha)) or old[0]

    return "--attr-post-ops=" + re.sub(r"[^+,]+", step, text.replace("'", "").replace(";", "+"))


def _attributes(text: str, command: _Command) -> str:
    """`oscale=common:2;post_ops='sum;relu'`: each part has a flag of its own today."""
    parts = re.findall(r"(oscale|scales|zero_points|post_ops)=((?:(?!;\w+=).)*)", text)
    flags = ((f"--attr-{name.replace('_', '-')}", value.rstrip(";")) for name, value in parts)
    words = [_RESPELLED[flag](value, command) for flag, value in flags]
    return " ".join(words) or "--attr-scales, --attr-zero-points and --attr-post-ops"


def _runtime_masks(text: str, command: _Command) -> str:
    rows, columns = 1 << command.ndims - 2, 1 << command.ndims - 1
    bits = {"mb": (1, 1), "m": (rows, 0), "n": (0, columns), "k": (columns, rows)}
    src = wei = 0
    for axis, (in_src, in_wei) in bits.items():
        is_set = {"true", "1"} & set(command.values.get(f"--runtime_{axis}", "").split(","))
        if is_set and (axis != "mb" or command.ndims > 2):
            src, wei = src | in_src, wei | in_wei
    return f"--runtime_dims_masks={src}:{wei}"


def _leading_dims(text: str, command: _Command) -> str:
    if command.ndims > 2:
        return "--strides=SRC:WEI:DST, with a stride for each dim"
    strides = []
    for tensor in "src", "wei", "dst":
        form = "1x{}" if command.values.get(f"--{tensor[0]}tag") == "ba" else "{}x1"
        size = command.values.get(f"--ld_{tensor}", "")
        strides.append(form.format(size) if size.isdigit() else "")
    return f"--strides={':'.join(strides)} in place of the tags"


def _algorithm(text: str, command: _Command) -> str:
    if command.driver == "reorder":
        return ""
    values = eltwise_today(text, command.values.get("--alpha", "0")) or [text]
    return " ".join(map("--{}={}".format, ("alg", "alpha", "beta"), values))


def _output_flags(text: str, command: _Command) -> str:
    def entry(old: re.Match[str]) -> str:
        return f"{old[2]}_comp:{3 if old[1] else 1}"

    if not _OUTPUT_FLAG.search(text):
        return "" if text == "none" else f"--oflag={text}"
    return "--oflag=" + _OUTPUT_FLAG.sub(entry, text.replace(":", "+"))


def _for_both(kind: str) -> Callable[[str, _Command], str]:
    """One flag served src and dst."""

    def respell(text: str, command: _Command) -> str:
        is_split = command.driver in ("softmax", "reorder")
        return f"--s{kind}={text} --d{kind}={text}" if is_split else f"--{kind}={text}"

    return respell


def _renamed(flag: str) -> Callable[[str, _Command], str]:
    return lambda text, _: f"{flag}={text}"


# Each gives today's words for a flag's value: the same word if that is still right, or nothing.
_RESPELLED: dict[str, Callable[[str, _Command], str]] = {
    "--cfg": _types,
    "--attr": _attributes,
    "--attr-oscale": _output_scales,
    "--attr-scales": _scales,
    "--attr-zero-points": _zero_points,
    "--attr-post-ops": _post_ops,
    "--def-scales": lambda text, _: "--attr-scales=src:common:" + text.replace(",", ",src:common:"),
    **dict.fromkeys(("--runtime_mb", "--runtime_m", "--runtime_n", "--runtime_k"), _runtime_masks),
    **dict.fromkeys(("--ld_src", "--ld_wei", "--ld_dst"), _leading_dims),
    "--alg": _algorithm,
    "--oflag": _output_flags,
    "--flags": lambda text, _: "--flags=" + text.replace("S", "CH"),  # scale and shift in one
    "--dt": _for_both("dt"),
    "--tag": _for_both("tag"),
    "--idt": _renamed("--sdt"),
    "--odt": _renamed("--ddt"),
    "--itag": _renamed("--stag"),
    "--otag": _renamed("--dtag"),
}
EMPTY = ("--cfg=", "--attr=", "--attr-oscale=")  # these asked for the default


def refusal(word: str, words: list[str], driver: str) -> InvalidArguments | None:
    """If `word` is an old one: the error that spells it anew, and the others among `words` too."""
    first_shapes = (matmul_dims(w).partition(":")[0] for w in words if not w.startswith("-"))
    ndims = max(2, next(first_shapes, "").count("x") + 1)
    values = {flag: text for flag, _, text in (w.partition("=") for w in words)}
    command = _Command(driver, values, ndims)
    old_by_new: dict[str, list[str]] = {}
    for each in dict.fromkeys((word, *words)):
        flag, _, text = each.partition("=")
        new = _RESPELLED[flag](text, command) if text and flag in _RESPELLED else each
        if new != each:
            is_kept = new.partition("=")[0] == flag
            old_by_new.setdefault(new, []).append(quoted(each) if is_kept else flag)
        elif each == word:
            return None
    return InvalidArguments(
        "; ".join(
            f"{' and '.join(old)} {'were' if old[1:] else 'was'} removed from benchdnn: "
            + (f"use {textwrap.shorten(new, 400)}" if new else "leave it out")
            for new, old in old_by_new.items()
        )
    )
