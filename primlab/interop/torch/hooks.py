"""A run under dispatch hooks: each op with its exact arguments and its module."""

import bisect
import functools
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._C import DispatchKey
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from primlab.interop.torch.state import Snapshot
from primlab.interop.torch.table import is_plain, tensors_in

# Their kernels do their work by calling other ops, which say more.
OPENED = {
    "aten::_transformer_encoder_layer_fwd",
    "aten::_native_multi_head_attention",
    "aten::stack",
    "aten::repeat",
    "aten::roll",
    "aten::constant_pad_nd",
    "aten::_grouped_mm",
}
_OPENED_ON = {
    DispatchKey.CPU: OPENED,
    DispatchKey.CUDA: OPENED - {"aten::roll", "aten::_grouped_mm"},
    # These do their work on the one buffer in which a nested tensor has all its rows.
    **dict.fromkeys(
        (DispatchKey.NestedTensorCPU, DispatchKey.NestedTensorCUDA),
        OPENED | {"aten::linear", "aten::add_"},
    ),
}
_NO_WORK = (
    "aten::empty",
    "aten::new_empty",
    "aten::_unsafe_view",
    "aten::unsafe_",
    "profiler::",
    "prim::",
)
_LIFT = torch.ops.aten.lift_fresh.default  # all that the hooks see of `torch.tensor`
_GRAPH_TREES = "torch._inductor.cudagraph_trees"  # which mode="reduce-overhead" loads


class Site(NamedTuple):
    """Where in a model an op runs."""

    module: str
    op: str
    phase: str  # "forward", "backward" or "optimizer"


# Gets a call that is about to run, with its arguments by name. What it gives gets the result.
Watcher = Callable[[Site, dict[str, Any], list[str]], Callable[[Any], None] | None]


def has_kernel(op: Any, key: DispatchKey) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, key
    )


@functools.cache
def does_no_work(op: Any) -> bool:
    """A view or an allocation."""
    return op.is_view or torch.Tag.inplace_view in op.tags or op.name().startswith(_NO_WORK)


def _backend(tensors: list[Tensor]) -> DispatchKey | None:
    """The key of the kernel that torch takes for them. None for sparse tensors and the like."""
    nested = [own.is_nested and type(own) is Tensor for own in tensors]
    if not all(is_nested or is_plain(own) for own, is_nested in zip(tensors, nested, strict=True)):
        return None
    if not all(own.is_cpu or own.is_cuda for own in tensors):
        return None
    device = "CUDA" if any(own.is_cuda for own in tensors) else "CPU"
    return getattr(DispatchKey, "NestedTensor" * any(nested) + device)


@functools.cache
def _inner_kernel(op: Any, backend: DispatchKey) -> DispatchKey | None:
    """The kernel of an op that is made of others. Under autograd the hooks see only those."""
    own = [key for key in (backend, DispatchKey.CompositeExplicitAutograd) if has_kernel(op, key)]
    if own:
        return own[0] if op._schema.name in _OPENED_ON[backend] else None
    composite = DispatchKey.CompositeImplicitAutograd
    is_special = "Nested" in backend.name and has_kernel(
        op, DispatchKey.CompositeImplicitAutogradNestedTensor
    )
    return composite if has_kernel(op, composite) and not is_special else None


@contextmanager
def _as_called(op: Any, backend: DispatchKey) -> Iterator[None]:
    """Turn on what is on inside an op's kernel but off in a hook: all that has not had its turn."""
    device = backend.name.removeprefix("NestedTensor")
    with torch.overrides.enable_reentrant_dispatch():
        casts = torch.is_autocast_enabled(device.lower())
    autocast, views = getattr(DispatchKey, f"Autocast{device}"), DispatchKey.ADInplaceOrView
    exclude = torch._C._SetExcludeDispatchKeyGuard
    with (
        exclude(autocast, has_kernel(op, autocast) or not casts),
        exclude(views, has_kernel(op, views)),  # matmul asks if a weight's view needs a gradient
    ):
        yield


def _is_for_a_cuda_graph() -> bool:
    """Whether this op prepares one. Nothing else may then allocate, or hold on to its tensors."""
    if not torch.cuda.is_initialized():
        return False
    frames = traceback.walk_stack(sys._getframe()) if _GRAPH_TREES in sys.modules else ()
    is_in_trees = any(frame.f_globals.get("__name__") == _GRAPH_TREES for frame, _ in frames)
    return is_in_trees or torch.cuda.is_current_stream_capturing()


