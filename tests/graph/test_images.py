"""Convolution, pooling and Interpolate as graph ops, and what fuses with them."""

import json
import random

import numpy as np
import pytest

import primlab as pl
from primlab.graph.ops import KINDS
from primlab.measure.graphs.check import checked_job
from primlab.measure.graphs.windows import bounds_in
from primlab.memory.dims import slices_of
from primlab.widgets.graph.examples import EXAMPLES
from tests.graph.random_graphs import assert_matches

NCX = {"data_format": "NCX"}
FAMILIES = "Convolution", "ConvTranspose", "MaxPool", "AvgPool", "Interpolate"


class Layer:
    """A random op with its gradients, and the same in torch's terms."""

    def __init__(self, seed):
        r, self.kind = random.Random(seed), FAMILIES[seed % 5]
        self.graph, self.draw, self.arrays = pl.graph.Graph(), np.random.default_rng(seed), {}
        self.rank, self.is_last = r.randint(1, 3), r.random() < 0.5

        def each(low, high):
            return [r.randint(low, high) for _ in range(self.rank)]

        groups, ic, oc, kernel = (
            r.choice([1, 1, 2, 3]),
            r.randint(1, 3),
            r.randint(1, 3),
            each(1, 3),
        )
        strides, pads = each(1, 3), [r.randint(0, k // 2) for k in kernel]
        attrs = {"strides": strides, "pads_begin": pads}
        self.torch, extra, self.wei = {"stride": strides, "padding": pads}, {}, None
        x = self.input("x", (r.randint(1, 2), groups * ic, *each(5, 7)))
        if self.kind != "AvgPool":
            attrs["dilations"] = self.torch["dilation"] = each(1, 2)
        if "Conv" in self.kind:
            attrs["groups"] = self.torch["groups"] = groups
            channels = (groups * oc, ic) if self.kind == "Convolution" else (groups * ic, oc)
            self.wei = self.input("w", (*channels, *kernel))
        if self.kind == "ConvTranspose":
            extra = {"output_padding": [r.randrange(stride) for stride in strides]}
            self.torch |= extra
        if "Pool" in self.kind:
            attrs["kernel"] = self.torch["kernel_size"] = kernel
            is_ceil = self.torch["ceil_mode"] = r.random() < 0.5 and max(strides) <= min(
                kernel
            ) - max(pads)
            extra = {"rounding_type": "ceil" if is_ceil else "floor"}
        if self.kind == "AvgPool":
            attrs["exclude_pad"] = (is_ceil and any(pads)) or r.random() < 0.5
            self.torch["count_include_pad"] = not attrs["exclude_pad"]
        if self.kind == "Interpolate":
            mode = r.choice(["nearest", ["linear", "bilinear", "trilinear"][self.rank - 1]])
            attrs = {"sizes": each(1, 11), "mode": mode}
            attrs["coordinate_transformation_mode"] = "half_pixel"
            self.torch = {"size": attrs["sizes"], "mode": mode.replace("nearest", "nearest-exact")}
        attrs["data_format"], op = "NXC" if self.is_last else "NCX", self.graph.op
        y = op(self.kind, x, *[self.wei] * bool(self.wei), name="y", **attrs, **extra)
        shape = np.moveaxis(np.empty(y.shape), -1, 1).shape if self.is_last else y.shape
        dy, backward = self.input("dy", shape), f"{self.kind}Backward"
        if self.wei:
            stated = {"dst_shape": x.shape} if self.kind == "Convolution" else {}
            op(f"{backward}Data", dy, self.wei, name="dx", **attrs, **stated)
            op(f"{backward}Weights", x, dy, name="dw", weights_shape=self.wei.shape, **attrs)
        elif self.kind == "AvgPool":
            op(backward, dy, name="dx", src_shape=x.shape, **attrs)
        else:
            op(backward, x, dy, name="dx", **attrs)

    def own(self, name, array):
        """From torch's order of dims."""
        space = range(2, self.rank + 2)
        order = (*space, 1, 0) if name.endswith("w") else (0, *space, 1)
        return array.transpose(order) if self.is_last else array

    def input(self, name, shape):
        self.arrays[name] = self.draw.normal(size=shape).astype("f")
        return self.graph.input(name, self.own(name, self.arrays[name]).shape)


@pytest.mark.parametrize("seed", range(60))
def test_ops_and_gradients_agree_with_torch(seed):
    torch, layer = pytest.importorskip("torch"), Layer(seed)
    names = "conv{}d", "conv_transpose{}d", "max_pool{}d", "avg_pool{}d", "interpolate"
    function = getattr(torch.nn.functional, names[seed % 5].format(layer.rank))
    *varied, dy = (torch.tensor(array, requires_grad=True) for array in layer.arrays.values())
    y = function(*varied, **layer.torch)
    got = layer.graph.evaluate({name: layer.own(name, x) for name, x in layer.arrays.items()})
    for name, want in zip(got, (y, *torch.autograd.grad(y, varied, dy)), strict=True):
        np.testing.assert_allclose(got[name], layer.own(name, want.detach().numpy()), atol=1e-4)


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 60))]
)
def test_primitives_match_numpy_and_pass_the_check(on_reference, tmp_path, seed):
    graph = Layer(seed).graph
    graph.save(tmp_path / "g.json")
    loaded = pl.graph.load(tmp_path / "g.json")
    assert [dict(op.attrs) for op in loaded.ops] == [dict(op.attrs) for op in graph.ops]
    assert_matches(loaded)
    assert checked_job(graph, graph.compile())[1].fault == ""


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_of_any_window_are_tight_around_the_result(seed):
    layer, r = Layer(seed), random.Random(seed)
    stored = {name: layer.own(name, x) for name, x in layer.arrays.items()}
    results = layer.graph.evaluate(stored)
    for op in layer.graph.ops:
        window = tuple(range(*sorted(r.sample(range(n + 1), 2))) for n in op.output.shape)
        bounds = bounds_in(window, op.output, [op], stored, "strict")
        assert bounds.admits(results[op.name][slices_of(window)]).all()
        assert (bounds.high - bounds.low).max() < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cpu", "cuda", "onednn"])
