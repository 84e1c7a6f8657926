"""Each entry of the table: its problem, run on torch's own tensors, gives torch's result."""

import math
import re
import sys

import pytest

import primlab as pl

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402

from primlab.interop.torch.hooks import hooked  # noqa: E402
from primlab.interop.torch.model import twin  # noqa: E402
from primlab.interop.torch.state import Snapshot  # noqa: E402
from primlab.interop.torch.table import ENTRIES, is_layout_copy, layers_of  # noqa: E402

pytestmark = pytest.mark.slow
aten = torch.ops.aten
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
IMAGE, VOLUME, LINE, HEADS = (2, 4, 6, 8), (2, 4, 2, 4, 6), (2, 4, 6), (2, 4, 8, 16)


def last(x):
    return x.contiguous(memory_format=torch.channels_last)


def case(function, *shapes, backward=False):
    return function, shapes, backward


def both(function, *shapes):
    return case(function, *shapes, backward=True)


def sdpa(*given, **options):
    return F.scaled_dot_product_attention(*given, **options)


def batch_norm(x, scale, shift, mean, variance, training):
    return F.batch_norm(x, mean.detach(), variance.detach().exp(), scale, shift, training, eps=0.1)


def legit(op, *training):
    return lambda x, s, b, m, v: op(x, s, b, m, v.exp(), *training, 0.1, 0.2)


def resized(mode, **options):
    return lambda x: F.interpolate(x, mode=mode, **options)


def with_backend(name, function):
    def run(*given):
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, name)):
            return function(*(x.half() for x in given))

    return run