class _Places:
    """Follows which module runs, by global hooks: a module's own would close torch's fast paths."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._paths: dict[int, str] = {}  # of modules, and of their parameters
        # A path, a phase, and the node of autograd that was running.
        self._stack: list[tuple[str, str, object]] = []
        # autograd numbers its nodes as the forward pass makes them.
        self._first_nodes, self._makers = [0], [""]
        for module in sorted(snapshot.modules, key=lambda own: -len(list(own.modules()))):
            self._name(module)

    def _name(self, root: nn.Module) -> None:
        """The largest model has torch's own paths. Those of another begin with its class."""
        if id(root) not in self._paths:
            for path, module in root.named_modules(prefix=type(root).__name__ * bool(self._paths)):
                path = ".".join(part for part in path.split(".") if part != "_orig_mod")
                for own in (module, *module.parameters(recurse=False)):
                    self._paths.setdefault(id(own), path)

    def enter(self, owner: Any) -> None:
        is_module = isinstance(owner, nn.Module)
        if id(owner) not in self._paths and not (is_module and self._stack):
            with torch._C._DisableTorchDispatch():
                self._snapshot.add(owner)
            if is_module:
                self._name(owner)
        path = self._paths.get(id(owner), self.here()[0]) if is_module else "optimizer"
        phase = "forward" if is_module else "optimizer"
        self._stack.append((path, phase, torch._C._current_autograd_node()))
        self._mark()

    def leave(self, owner: Any) -> None:
        del self._stack[-1:]
        self._mark()

    def _mark(self) -> None:
        if (number := torch._C._autograd._get_sequence_nr()) >= self._first_nodes[-1]:
            self._first_nodes.append(number)
            self._makers.append(self._stack[-1][0] if self._stack else "")

    def here(self) -> tuple[str, str]:
        path, phase, entered_in = self._stack[-1] if self._stack else ("", "forward", None)
        node = torch._C._current_autograd_node()
        if node is None:
            return path, phase
        if entered_in is not None:  # a checkpoint is computing its module again
            return path, "backward"
        if hasattr(node, "variable"):  # it adds to a parameter's gradient
            return self._paths.get(id(node.variable), ""), "backward"
        return self._makers[bisect.bisect(self._first_nodes, node._sequence_nr()) - 1], "backward"


class _Hooks(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, snapshot: Snapshot, watch: Watcher | None) -> None:
        super().__init__()
        self.snapshot, self.watch, self.places = snapshot, watch, _Places(snapshot)
        self._made: set[int] = set()  # the addresses of this run's own tensors

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or else a compiled model would run uncompiled."""
        return True

    def only_here(self, hook: Callable[[Any], None]) -> Callable[..., None]:
        """A global hook is also called for the modules and optimizers of other threads."""

        def guarded(owner: Any, *_: Any) -> None:
            if not torch.compiler.is_compiling() and self in _get_current_dispatch_mode_stack():
                hook(owner)

        return guarded

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload) or _is_for_a_cuda_graph():
            return op(*args, **kwargs)
        tensors = tensors_in(args, kwargs)
        backend = _backend(tensors)
        if backend is not None and (key := _inner_kernel(op, backend)) is not None:
            with _as_called(op, backend), self:
                return op._op_dk(key, *args, **kwargs)
        schema = op._schema.arguments
        named = {own.name: own.default_value for own in schema}
        named |= dict(zip(named, args, strict=False)) | kwargs
        written = [own.name for own in schema if own.alias_info and own.alias_info.is_write]
        self._save(tensors, named, written)
        finish = None
        if self.watch and not does_no_work(op):
            module, phase = self.places.here()
            finish = self.watch(Site(module, op._schema.name, phase), named, written)
        result = op(*args, **kwargs)
        if not any(own.alias_info for own in op._schema.returns):
            self._made |= _addresses(tensors_in(result)) - _addresses(tensors)
        elif op is _LIFT and is_plain(result) and result.untyped_storage().resizable():
            self._made |= _addresses([result])  # unless NumPy owns its bytes
        if finish:
            finish(named["self"] if result is None and "self" in written else result)
        return result

    def _save(self, tensors: list[Tensor], named: Mapping[str, Any], written: list[str]) -> None:
        """What was there before this run, even if the snapshot could not reach it."""
        self.snapshot.add_card()
        self.snapshot.add(named.get("generator"))
        for tensor in tensors:
            if isinstance(tensor, nn.Parameter):
                self.snapshot.add(tensor)
        if self.snapshot.is_compiled and _GRAPH_TREES in sys.modules:
            return  # all that it reaches is saved, and a graph's result must not be held on to
        for tensor in tensors_in([named.get(n) for n in (*written, "running_mean", "running_var")]):
            if _addresses([tensor]) - self._made:
                self.snapshot.add_storage(tensor)


def _addresses(tensors: list[Tensor]) -> set[int]:
    return {own.untyped_storage().data_ptr() for own in tensors if is_plain(own)}


@contextmanager
def hooked(snapshot: Snapshot, watch: Watcher | None = None) -> Iterator[None]:
    """Inside, the snapshot saves each tensor before it is written, and `watch` sees each op."""
    hooks = _Hooks(snapshot, watch)
    with ExitStack() as stack:
        if watch or not snapshot.is_compiled:  # else the first run would compile them in
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global")
            if watch and "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("eager_on_recompile"))
            enter, leave = map(hooks.only_here, (hooks.places.enter, hooks.places.leave))
            stack.enter_context(register_module_forward_pre_hook(enter))
            stack.enter_context(register_module_forward_hook(leave, always_call=True))
            stack.enter_context(register_optimizer_step_pre_hook(enter))
            stack.enter_context(register_optimizer_step_post_hook(leave))
        with hooks:
            yield
