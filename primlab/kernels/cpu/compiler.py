"""From a generator function to machine code in this process, through numba's LLVM."""

import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from primlab.codegen.ir import I64, Value
from primlab.kernels.cpu.emitter import CpuEmitter
from primlab.kernels.cpu.target import Target

_SYMBOL = "routine"
_LOCK = threading.RLock()


class Routine(NamedTuple):
    """One function of machine code. Equal routines are compiled once.

    `emit(e, structure, *arguments)` writes it; its arguments are 64-bit integers.
    """

    emit: Callable[..., None]
    structure: Hashable
    target: Target

    @property
    def name(self) -> str:
        return self.emit.__name__.removeprefix("emit_")


class Loaded(NamedTuple):
    """A routine that can be called at `address` for as long as this value lives."""

    address: int
    engine: llvm.ExecutionEngine


def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(sorted(target.features))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, jit=True
    )


def _module(routine: Routine, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = ir.Module()
    module.triple, module.data_layout = routine.target.triple, str(machine.target_data)
    count = len(inspect.signature(routine.emit).parameters) - 2
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * count), _SYMBOL)
    function.attributes.add("nounwind")
    e = CpuEmitter(ir.IRBuilder(function.append_basic_block("entry")), routine.target)
    routine.emit(e, routine.structure, *(Value(e, argument) for argument in function.args))
    e.builder.ret_void()

    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()  # the IR is vectorised already: -O3 only costs
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(2)))
    return parsed


def object_code(routine: Routine) -> bytes:
    machine = _machine(routine.target)
    return machine.emit_object(_module(routine, machine))


def assembly(routine: Routine) -> str:
    machine = _machine(routine.target)
    return machine.emit_assembly(_module(routine, machine))


@functools.lru_cache(1024)
def _load(routine: Routine) -> Loaded:
    empty = llvm.parse_assembly("", llvm.create_context())
    engine = llvm.create_mcjit_compiler(empty, _machine(routine.target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code(routine)))
    engine.finalize_object()
    return Loaded(engine.get_function_address(_SYMBOL), engine)


def load(routine: Routine) -> Loaded:
    with _LOCK:
        return _load(routine)


def compiled_count() -> int:
    """How many routines this process has compiled."""
    return _load.cache_info().misses