NORM = IMAGE, *[(4,)] * 4
CASES = {
    "mm": [case(lambda a, b: a[:, 1:4] @ b.T, (5, 7), (6, 3))],
    "bmm": [case(lambda a, b: a.transpose(0, 1) @ b.expand(2, 4, 5), (3, 2, 4), (4, 5))],
    "mv": [case(torch.mv, (3, 4), (4,))],
    "addmv": [case(torch.addmv, (3,), (3, 4), (4,))],
    "addmm": [
        both(F.linear, (2, 3, 4), (5, 4), (5,)),
        case(torch.addmm, (3, 1), (3, 4), (4, 5)),
        case(torch.addmm, (), (3, 4), (4, 5)),
        case(lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=-2), (5,), (3, 4), (4, 5)),
        case(lambda c, a, b: c.addmm_(a, b), (3, 5), (3, 4), (4, 5)),
        case(lambda c, a, b: torch.addmm(c[0], a, b, out=c), (1, 5), (1, 4), (4, 5)),
    ],
    "baddbmm": [
        case(lambda c, a, b: c.baddbmm(a, b, beta=0, alpha=0.3), (2, 3, 5), (2, 3, 4), (2, 4, 5)),
        case(torch.baddbmm, (2, 1, 5), (2, 3, 4), (2, 4, 5)),
    ],
    "_addmm_activation": [
        case(lambda *x, g=g: aten._addmm_activation(*x, use_gelu=g), (5,), (3, 4), (4, 5))
        for g in (False, True)
    ],
    "_scaled_dot_product_flash_attention_for_cpu": [
        case(lambda x: sdpa(*(t.transpose(1, 2) for t in x.unbind(2))), (2, 5, 3, 4, 8)),
        case(lambda q, k: sdpa(q[:, :, :3], k, k, is_causal=True, scale=0.7), HEADS, HEADS),
        case(lambda q, k: sdpa(q, k, k, enable_gqa=True), HEADS, (2, 2, 5, 16)),
        case(lambda q, m: sdpa(q, q, q, m.expand(2, 1, 8, 8)), HEADS, (2, 1, 1, 8)),
        case(lambda q, m: sdpa(q, q, q, m[:, :8] > 0), HEADS, (8, 9)),
        case(lambda q, m: sdpa(q, q, q, m.permute(2, 0, 1)[None]), HEADS, (8, 8, 4)),
    ],
    "convolution": [
        case(lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0), (1, 2)), IMAGE, (3, 4, 3, 2), (3,)),
        case(lambda x, w: F.conv2d(last(x), last(w), groups=2), IMAGE, (6, 2, 3, 3)),
        case(lambda x, w: F.conv1d(x[0], w, padding="same"), LINE, (3, 4, 3)),
        case(lambda x, w: F.conv1d(x.mT, w), LINE, (3, 6, 3)),
        case(lambda x, w: F.conv3d(x, w, stride=2), VOLUME, (3, 4, 2, 2, 3)),
    ],
    "_convolution": [
        case(
            lambda x, w: aten._convolution(x, w, None, [1], [0], [1], False, [0], 1, *[False] * 4),
            LINE,
            (3, 4, 3),
        )
    ],
    "convolution_backward": [
        both(lambda x, w, b: F.conv2d(x, w, b, 2, 1, groups=4), IMAGE, (4, 1, 3, 3), (4,)),
        both(lambda x, w: F.conv2d(last(x).detach(), w), IMAGE, (3, 4, 1, 1)),
        both(lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2), IMAGE, (4, 3, 3, 3), (6,)),
        both(lambda x, w: F.conv_transpose1d(x, w, None, 3, 0, 2), LINE, (4, 3, 2)),
    ],
    "native_layer_norm_backward": [
        both(lambda x, s, b: F.layer_norm(x, (6,), s, b, 0.1), LINE, (6,), (6,)),
        both(lambda x, s: F.layer_norm(x, (4, 6), s), LINE, (4, 6)),
        both(lambda x: F.layer_norm(x, (6,)), (6,)),
        both(lambda x: F.layer_norm(x.mT, (4,)), LINE),
    ],
    "native_batch_norm_backward": [
        both(lambda *x: batch_norm(*x, training=False), *NORM),
        both(lambda x, *rest: batch_norm(last(x), *rest, training=True), *NORM),
        both(lambda x: F.batch_norm(x, None, None, training=True), (5, 4)),
        both(F.instance_norm, IMAGE),
    ],
    "_native_batch_norm_legit": [case(legit(aten._native_batch_norm_legit, True), *NORM)],
    "_native_batch_norm_legit_no_training": [
        case(legit(aten._native_batch_norm_legit_no_training), *NORM)
    ],
    "native_group_norm_backward": [
        both(lambda x, s, b: F.group_norm(last(x), 2, s, b, 0.1), IMAGE, (4,), (4,)),
        both(lambda x: F.group_norm(x, 2), (3, 8)),
    ],
    "_softmax_backward_data": [
        both(lambda x: x.softmax(-1), LINE),
        both(lambda x: x.mT.softmax(1), LINE),
    ],
    "_log_softmax_backward_data": [both(lambda x: x.log_softmax(0), (5,))],
    "_safe_softmax": [case(lambda x: aten._safe_softmax(x, -1), LINE)],
    "_masked_softmax": [
        case(lambda x, m, kind=kind: aten._masked_softmax(x, m > 1, 3, kind), (2, 4, 8, 8), shape)
        for kind, shape in enumerate([(8, 8), (2, 8), (2, 4, 8, 8)])
    ],
    "_transform_bias_rescale_qkv": [
        case(lambda x, b: aten._transform_bias_rescale_qkv(x, b, 2), (2, 5, 24), (24,))
    ],
    "sum": [case(torch.sum, LINE), case(lambda x: x.sum((0, -1)), LINE)],
    "mean": [
        case(lambda x: F.adaptive_avg_pool2d(last(x), 1), IMAGE),
        case(lambda x: x.mT.mean(1), LINE),
    ],
    "prod": [case(lambda x: x.prod(0), LINE)],
    "amax": [case(lambda x: x.amax(1, keepdim=True), LINE)],
    "amin": [case(lambda x: x.amin((1, 2)), LINE)],
    "max": [case(torch.max, LINE)],
    "min": [case(torch.min, LINE)],
    "linalg_vector_norm": [case(F.normalize, LINE), case(lambda x: x.norm(1), LINE)],
    "max_pool2d_with_indices_backward": [
        both(lambda x: F.max_pool2d(last(x), 3, 2, 1), IMAGE),
        both(lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), LINE),
        both(lambda x: F.max_pool1d(x, 2, 1, dilation=2), LINE),
    ],
    "max_pool3d_with_indices_backward": [both(lambda x: F.max_pool3d(x, 2), VOLUME)],
    "avg_pool2d_backward": [
        both(lambda x: F.avg_pool2d(x, 3, 2, 1), IMAGE),
        both(lambda x: F.avg_pool2d(x, 3, 2, ceil_mode=True), IMAGE),
        both(lambda x: F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False), IMAGE),
    ],
    "avg_pool3d_backward": [both(lambda x: F.avg_pool3d(x, (1, 2, 3)), VOLUME)],
    "adaptive_max_pool2d_backward": [both(lambda x: F.adaptive_max_pool2d(x, 2), IMAGE)],
    "adaptive_max_pool3d_backward": [both(lambda x: F.adaptive_max_pool3d(x, 2), VOLUME)],
    "_adaptive_avg_pool2d_backward": [both(lambda x: F.adaptive_avg_pool2d(x, (3, 2)), IMAGE)],
    "_adaptive_avg_pool3d_backward": [both(lambda x: F.adaptive_avg_pool3d(x, 2), VOLUME)],
    **{
        f"{name}_backward": [both(resized(mode, **options), shape)]
        for count, shape in enumerate((LINE, IMAGE, VOLUME), 1)
        for linear in [("linear", "bilinear", "trilinear")[count - 1]]
        for name, mode, options in [
            (f"upsample_nearest{count}d", "nearest", {"scale_factor": 2}),
            (f"_upsample_nearest_exact{count}d", "nearest-exact", {"size": 5}),
            (f"upsample_{linear}{count}d", linear, {"size": 5}),
        ]
    },
    "gelu_backward": [both(F.gelu, LINE), both(lambda x: F.gelu(x.mT, approximate="tanh"), LINE)],
    "silu_backward": [both(lambda x: F.silu(x.chunk(2, -1)[1]), LINE)],
    "elu_backward": [both(lambda x: F.elu(x, 0.3), LINE), both(lambda x: F.elu_(x * 1), LINE)],
    "leaky_relu_backward": [both(F.leaky_relu, LINE), both(lambda x: F.leaky_relu_(x * 1), LINE)],
    "softplus_backward": [both(lambda x: F.softplus(x, 2), LINE)],
    **{
        f"{name}_backward": [both(lambda x, name=name: getattr(F, name)(3 * x), LINE)]
        for name in ("mish", "hardsigmoid", "hardswish", "hardtanh", "tanh", "sigmoid")
    },
    "threshold_backward": [both(F.relu, LINE), both(lambda x: last(x).relu_(), IMAGE)],
    **{
        name: [
            case(lambda x, name=name: getattr(torch, name)(x.abs()), shape) for shape in (LINE, ())
        ]
        for name in ("relu", "abs", "sqrt", "exp", "log", "neg", "rsqrt", "reciprocal")
    },
    "pow": [case(lambda x: x**2 + x**3.0 + x.abs() ** 0.3, LINE)],
    "clamp": [case(lambda x: x.clamp(-0.5, 0.7) + x.clamp(max=0.1), LINE)],
    "clamp_min": [case(lambda x: x.clamp_min_(0.2), LINE)],
    "clamp_max": [case(lambda x: x.clamp_max(0.2), LINE)],
    **{
        name: [
            case(getattr(torch, name), (4, 1), (2, 1, 6)),
            case(lambda x, name=name: getattr(x, name + "_")(0.1), LINE),
        ]
        for name in ("sub", "mul", "div", "ge", "gt", "le", "lt", "eq", "ne")
    },
    "add": [
        case(lambda x, y: last(x).add_(y, alpha=-0.3), IMAGE, (4, 1, 1)),
        case(lambda x, y: x[..., ::2] + y.expand(2, 4, 3), LINE, (3,)),
        case(lambda x: x.expand(3, 6) + 1, (6,)),
        case(lambda x, y: x.bfloat16() + y, LINE, LINE),
        case(lambda x: x + (x > 0) + x.sum(), LINE),
    ],
    "rsub": [case(lambda x: 1 - x, LINE), case(lambda x: torch.rsub(x, 2, alpha=3), LINE)],
    "maximum": [case(torch.maximum, LINE, (6,))],
    "minimum": [case(torch.minimum, LINE, LINE)],
    "addcmul": [case(lambda x, a, b: x.addcmul_(a, b, value=0.1), LINE, LINE, (6,))],
    "addcdiv": [case(torch.addcdiv, (6,), LINE, LINE)],
    "lerp": [case(lambda x, y: x.lerp_(y, 0.1), LINE, (6,))],
    "where": [case(lambda c, x: torch.where(c > 0, x, -2.0), (4, 6), LINE)],
    "masked_fill": [
        case(lambda x, m: x.masked_fill(m > 0, -math.inf), LINE, (4, 1)),
        case(lambda x, m: x.masked_fill_(m > 0, 3), LINE, LINE),
    ],
    "_prelu_kernel": [case(F.prelu, IMAGE, (4,)), case(F.prelu, LINE, (1,))],
    "clone": [
        case(last, IMAGE),
        case(lambda x: x[:, None].expand(2, 3, 4, 6).reshape(6, 24), LINE),
    ],
    "_to_copy": [case(lambda x: x.mT.half().double(), LINE), case(lambda x: (x > 0).float(), LINE)],
    "copy": [
        case(lambda x, y: x[:, 1:3].copy_(y), LINE, (6,)),
        case(lambda x: F.pad(x, (1, 2)).repeat(2, 1, 3), LINE),
    ],
    "fill": [case(lambda x: x[:, 1:].fill_(2), LINE), case(lambda x: x.fill_(3), ())],
    "zero": [case(lambda x: last(x).zero_(), IMAGE)],
    "full": [case(lambda: torch.full((2, 3), -math.inf))],
    "zeros": [case(lambda: torch.zeros(3, dtype=torch.bool))],
    "ones": [case(lambda: torch.ones(3, 2))],
    "full_like": [case(lambda x: torch.full_like(x.mT, 0.3), LINE)],
    "zeros_like": [case(torch.zeros_like, LINE)],
    "ones_like": [case(lambda x: torch.ones_like(x.half()), LINE)],
    "new_zeros": [case(lambda x: x.new_zeros(2), LINE)],
    "pixel_shuffle": [
        case(lambda x: F.pixel_shuffle(last(x), 2), (2, 12, 3, 5)),
        case(lambda x: F.pixel_shuffle(x, 3), (18, 2, 4)),
    ],
    "pixel_unshuffle": [case(lambda x: F.pixel_unshuffle(x, 2), IMAGE)],
    "channel_shuffle": [case(lambda x: F.channel_shuffle(x, 2), (2, 6, 3, 4))],
    "cat": [
        case(lambda x, y: torch.cat([last(x), y], -3), IMAGE, IMAGE),
        case(lambda x: torch.cat([x[..., 3:], x[..., :3]], -1), LINE),
        case(lambda x: torch.cat([x.new_empty(0), x], 1), LINE),
        case(lambda x: torch.stack([x, x], 1), LINE),
        case(lambda x: x.roll((1, 2), (1, 2)), LINE),
    ],
}
ON_CARD = {
    "_fused_rms_norm_backward": [both(lambda x, s: F.rms_norm(x, (6,), s), LINE, (6,))],
    "cudnn_batch_norm_backward": [both(lambda *x: batch_norm(*x, training=True), *NORM)],
    "_scaled_dot_product_flash_attention": [
        case(with_backend("FLASH_ATTENTION", lambda q: sdpa(q, q, q, is_causal=True)), HEADS)
    ],
    "_scaled_dot_product_efficient_attention": [
        case(with_backend("EFFICIENT_ATTENTION", lambda q, m: sdpa(q, q, q, m)), HEADS, (8, 8))
    ],
    "_scaled_dot_product_cudnn_attention": [
        case(with_backend("CUDNN_ATTENTION", lambda q: sdpa(q, q, q, scale=0.1)), (2, 4, 64, 64))
    ],
}
REFUSED = {
    "no primitive": case(torch.sin, LINE),
    "int64": case(lambda x: x.long(), LINE),
    "int32": case(lambda x: x.view(torch.int32) + 1, LINE),
    "cast like torch's": case(lambda x: x.int(), LINE),
    "rounds": case(lambda x: x.div(2, rounding_mode="floor"), LINE),
    "exponents": case(lambda x: 2**x, LINE),
    "such parameters": case(lambda x: x.clamp(x), LINE),
    "indices": case(lambda x: x.max(1), LINE),
    "scaled elu": case(F.selu, LINE),
    "linear early": case(lambda x: F.softplus(x, threshold=1), LINE),
    "-inf": case(lambda x: aten._safe_softmax(x - math.inf, 1), LINE),
    "align_corners": case(resized("linear", size=9, align_corners=True), LINE),
    '"nearest" does': case(resized("nearest", size=9), LINE),
    "ratio": case(resized("linear", scale_factor=1.7), LINE),
    "unevenly": case(lambda x: F.adaptive_avg_pool2d(x, 5), IMAGE),
    "divisor": case(lambda x: F.avg_pool2d(x, 2, divisor_override=3), IMAGE),
    "some of its padding": case(lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
    "overlap": case(lambda x: x.unfold(2, 3, 1) + 1, LINE),
    "empty": case(lambda x: x[:0].relu(), LINE),
    "sparse": case(lambda x: x.to_sparse() @ x, (3, 3)),
    "complex": case(lambda x: x * 1j, LINE),
    "order": case(lambda x: x.norm(math.inf), LINE),
}


def calls_of(function, shapes, backward, device="cpu"):
    """Each op's name, its arguments as they were before it ran, and its result."""
    generator, calls = torch.Generator().manual_seed(0), []
    given = [
        torch.randn(s, generator=generator).to(device).requires_grad_(backward) for s in shapes
    ]

    def copied(value):
        if isinstance(value, list):
            return [*map(copied, value)]
        return twin(value) if isinstance(value, torch.Tensor) else value

    def watch(site, named, written):
        before = {name: copied(value) for name, value in named.items()}
        return lambda result: calls.append((site.op, before, copied(result)))

    with hooked(Snapshot(None, ()), watch):
        result = function(*given)
        if backward:
            result.backward(torch.randn(result.shape, generator=generator).to(device))
    return calls


def checked(calls, impl, tolerance):
    """The names of the ops that have problems, once those have agreed with torch."""
    names = set()
    for name, named, result in calls:
        try:
            layers = layers_of(name, named, result)
        except pl.PrimlabError as refusal:
            if re.search("no primitive|int64|between devices", str(refusal)):
                continue
            raise AssertionError(f"{name} was refused") from refusal
        for layer in layers:
            inputs = {key: tensor.cpu() for key, tensor in layer.inputs.items()}
            found = pl.run(layer.problem, inputs, impl=impl)
            for key, expected in layer.outputs.items():
                bound = max(tolerance, 2e-2 * (expected.itemsize == 2))
                torch.testing.assert_close(
                    found[key].double(),
                    expected.cpu().double(),
                    rtol=bound,
                    atol=bound,
                    msg=lambda text, problem=layer.problem: f"{problem}\n{text}",
                )
        names.add(name.removeprefix("aten::").removesuffix("_"))
    return names


def forward_of(name):
    return name.removesuffix("_data").removesuffix("_backward")


@pytest.mark.parametrize("name", CASES)
def test_entry_agrees_with_torch(name):
    for own in CASES[name]:
        assert name in checked(calls_of(*own), "ref", 1e-4)


@pytest.mark.skipif(len(DEVICES) == 1, reason="needs a GPU")
@pytest.mark.parametrize("name", CASES | ON_CARD)
def test_entry_agrees_with_torch_on_a_card(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    calls = [call for own in (CASES | ON_CARD)[name] for call in calls_of(*own, device="cuda")]
    names = checked(calls, "ref", 1e-3)
    assert name in names if name in ON_CARD else names, [call[0] for call in calls]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "options"),
    [("AdamW", {"amsgrad": True}), ("SGD", {"momentum": 0.9, "maximize": True}), ("RMSprop", {})],
)
def test_the_foreach_ops_of_an_optimizer_agree_with_torch(kind, options, device):
    def steps(*tensors):
        weights = tensors[:2]
        weights[0].grad, weights[1].grad = tensors[2:]
        optimizer = getattr(torch.optim, kind)(weights, 0.1, foreach=True, **options)
        for _ in range(2):
            torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
            optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    calls = [own for own in calls_of(steps, [LINE, (5,)] * 2, False, device) if "foreach" in own[0]]
    names = {name.removeprefix("aten::").removesuffix("_") for name, *_ in calls}
    assert checked(calls, "ref", 1e-4) == names >= {"_foreach_mul", "_foreach_norm"}


