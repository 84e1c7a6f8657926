"""Reduction in NumPy and torch."""

from typing import Any

from primlab.measure.baselines.layer import Arrays, Call, Layer
from primlab.ops.reduction import ReductionDescriptor

_FOLDS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "mul": "prod"}


def _lp_norm(reduction: ReductionDescriptor, a: Arrays, module: Any) -> Call:
    x, dims, p, eps = a["src"], reduction.index_map.row_dims("src"), reduction.p, reduction.eps
    alg = str(reduction.alg)
    if "power" not in alg and not eps:
        norm = module.linalg.vector_norm
        return lambda: {"dst": norm(x, ord=p, axis=dims, keepdims=True)}

    def call() -> Arrays:
        total = (x * x if p == 2 else abs(x) if p == 1 else abs(x) ** p).sum(dims, keepdims=True)
        total = total.clip(eps, None) if alg.endswith("max") else total + eps
        return {"dst": total if "power" in alg else total ** (1 / p)}

    return call


def _numpy_reduction(reduction: ReductionDescriptor, a: Arrays, module: Any) -> Call:
    if reduction.is_norm:
        return _lp_norm(reduction, a, module)
    fold, dims = getattr(module, _FOLDS[str(reduction.alg)]), reduction.index_map.row_dims("src")
    return lambda: {"dst": fold(a["src"], dims, keepdims=True, out=a["dst"])}


def _torch_reduction(reduction: ReductionDescriptor, a: Arrays, torch: Any) -> Call:
    """It takes NumPy's words too, but multiplies along one dim at a time."""
    if reduction.alg != "mul":
        return _numpy_reduction(reduction, a, torch)

    def call() -> Arrays:
        y = a["src"]
        for dim in reduction.index_map.row_dims("src"):
            y = y.prod(dim, keepdim=True)
        return {"dst": y}

    return call


LAYERS = {ReductionDescriptor: Layer(_numpy_reduction, _torch_reduction)}
