"""Attention as a function on arrays, with torch's conventions."""

from typing import Any

import numpy as np

from primlab.errors import InvalidArguments, about, quoted
from primlab.memory.dims import format_dims
from primlab.memory.dtypes import DataType
from primlab.memory.foreign import is_causal_bias
from primlab.memory.masks import broadcast_shape
from primlab.ops import Attention
from primlab.runtime.arrays.call import ArrayCall
from primlab.runtime.arrays.options import array_function
from primlab.runtime.arrays.promotion import holds_integers
from primlab.runtime.arrays.replay import Trace

_SOURCES = ("query", "key", "value")
_CAUSAL = {
    False: "",
    True: "causal_top_left",
    "top_left": "causal_top_left",
    "bottom_right": "causal_bottom_right",
}


@array_function(Attention, "dir", "qtag", "ktag", "vtag", "strides", "mdt")
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool | str = False,
    scale: Any = None,
    **options: Any,
) -> Trace:
    """`softmax(scale * q @ k.mT + mask) @ v`, as torch's `scaled_dot_product_attention`.

    Each is (batch..., heads, length, head size), and may lack the batch and the heads. The batches
    are broadcast. `k` and `v` may have fewer heads, each shared by a group of those of `q`.
    `scale` defaults to `1 / sqrt(head size)`.

    A boolean `mask` is true where a key is seen, and a float one is added to the scores. Either is
    broadcast, and may come with `causal`, which lets query i see the keys up to i. With
    `causal="bottom_right"` the last query sees them all, which suits a cache of earlier keys. A
    query that sees no key gives zeros. torch's `causal_lower_right` and `causal_upper_left` serve
    as masks too.

    float64 runs on the slow NumPy reference, so pass float32 or a 16-bit type for speed.
    """
    if not isinstance(causal, bool | np.bool_ | str) or causal not in _CAUSAL:
        raise InvalidArguments(
            f'causal is True, False, "top_left" or "bottom_right", not {quoted(causal)}'
        )
    if isinstance(mask, bool | str):
        raise InvalidArguments(f"mask is an array: did you mean causal={quoted(mask)}?")
    bias, mask = (mask, None) if is_causal_bias(mask) else (None, mask)
    call = ArrayCall(Attention, options, dict(zip(_SOURCES, (q, k, v), strict=True)), mask=mask)
    _line_up(call)
    causal = causal if bias is None else _corner_of(bias, call, causal)
    real = _as_real(call.common_type)
    types = {name: real for name in _SOURCES if _as_real(own := call.md(name).dtype) is not own}
    scale = scale.item() if getattr(scale, "ndim", None) == 0 else scale
    found: dict[str, Any] = {"mask": _CAUSAL[causal], "scale": scale}
    strides = dict.fromkeys((*_SOURCES, "dst", "mask"), tuple[int, ...]())
    for name in _SOURCES:
        if (md := call.md(name)).is_dense:
            found[f"{name[0]}tag"] = md.tag
        else:
            strides[name] = md.strides
    if mask is not None:
        found |= {"mask": found["mask"] or "buffer", "mdt": _mask_type(call, real)}
        if (md := call.md("mask")).dtype is found["mdt"] and not md.inner_blks:
            strides["mask"] = md.strides
    found["strides"] = tuple(strides.values())
    return call.array(tuple(call.operands), found, dst=real, **types)


def _line_up(call: ArrayCall) -> None:
    """Transpose the keys, and give the queries the whole batch, as oneDNN wants them."""
    ranks = [call.ranks[name] for name in _SOURCES]
    if min(ranks) < 2:
        raise InvalidArguments(
            "q, k and v each need a length and a head size: add dims with [None]"
        )
    if call.ranks.get("mask", 0) > max(ranks):
        raise InvalidArguments(f"mask has {call.ranks['mask']} dims, but the scores {max(ranks)}")
    query, key, value = (call.md(name).dims for name in _SOURCES)
    if query[-1] != key[-1]:
        raise InvalidArguments(
            f"q is {format_dims(query)} and k is {format_dims(key)}, but both must end with the "
            "head size"
        )
    with about("batch dims"):
        batch = broadcast_shape(broadcast_shape(query[:-3], key[:-3]), value[:-3])
    heads = query[-3:-2]
    if heads == (1,):
        heads = (max(key[-3], value[-3]) * (0 not in (key[-3], value[-3])),)
    call.transpose("key")
    call.expand("query", (*batch, *heads, *query[-2:]))


def _corner_of(bias: Any, call: ArrayCall, causal: bool | str) -> str:
    """What one of torch's causal biases stands for."""
    if causal:
        raise InvalidArguments("mask is causal already: drop causal")
    own = bias.seq_len_q, bias.seq_len_kv
    if own != (lengths := (call.md("query").dims[-2], call.md("key").dims[-1])):
        raise InvalidArguments(
            f"mask is {format_dims(own)}, but a head's scores are {format_dims(lengths)}"
        )
    return "bottom_right" if bias.variant.name == "LOWER_RIGHT" else "top_left"


def _as_real(dtype: DataType) -> DataType:
    """Attention takes neither integers nor floats of 8 bits, all of which bf16 holds."""
    return DataType.f32 if dtype.is_integer else DataType.bf16 if dtype.bits < 16 else dtype


def _mask_type(call: ArrayCall, real: DataType) -> DataType:
    """NumPy makes f64 unless told otherwise, so an f64 mask does not ask for f64 arithmetic."""
    mask = call.operands["mask"]
    dtype = call.md("mask").dtype
    if holds_integers(mask) and dtype.bits > 8:
        raise InvalidArguments(
            "mask holds integers: pass mask != 0 to choose keys, or floats to add to the scores"
        )
    if dtype is DataType.f64 and real is not dtype:
        return DataType.f32
    return dtype if dtype.is_integer else _as_real(dtype)