def test_the_hooks_keep_out_of_the_making_of_a_cuda_graph(monkeypatch):
    trees = "torch._inductor.cudagraph_trees"
    monkeypatch.setitem(sys.modules, trees, sys.modules.get(trees))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    record = eval("lambda x: x.tanh_()", {"__name__": trees})
    assert [own[0] for own in calls_of(lambda x: record(x).relu(), [LINE], False)] == ["aten::relu"]
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert not calls_of(torch.relu, [LINE], False)


def test_every_entry_is_tried():
    tried = CASES.keys() | ON_CARD.keys()
    assert ENTRIES.keys() == tried | set(map(forward_of, tried)) - {"threshold"}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_a_problem_would_misstate_has_none(reason):
    with pytest.raises(pl.PrimlabError, match=reason):
        layers_of(*calls_of(*REFUSED[reason])[-1])


def test_a_problem_has_the_real_strides_or_says_that_it_lacks_them():
    (product,) = layers_of(*calls_of(*CASES["mm"][0])[-1])
    assert product.problem == pl.parse("--matmul --wtag=ba --dtag=abx --strides=7x1:: 5x3:3x6")
    assert not product.note
    (silu,) = layers_of(*calls_of(*CASES["silu_backward"][0])[0])
    assert silu.note == "In torch src has the strides 24x6x1, which this problem cannot state."


@pytest.mark.parametrize(
    ("function", "is_forced"),
    [
        (lambda x: x.mT.contiguous(), True),
        (lambda x: x.mT.reshape(-1), True),
        (lambda x: x[..., 1:].contiguous(), True),
        (lambda x: x.to(memory_format=torch.channels_last), True),
        (lambda x: torch.empty_like(x, memory_format=torch.channels_last).copy_(x), True),
        (lambda x: x.mT.clone(), False),
        (lambda x: x.half(), False),
        (lambda x: x[:, 1].copy_(x[:, 0]), False),
    ],
)
def test_copies_that_a_layout_forced(function, is_forced):
    assert is_layout_copy(*calls_of(function, [IMAGE], False)[-1]) is is_forced


@pytest.mark.parametrize(
    "function", [lambda x: F.max_pool2d(x, 2), lambda x: F.conv2d(x, torch.ones(4, 4, 3, 3))]
)
def test_an_edit_of_even_padding_changes_both_ends(function):
    (layer,) = layers_of(*calls_of(function, [IMAGE], False)[-1])
    assert {own.padding_right for own in layer.problem.replace(padding=1).slidings} == {1}
