"""Reading the profiler's events, which are made up here in the form that a card gives."""

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import DeviceType  # noqa: E402
from torch.autograd.profiler_util import EventList, FunctionEvent  # noqa: E402

from primlab.interop.torch import events  # noqa: E402

SEEN = {"aten::convolution", "aten::mm", "aten::roll"}


def event(name, start, end, thread=1, kernels=None, **fields):
    made = FunctionEvent(id=start, name=name, thread=thread, start_us=start, end_us=end, **fields)
    for kernel, duration in (kernels or {}).items():
        made.append_kernel(kernel, 0, duration)
    return made


def kernel(name, duration, **fields):
    return event(name, 500, 500 + duration, 7, device_type=DeviceType.CUDA, **fields)


def read(*found, on_card=True, event_ms=0.0):
    tree = EventList([event(events._RUN, 0, 1000, is_user_annotation=True), *found])
    tree._build_tree()
    return events.read(tree, on_card, SEEN, event_ms)


def test_each_kernel_counts_once_and_for_its_op():
    timeline = read(
        event("mine::block", 1, 99, kernels={"mine::block": 900}, is_user_annotation=True),
        event("aten::conv2d", 2, 90),
        event("aten::convolution", 3, 80),
        event("aten::contiguous", 4, 20),
        event("aten::clone", 5, 19),
        event("aten::copy_", 6, 18, kernels={"copy": 125}),
        event("aten::cudnn_convolution", 30, 70, kernels={"pad": 250, "gemm": 500}),
        event("Activity Buffer Request", 31, 40, kernels={"pad": 250, "gemm": 500}),
        event("autograd::engine::evaluate_function: MmBackward0", 100, 200, thread=2),
        event("aten::mm", 110, 190, thread=2, kernels={"gemm": 1000}),
        *map(kernel, ("copy", "pad", "gemm", "gemm", "foreign"), (125, 250, 500, 1000, 2000)),
        kernel("mine::block", 900, is_user_annotation=True),
    )
    assert timeline.ops == [
        ("aten::convolution", 0.75, 0.125, "gemm"),
        ("aten::mm", 1, 0, "gemm"),
        (events.OTHER_KERNELS, 2, 0, ""),
    ]


def test_the_kernels_of_compiled_code_are_one_row():
    timeline = read(
        event("Torch-Compiled Region: 0/0", 1, 99),
        event("triton_poi_fused_0", 2, 10, kernels={"triton_poi_fused_0": 250}),
        event("aten::mm", 20, 30, kernels={"gemm": 500}),
        *map(kernel, ("triton_poi_fused_0", "gemm"), (250, 500)),
    )
    assert [own[:2] for own in timeline.ops] == [("aten::mm", 0.5), (events.COMPILED, 0.25)]


def test_a_pair_of_cuda_events_spans_the_ops_inside():
    spans = ("aten::conv2d", 1, 600), ("aten::convolution", 2, 500), ("aten::add_", 3, 100)
    found = (event(n, at, 99 - at, kernels={n: us}, is_legacy=True) for n, at, us in spans)
    assert read(*found) == ([("aten::convolution", 0.5, 0, "")], 0, 0)


def test_on_the_host_the_profilers_own_time_is_taken_off():
    found = event("aten::mm", 100, 600), event("aten::empty", 110, 120)
    timeline = read(*found, on_card=False, event_ms=0.01)
    assert (timeline.ops[0].ms, timeline.total_ms) == pytest.approx((0.485, 0.975))


def test_a_library_that_was_only_asked_about_is_not_the_implementation():
    spans = ("convolution", 1, 90), ("_nnpack_available", 2, 3), ("_slow_conv2d_forward", 4, 80)
    found = (event(f"aten::{name}", *span) for name, *span in spans)
    assert read(*found, on_card=False).ops[0].impl == "_slow_conv2d_forward"


def test_cudnns_conversions_are_summed_and_stay_in_their_op():
    kernels = {"void cudnn::nchwToNhwcKernel<float>(int)": 500, "fprop": 250}
    timeline = read(
        event("aten::convolution", 1, 9, kernels=kernels), *map(kernel, kernels, kernels.values())
    )
    assert timeline == ([("aten::convolution", 0.75, 0, "fprop")], 0.75, 0.5)


def test_an_op_that_calls_itself_twice_is_one_op():
    inner = (event("aten::roll", at, at + 9, kernels={"roll": 250}) for at in (10, 30))
    assert read(event("aten::roll", 1, 99), *inner).ops == [("aten::roll", 0.5, 0, "roll")]


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("void cudnn::bn<float, 1>(float, cudnn::Tensor)", "bn<float, 1>"),
        ("void at::(anonymous namespace)::map<f(int)::{lambda()}>(int)", "map<f(int)::{lambda()}>"),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD (Device -> Device)"),
    ],
)
def test_a_kernel_has_a_short_name(signature, name):
    assert read(event("aten::mm", 1, 9, kernels={signature: 1})).ops[0].impl == name


def test_two_runs_are_matched_across_their_differences():
    timed, called = "mm add_ sin mm relu cat", "mm add mm relu copy copy cat"
    assert events.matched(timed.split(), called.split()) == {0: 0, 1: 1, 3: 2, 4: 3, 5: 6}
