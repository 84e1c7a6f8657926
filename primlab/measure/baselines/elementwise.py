"""Concat, sum and prelu in NumPy and torch."""

from typing import Any

import numpy as np

from primlab.measure.baselines.layer import Arrays, Call, Layer
from primlab.ops.concat import ConcatDescriptor
from primlab.ops.prelu import PreluBackwardDescriptor, PreluDescriptor
from primlab.ops.sum import SumDescriptor


def _concat(concat: ConcatDescriptor, a: Arrays, module: Any) -> Call:
    sources = [a[own.name] for own in concat.tensors[:-1]]
    return lambda: {"dst": module.concatenate(sources, concat.axis, out=a["dst"])}


def _sum(descriptor: SumDescriptor, a: Arrays, module: Any) -> Call:
    (first, factor), *others = ((a[f"src{i}"], f) for i, f in enumerate(descriptor.factors))
    out = a["dst"]

    def call() -> Arrays:
        total = first if factor == 1 and others else module.multiply(first, factor, out=out)
        for x, alpha in others:
            if module is np:
                total = np.add(total, x if alpha == 1 else x * alpha, out=out)
            else:
                total = module.add(total, x, alpha=alpha, out=out)
        return {"dst": total}

    return call


def _numpy_prelu(prelu: PreluDescriptor, a: Arrays, _: Any) -> Call:
    x, slopes = a["src"], a["wei"].astype(a["src"].dtype)
    return lambda: {"dst": np.where(x > 0, x, x * slopes)}


def _torch_prelu(prelu: PreluDescriptor, a: Arrays, torch: Any) -> Call:
    """This is the kernel of `F.prelu`, which only lays the slopes along dim 1 for it."""
    x, slopes = a["src"], a["wei"].to(a["src"].dtype)
    return lambda: {"dst": torch._prelu_kernel(x, slopes)}


def _numpy_prelu_backward(prelu: PreluBackwardDescriptor, a: Arrays, _: Any) -> Call:
    x, dy, slopes = a["src"], a["diff_dst"], a["wei"].astype(a["src"].dtype)
    shared = prelu.index_map.row_dims("src")
    return lambda: {
        "diff_src": np.where(x > 0, dy, dy * slopes),
        "diff_wei": (np.minimum(x, 0) * dy).sum(shared, keepdims=True),
    }


def _torch_prelu_backward(prelu: PreluBackwardDescriptor, a: Arrays, torch: Any) -> Call:
    x, slopes = a["src"], a["wei"].to(a["src"].dtype)

    def call() -> Arrays:
        dx, terms = torch.ops.aten._prelu_kernel_backward.default(a["diff_dst"], x, slopes)
        return {"diff_src": dx, "diff_wei": terms.sum_to_size(slopes.shape)}

    return call


_SLOPES: dict[str, Any] = dict.fromkeys(("parameters", "narrowed_by_torch"), ("wei", "diff_wei"))
LAYERS = {
    ConcatDescriptor: Layer(_concat, _concat),
    SumDescriptor: Layer(_sum, _sum),
    PreluDescriptor: Layer(_numpy_prelu, _torch_prelu, **_SLOPES),
    PreluBackwardDescriptor: Layer(_numpy_prelu_backward, _torch_prelu_backward, **_SLOPES),
}