@pytest.mark.parametrize("seed", range(5))
def test_ops_and_gradients_run_on_kernels(request, engine, seed):
    if engine != "cpu":
        request.getfixturevalue(engine)
    assert_matches(Layer(seed).graph, engine=engine)


def convolve(graph, x, oc, kind="Convolution", **attrs):
    shape = (oc, x.shape[1] // attrs.get("groups", 1), 3, 3)
    w = graph.input(f"w{len(graph.ops)}", shape, constant=True)
    return graph.op(kind, x, w, pads_begin=1, **NCX, **attrs)


def normalize(graph, x, constant=True):
    vectors = (graph.input(f"{x.name}.{n}", x.shape[1:2], constant=constant) for n in range(4))
    return graph.op("BatchNormInference", x, *vectors, **NCX)


@pytest.mark.parametrize("constant", [True, False])
def test_a_convolution_takes_in_its_bias_its_norm_and_a_residual(graph, on_reference, constant):
    x = graph.input("x", (2, 4, 5, 4))
    y = graph.op("BiasAdd", convolve(graph, x, 4, groups=2), graph.input("b", (4,)), **NCX)
    graph.op("ReLU", graph.op("Add", normalize(graph, y, constant), x))
    compiled = graph.compile()
    (problem,) = compiled.problems
    assert (problem.driver, problem.bia_dt) == ("conv", "f32")
    assert len(compiled.bind().launches) == (1 if constant else 4)
    assert_matches(graph)
    assert checked_job(graph, compiled)[1].fault == ""


def test_a_bias_along_the_width_stays_a_post_op(graph, on_reference):
    y = convolve(graph, graph.input("x", (1, 4, 4, 4)), 4)
    graph.op("BiasAdd", y, graph.input("b", (4,)), data_format="NXC")
    assert not graph.partitions()[0].problem.bia_dt
    assert_matches(graph)


@pytest.mark.parametrize(
    ("kind", "groups", "axis", "zero_point", "fuses"),
    [
        ("Convolution", 1, 0, 0, True),
        ("Convolution", 2, 0, 0, True),
        ("Convolution", 2, 1, 0, False),
        ("Convolution", 1, 0, 3, False),
        ("ConvTranspose", 1, 1, 0, True),
        ("ConvTranspose", 1, 0, 0, False),
        ("ConvTranspose", 2, 0, 0, False),
        ("ConvTranspose", 2, 1, 0, False),
    ],
)
def test_quantization_fuses_if_it_can_wait_for_the_sum(
    graph, on_reference, kind, groups, axis, zero_point, fuses
):
    x = graph.op("Dequantize", graph.input("x", (1, 4, 5, 5), "u8"), scales=0.25, zps=7)
    w = graph.input("w", (4, 4 // groups, 3, 3), "s8", constant=True)
    scales = [2.0**-n for n in range(w.shape[axis])]
    zps = [zero_point] * len(scales)
    w = graph.op("Dequantize", w, scales=scales, zps=zps, qtype="per_channel", axis=axis)
    y = graph.op(kind, x, w, pads_begin=1, groups=groups, **NCX)
    graph.op("Quantize", graph.op("ReLU", y), scales=4, zps=3)
    assert (len(graph.partitions()) == 1) == fuses
    assert_matches(graph)
    assert checked_job(graph, graph.compile())[1].fault == ""


@pytest.mark.parametrize(
    ("kind", "src", "zero_point", "dst", "partitions"),
    [
        ("MaxPool", "u8", 9, "u8", 1),
        ("MaxPool", "s8", 0, "s8", 1),
        ("MaxPool", "s8", -99, "u8", 2),
        ("AvgPool", "s8", 0, "u8", 1),
        ("AvgPool", "u8", 9, "u8", 2),
    ],
)
def test_pooling_takes_in_quantization(graph, on_reference, kind, src, zero_point, dst, partitions):
    x = graph.op("Dequantize", graph.input("x", (1, 3, 6, 6), src), scales=0.5, zps=zero_point)
    y = graph.op("Abs", graph.op(kind, x, kernel=2, pads_begin=1, **NCX))
    graph.op("Quantize", y, scales=0.25, zps=2, dtype=dst)
    assert len(graph.partitions()) == partitions
    assert_matches(graph)
    assert checked_job(graph, graph.compile())[1].fault == ""


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["fusion", "one-op-each"])
def test_a_blocked_layout_passes_through_a_network_with_no_reorder(graph, policy):
    x = graph.op("ReLU", normalize(graph, convolve(graph, graph.input("x", (1, 3, 12, 12)), 16)))
    x = graph.op("MaxPool", x, kernel=2, **NCX)
    x = graph.op("Add", graph.op("Tanh", x), graph.op("Abs", x))
    graph.op("Add", convolve(graph, convolve(graph, x, 32), 16), x)
    compiled = graph.compile(policy=policy)
    images = [compiled.tensors[t.name] for part in compiled.partitions for t in part.outputs]
    assert all(pl.graph.layout_of(tensor.layout_id).inner_blks for tensor in images)
    assert f"id {images[0].layout_id} aBcd16b" in compiled._repr_html_()
    assert [reorder.once for reorder in compiled.reorders] == [True] * 3
    assert_matches(graph, policy=policy)
    assert checked_job(graph, compiled)[1].fault == ""


@pytest.mark.slow
@pytest.mark.usefixtures("onednn")
def test_fused_layers_run_on_onednn(graph):
    x = graph.op("Dequantize", graph.input("x", (1, 16, 8, 8), "s8"), scales=0.5)
    x = graph.op("MaxPool", x, kernel=2, **NCX)
    y = graph.op("Add", normalize(graph, convolve(graph, convolve(graph, x, 32), 16)), x)
    graph.op("Quantize", graph.op("AvgPool", y, kernel=2, **NCX), scales=8, dtype="s8")
    graph.op("Quantize", convolve(graph, x, 4), scales=2, zps=100)
    assert checked_job(graph, graph.compile("onednn"))[1].fault == ""


def test_the_resnet_block_is_two_convolutions():
    parts = EXAMPLES["ResNet block"]().partitions()
    assert [(part.problem.driver, len(part.ops)) for part in parts] == [("conv", 3), ("conv", 4)]


@pytest.mark.parametrize(
    ("auto_pad", "wanted"), [("same_upper", [3, 5]), ("SAME_LOWER", [1, 6]), ("VALID", [3])]
)
def test_auto_pad_overrides_the_pads(graph, on_reference, auto_pad, wanted):
    x = np.array([[[0, 1, 2, 3]]], "f")
    attrs = {"strides": 2, "pads_begin": 5, "auto_pad": auto_pad, **NCX}
    graph.op("Convolution", x, np.ones((1, 1, 3), "f"), name="y", **attrs)
    assert graph.run()["y"].ravel().tolist() == wanted


def test_a_file_may_state_a_shape_by_its_output_alone(graph, tmp_path):
    dy = graph.input("dy", (1, 2, 2, 3))
    graph.op("AvgPoolBackward", dy, kernel=2, src_shape=(1, 5, 4, 3), data_format="NXC")
    graph.save(path := tmp_path / "g.json")
    document = json.loads(path.read_text())
    del document["graph"][0]["attrs"]["src_shape"]
    assert pl.graph.load(json.dumps(document)).outputs[0].shape == (1, 5, 4, 3)


def test_align_corners_is_left_to_the_framework(graph):
    attrs = {"mode": "linear", "coordinate_transformation_mode": "align_corners", **NCX}
    graph.op("Interpolate", np.array([[[0, 3]]], "f"), sizes=4, name="y", **attrs)
    assert not graph.partitions()[0].supported
    assert graph.evaluate()["y"].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("kind", "wei", "attrs", "cure"),
    [
        ("Convolution", (2, 4, 3), {}, "say where the channels are"),
        ("Convolution", (2, 3, 3), NCX, "check data_format and weights_format"),
        ("Convolution", (3, 2, 3), {"groups": 2, **NCX}, "groups must divide"),
        ("Convolution", (2, 4, 7), NCX, "must fit into its padded input"),
        ("Convolution", (2, 4, 3), {"dilations": 0, **NCX}, "one number from 1 up"),
        ("MaxPool", None, {"kernel": 2, "pads_begin": 2, **NCX}, "only padding"),
        ("AvgPool", None, {"kernel": 3, "pads_begin": 1, "rounding_type": "ceil", **NCX}, "floor"),
        ("Interpolate", None, {"sizes": 7, **NCX}, "nearest-exact"),
        ("MaxPool", None, {"kernel": 2, "dtype": "u8", **NCX}, "add a TypeCast"),
        ("Interpolate", None, NCX, "give sizes or scales"),
    ],
)
def test_refusals_name_the_cure(graph, kind, wei, attrs, cure):
    inputs = [graph.input("x", (1, 4, 6)), *([np.ones(wei, "f")] if wei else [])]
    with pytest.raises((pl.InvalidArguments, pl.Unimplemented), match=cure):
        graph.op(kind, *inputs, **attrs)


def test_the_check_sees_a_flipped_kernel(graph):
    class Flipped(pl.graph.Backend):
        name, priority = "flipped", 9

        def claim(self, graph, free):
            return [free]

        def run(self, partition, x, w):
            return KINDS["Convolution"].reference(partition.ops[0], x, w[..., ::-1])[0]

    convolve(graph, graph.input("x", (1, 2, 5, 5)), 2)
    assert "NumPy allows" in checked_job(graph, graph.compile(backends=[Flipped]))[1].fault


def random_network(seed):
    """Layers with what may fuse around them, in any format and type."""
    r, graph = random.Random(seed), pl.graph.Graph(f"network {seed}")
    form, dtype = r.choice(["NCX", "NXC"]), r.choice(["f32", "f32", "f32", "bf16", "f16"])
    at, rank = 1 if form == "NCX" else -1, r.randint(1, 2)

    def op(kind, *inputs, **attrs):
        return graph.op(kind, *inputs, data_format=form, **attrs)

    def new(shape, own=dtype, layouts=("abx", "abx", "any")):
        name, layout = f"in{len(graph.tensors)}", r.choice(layouts)
        return graph.input(
            name, shape, own, layout, constant=bool(graph.inputs) and r.random() < 0.7
        )

    def weighted(x):
        kind, ic = r.choice(["Convolution", "Convolution", "ConvTranspose"]), x.shape[at]
        groups, kernel = r.choice([1, 1, 2, ic]), [r.choice([1, 3])] * rank
        oc = r.choice([ic, 16 if groups < 3 else 2 * ic])
        shape = (oc, ic // groups) if kind == "Convolution" else (ic, oc // groups)
        shape = (*shape, *kernel) if form == "NCX" else (*kernel, *shape[::-1])
        if dtype == "f32" and r.random() < 0.4:
            codes, axis = new(shape, "s8"), r.choice([0, 1] if form == "NCX" else [-1, -2])
            scales = [r.uniform(0.01, 0.02) for _ in range(shape[axis])]
            w = graph.op("Dequantize", codes, scales=scales, qtype="per_channel", axis=axis)
            x = requantized(x)
        else:
            w = new(shape)
        bias = [new((oc,))] * r.randint(0, 1)
        return op(kind, x, w, *bias, groups=groups, strides=r.randint(1, 2), auto_pad="SAME_LOWER")

    def requantized(x):
        numbers = {"scales": r.uniform(0.05, 0.2), "zps": r.choice([0, 11])}
        codes = graph.op("Quantize", x, dtype=r.choice(["s8", "u8"]), **numbers)
        return graph.op("Dequantize", codes, **numbers)

    def pooled(x):
        x = requantized(x) if dtype == "f32" and r.random() < 0.5 else x
        return op(r.choice(["MaxPool", "AvgPool"]), x, kernel=3, strides=1, pads_begin=1)

    layers = [weighted, weighted, pooled, lambda x: op("Interpolate", x, scales=2, mode="linear")]
    after = [
        lambda x: op("BiasAdd", x, new((x.shape[at],))),
        lambda x: op("PReLU", x, new((x.shape[at],), "f32"), dtype=dtype),
        lambda x: op("BatchNormInference", x, *(new((x.shape[at],)) for _ in range(4))),
        lambda x: graph.op("Add", new(x.shape, layouts=["abx", "axb", "any"]), x),
        lambda x: graph.op("ReLU", x),
    ]
    channels, space = r.choice([4, 16]), [r.randint(2, 5) for _ in range(rank)]
    shape = (2, channels, *space) if form == "NCX" else (2, *space, channels)
    x = new(shape, layouts=["abx", "axb", "any", "aBx8b"])
    for _ in range(3):
        x = r.choice(layers)(x)
        for step in r.choices(after, k=r.randint(0, 3)):
            x = step(x)
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_networks_pass_the_check(on_reference, seed):
    graph = random_network(seed)
    assert checked_job(graph, graph.compile(backends=["dnnl_backend"]))[1].fault == ""


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_networks_pass_the_check_on_kernels(engine, seed):
    graph = random_network(seed)
    assert checked_job(graph, graph.compile(engine))[1].fault == ""
