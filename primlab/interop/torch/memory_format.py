"""Copies of a model in another memory format, and whether they compute the same."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Container, MutableMapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from primlab import host
from primlab.errors import InvalidArguments
from primlab.interop.torch.model import ModelCall
from primlab.interop.torch.state import Snapshot
from primlab.interop.torch.table import is_plain, tensors_in

_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def module_of(call: ModelCall) -> nn.Module | None:
    """The module that is called, or whose method is. What a function uses cannot be copied."""
    owner = getattr(call.model, "__self__", call.model)
    return owner if isinstance(owner, nn.Module) else None


def _weights(call: ModelCall) -> list[Tensor]:
    module = module_of(call)
    assert module is not None
    return [*filter(is_plain, itertools.chain(module.parameters(), module.buffers()))]


def _mapped(function: Callable[[Tensor], object], tree: Any) -> Any:
    """As torch's `tree_map` on tensors, but also in dataclasses and in any kind of mapping."""

    def mapped(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return function(leaf)
        if isinstance(leaf, MutableMapping):
            leaf = copy.copy(leaf)
            leaf.update(_mapped(function, dict(leaf)))
        elif dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            leaf = copy.copy(leaf)
            for name in (own.name for own in dataclasses.fields(leaf) if hasattr(leaf, own.name)):
                object.__setattr__(leaf, name, _mapped(function, getattr(leaf, name)))
        return leaf

    return tree_map(mapped, tree)


def _plain_tensors(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def keep(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    _mapped(keep, tree)
    return [*filter(is_plain, found)]


def has_channels_last(call: ModelCall) -> bool:
    """Whether a weight or an argument is. To torch, even the strides of dims of size 1 count."""
    tensors = *_weights(call), *_plain_tensors((call.args, dict(call.kwargs)))
    images = (own for own in tensors if own.ndim in _LAST and own.stride(1) == 1)
    return any(own.stride() != torch.empty(own.shape, device="meta").stride() for own in images)


def copied(call: ModelCall) -> ModelCall:
    module = module_of(call)
    assert module is not None
    _require_own_forwards(module)
    on_host = sum(own.nbytes for own in _weights(call) if own.is_cpu)
    host.require_memory(on_host, "a copy of the model")
    with torch.inference_mode(False):
        # deepcopy refuses a tensor that is part of a graph, such as a kept activation.
        kept = tensors_in([vars(own) for own in module.modules()])
        memo = {id(own): own.detach().clone() for own in kept if not own.is_leaf}
        return dataclasses.replace(call, model=copy.deepcopy(call.model, memo))


def _require_own_forwards(module: nn.Module) -> None:
    """deepcopy shares a function with what it uses.

    A compiled copy would count against torch's limit on recompiling, past which it runs uncompiled.
    """
    modules = set(module.modules())
    for path, own in module.named_modules():
        name, forward = path or "it", vars(own).get("forward")
        if own._compiled_call_impl or hasattr(forward, "_torchdynamo_orig_callable"):
            raise InvalidArguments(
                f"{name} is compiled. Profile the uncompiled model. Or convert it to the other "
                "layout, profile it again, and compare the two with pl.diff"
            )
        if isinstance(forward, FunctionType) and modules & {*Snapshot(None, forward).modules}:
            raise InvalidArguments(
                f"{name} has a function in place of its forward, which would use the weights of "
                "the original"
            )


def converted(call: ModelCall, to_last: bool, images: Container[tuple[int, int]]) -> ModelCall:
    """A copy. An argument is converted if its rank and channels are among those of `images`."""

    def laid_out(tensor: Tensor) -> Tensor:
        wanted = _LAST[tensor.ndim] if to_last else torch.contiguous_format
        return tensor.detach().clone(memory_format=wanted)

    def argument(tensor: Tensor) -> Tensor:
        if is_plain(tensor) and tensor.ndim in _LAST and (tensor.ndim, tensor.size(1)) in images:
            return laid_out(tensor).requires_grad_(tensor.requires_grad)
        return tensor

    call = copied(call)
    with torch.inference_mode(False):
        for tensor in _weights(call):
            if tensor.ndim in _LAST:
                tensor.data = laid_out(tensor)
        args, kwargs = _mapped(argument, (call.args, dict(call.kwargs)))
    return dataclasses.replace(call, args=args, kwargs=kwargs)


def outputs(call: ModelCall, snapshot: Snapshot, in_eval: bool = False) -> list[Tensor]:
    """Of one run inside `call.trial()`."""
    snapshot.rewind()
    if in_eval and (module := module_of(call)) is not None:
        module.eval()  # which the snapshot undoes
    found = [own.detach().clone() for own in _plain_tensors(call.run())]
    snapshot.rewind()
    return found


def distance(expected: Sequence[Tensor], found: Sequence[Tensor]) -> float:
    """Of the output that differs most: the norm of the difference over that of the output."""
    if [own.shape for own in expected] != [own.shape for own in found]:
        return math.inf
    worst = 0.0
    for pair in zip(expected, found, strict=True):
        want, got = (own.to(torch.promote_types(own.dtype, torch.float64)) for own in pair)
        if not torch.equal(finite := want.isfinite(), got.isfinite()):
            return math.inf
        error, size = float((got - want)[finite].norm()), float(want[finite].norm())
        worst = max(worst, error / size if size else math.inf if error else 0.0)
    return worst
