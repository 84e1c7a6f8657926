"""A model with its arguments, which can be run many times and leave no trace."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from primlab.errors import InvalidArguments, PrimlabError
from primlab.interop.torch.hooks import Site, hooked
from primlab.interop.torch.layer import Layer, span
from primlab.interop.torch.state import Snapshot, held_by
from primlab.interop.torch.table import COPY_IN, is_plain, layers_of
from primlab.ops.problem import Problem

Key = tuple[str, str, str, Problem]  # a module, an op and a phase, with one of their problems


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _autocasts() -> dict[str, torch.dtype]:
    return {d: torch.get_autocast_dtype(d) for d in ("cpu", "cuda") if torch.is_autocast_enabled(d)}


class _Alias(torch.autograd.Function):
    """The same elements. An op that writes them in place leaves the original's graph alone."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return tensor.data

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return gradients


def _is_in_graph(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_leaf and is_plain(value)


@dataclass(frozen=True, eq=False, repr=False)
class ModelCall:
    """`model(*args, **kwargs)`, in the modes of autograd and autocast that held at its making."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    has_grad: bool = field(default_factory=torch.is_grad_enabled)
    is_inference: bool = field(default_factory=torch.is_inference_mode_enabled)
    autocasts: Mapping[str, torch.dtype] = field(default_factory=_autocasts)

    @cached_property
    def _needs_aliases(self) -> bool:
        return self.has_grad and any(map(_is_in_graph, (*self.args, *self.kwargs.values())))

    def run(self) -> Any:
        """Once, to its end. Call it inside `trial`."""
        args, kwargs = self.args, self.kwargs
        if self._needs_aliases:
            given = filter(_is_in_graph, (*args, *kwargs.values()))
            aliases = {id(own): _Alias.apply(own) for own in given}
            args = tuple(aliases.get(id(own), own) for own in args)
            kwargs = {name: aliases.get(id(own), own) for name, own in kwargs.items()}
        result = self.model(*args, **kwargs)
        synchronize()
        return result

    @contextmanager
    def trial(self) -> Iterator[Snapshot]:
        """Enters the modes and warms up. Whatever runs change inside is put back at the end."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.has_grad))
            for device in _autocasts().keys() | self.autocasts.keys():
                dtype = self.autocasts.get(device)
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
            yield self._warm_up(stack)

    def _warm_up(self, stack: ExitStack) -> Snapshot:
        """The state that each run starts from.

        A table that a module makes at its first call stays, as in a plain loop. A cache that grows
        or fills with each call does not, nor does any change to an argument.
        """
        cold = self._snapshot(stack)
        modules = [*cold.modules]
        before = held_by(modules)
        with hooked(cold):
            self.run()
        after = held_by(modules)
        if sorted(before.values()) != (shapes := sorted(after.values())):
            cold.rewind(only_arguments=True)
            made = {own: own.detach().clone() for own in after if own not in before}
            warm = self._snapshot(second := stack.enter_context(ExitStack()))
            with suppress(Exception):  # a second call may find a cache full
                with hooked(warm):
                    self.run()
                is_same = all(torch.equal(*pair) for pair in made.items())
                if is_same and sorted(held_by(modules).values()) == shapes:
                    warm.warmed_up()
                    return warm
            second.close()
        cold.warmed_up()
        return cold

    def _snapshot(self, stack: ExitStack) -> Snapshot:
        snapshot = Snapshot(self.model, (self.args, self.kwargs))
        snapshot.add_card()
        stack.callback(snapshot.restore)
        return snapshot

    def layers(self, wanted: Collection[Key]) -> dict[Key, Layer]:
        """From one run, copies of the tensors of the first call of each."""
        found: dict[Key, Layer] = {}

        def watch(here: Site, named: dict[str, Any], written: list[str]) -> Any:
            keys = [k for k in wanted if here == (k[0], k[1].removeprefix(COPY_IN), k[2])]
            if not (keys := [key for key in keys if key not in found]):
                return None
            # An argument that is only read may be the very tensor that is written.
            before = tree_map_only(Tensor, twin, named) if written else named

            def finish(result: Any) -> None:
                for key in keys:
                    _, op, _, problem = key
                    with suppress(PrimlabError, StopIteration):
                        own = next(
                            it for it in layers_of(op, before, result) if it.problem == problem
                        )
                        given, made = ({k: twin(t) for k, t in d.items()} for d in own[1:3])
                        found[key] = Layer(problem, given, made)

            return finish

        with self.trial() as snapshot, hooked(snapshot, watch):
            self.run()
        if missing := [key[1] for key in wanted if key not in found]:
            raise InvalidArguments(
                f"the model does not run this {missing[0]} any more: it or its arguments have "
                "changed since the profile was made, so profile it again"
            )
        return found


def twin(tensor: Tensor) -> Tensor:
    """A copy with the same strides, which needs no gradient."""
    if not is_plain(tensor):
        return tensor
    with torch.inference_mode(False), torch.no_grad():
        flat = tensor.detach().as_strided([span(tensor)], [1]).clone()
        return flat.as_strided(tensor.shape, tensor.stride())
