"""The calls that oneDNN declined in `dispatch` lines, and of which a log shows no run."""

from primlab.interop.verbose.call import Call
from primlab.interop.verbose.table import Table
from primlab.interop.verbose.transcript import Refusal, Transcript

# A primitive may be built on one of another kind, which is dispatched but has no line of its own.
_NESTED_IN = {
    "convolution": {"deconvolution"},
    "matmul": {"inner_product", "rnn"},
    "reorder": {"concat", "sum", "layer_normalization"},
    "gemm": {"matmul", "inner_product", "rnn"},
    "brgemm": {"matmul", "inner_product", "convolution", "deconvolution", "rnn"},
}


def never_run(transcript: Transcript, table: Table) -> list[Refusal]:
    """The refusals of calls that did not run, in the order of their last lines."""
    named = list(transcript.passed_over.values())
    if not (named or transcript.unnamed):
        return []
    kinds, last_line = table.kinds, table.line.max(initial=0)
    shapes = {each.call.shape for each in named if each.call}
    made = set(map(_unchanged_by_dispatch, table.calls_of(shapes)))

    def may_have_run(refusal: Refusal) -> bool:
        call = refusal.call
        if call and _unchanged_by_dispatch(call) in made:
            return True
        if refusal.line > last_line and (call or refusal.kind not in kinds):
            return False
        if kinds & _NESTED_IN.get(refusal.kind, set()):
            return True
        if call:
            return "*" in call.shape and call.kind in kinds  # a run has the real dims
        return any(kind in refusal.kind or refusal.kind in kind for kind in kinds)

    refusals = [each for each in (*named, *transcript.unnamed.values()) if not may_have_run(each)]
    return sorted(refusals, key=lambda refusal: refusal.line)


def _unchanged_by_dispatch(call: Call) -> tuple[object, ...]:
    """Dispatch may settle the layouts, the algorithm and a workspace, so those are left out."""
    types = [memory.dtype for memory in call.memories if memory.name in ("src", "wei", "data")]
    return call.kind, call.prop_kind, call.shape, *types
