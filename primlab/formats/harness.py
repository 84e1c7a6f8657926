"""benchdnn's flags that belong to the harness and not to a problem, and those it has dropped."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from primlab.attributes.text import parse_choice, parse_flag, parse_integer, parse_number
from primlab.errors import InvalidArguments, about, quoted


@dataclass(frozen=True)
class Harness:
    """How a problem is to be run."""

    mode: str = "C"  # C checks, P times, CP does both, R runs, I creates, L lists
    engine: str = "cpu"
    canonical: bool = False
    max_ms_per_prb: float = 3000.0
    fix_times_per_prb: int = 0
    cold_cache: str = "none"
    perf_template: str = "def"

    def with_flag(self, flag: str, text: str) -> "Harness":
        field = flag[2:].replace("-", "_")
        with about(flag):
            value = SETTINGS[flag](text) if text else getattr(Harness, field)
        return replace(self, **{field: value})


def _parse_mode(text: str) -> str:
    mode = parse_choice(text, "mode", ("C", "P", "CP", "PC", "F", "R", "I", "L"))
    return {"PC": "CP", "F": "P"}.get(mode, mode)


def _parse_engine(text: str) -> str:
    engine = parse_choice(text.partition(":")[0], "engine", ("cpu", "gpu", "cuda", "onednn"))
    return "cuda" if engine == "gpu" else engine


def _parse_milliseconds(text: str) -> float:
    if not 0 < (value := parse_number(text)) <= 3_600_000:
        raise InvalidArguments(f"{quoted(text)} is not a time above 0 ms and up to an hour")
    return value


def _parse_cold_cache(text: str) -> str:
    return parse_choice(text.partition("+")[0], "cold-cache mode", ("none", "wei", "all", "custom"))


SETTINGS: dict[str, Callable[[str], Any]] = {
    "--mode": _parse_mode,
    "--engine": _parse_engine,
    "--canonical": parse_flag,
    "--max-ms-per-prb": _parse_milliseconds,
    "--fix-times-per-prb": parse_integer,
    "--cold-cache": _parse_cold_cache,
    "--perf-template": str,
}

# Accepted, so that any benchdnn line can be pasted, but they change nothing here.
IGNORED = (
    "--allow-enum-tags-only",
    "--attr-same-pd-check",
    "--check-ref-impl",
    "--cpu-isa-hints",
    "--execution-mode",
    "--fast-ref",
    "--fast-ref-gpu",
    "--mem-check",
    "--memory-kind",
    "--mode-modifier",
    "--num-streams",
    "--repeats-per-prb",
    "--start",
    "--stream-kind",
    "--summary",
    "--verbose",
)
VERBOSITY = re.compile(r"-v[0-9]+")

REMOVED = {
    "--attr-oscale": "--attr-scales, as in --attr-scales=src:common:2",
    "--attr": "--attr-scales, --attr-zero-points and --attr-post-ops",
    "--cfg": "--dt, as in --dt=u8:s8:f32",
    "--def-scales": "--attr-scales with a comma list",
    "--runtime_mb": "--runtime_dims_masks",
    "--runtime_m": "--runtime_dims_masks",
    "--runtime_n": "--runtime_dims_masks",
    "--runtime_k": "--runtime_dims_masks",
    "--ld_src": "--strides",
    "--ld_wei": "--strides",
    "--ld_dst": "--strides",
}

# benchdnn's other drivers, each with the nearest thing here, if there is one.
OTHER_DRIVERS = {
    "--ip": "an inner product is --matmul --wtag=ba MBxIC:ICxOC",
    "--brgemm": "use --matmul with batch dims",
    "--sum": "use --binary --alg=add",
    "--prelu": "prelu is a post-op here: --attr-post-ops=prelu",
    "--conv": "a 1x1 convolution on nhwc is a --matmul",
    **dict.fromkeys(("--bnorm", "--gnorm", "--lnorm", "--lrn", "--softmax", "--reduction"), ""),
    **dict.fromkeys(("--concat", "--deconv", "--pool", "--resampling", "--shuffle"), ""),
    **dict.fromkeys(("--graph", "--rnn", "--self"), ""),
}
