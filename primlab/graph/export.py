"""Writing a graph as a oneDNN graph JSON file."""

import json
from os import PathLike
from typing import Any

from primlab import saving
from primlab.errors import InvalidArguments, quoted
from primlab.graph.parts import Op, Tensor
from primlab.graph.topology import Topology

_VERSION = "3.9.0"  # of oneDNN
_TYPES = {bool: "bool", int: "s64", float: "f32", str: "string"}


def save(graph: Topology, path: str | PathLike[str]) -> None:
    target = saving.checked_path(path, ".json")
    fpmath, _, to_integers = graph.fpmath.partition(":")
    if held := next((tensor for tensor in graph.inputs if tensor.value is not None), None):
        raise InvalidArguments(
            f"a graph file holds no values, so {held.name} would be lost: "
            "make it an input, or pickle the graph"
        )
    document = {
        "version": _VERSION,
        "engine_kind": "cpu",
        "fpmath_mode": fpmath,
        "fpmath_mode_apply_to_int": to_integers or "false",
        "input_ports": [tensor.id for tensor in graph.inputs if graph.consumers(tensor)],
        "output_ports": [tensor.id for tensor in graph.outputs],
        "graph": list(map(_op, graph.ops)),
    }
    saving.write(target, json.dumps(document, indent=2) + "\n")


def _op(op: Op) -> dict[str, Any]:
    return {
        "id": op.id,
        "name": op.name,
        "kind": op.kind,
        "attrs": {name: _attribute(name, value) for name, value in op.attrs.items()},
        "inputs": list(map(_tensor, op.inputs)),
        "outputs": list(map(_tensor, op.outputs)),
    }


def _attribute(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, tuple | list) and all(type(x) in (int, float) for x in value):
        return {"type": "f32[]" if float in map(type, value) else "s64[]", "value": value}
    if type(value) not in _TYPES:
        raise InvalidArguments(
            f"a file's attributes are numbers or text: {name} is {quoted(value)}"
        )
    return {"type": _TYPES[type(value)], "value": int(value) if isinstance(value, bool) else value}


def _tensor(tensor: Tensor) -> dict[str, Any]:
    """A layout id means nothing to another process, so such a layout is left open."""
    is_strided = tensor.layout_type == "strided"
    return {
        "id": tensor.id,
        "dtype": tensor.dtype,
        "shape": tensor.shape,
        "stride": (tensor.md if is_strided else tensor.plain_md).strides[: len(tensor.shape)],
        "layout_type": "strided" if is_strided else "any",
        "property_type": "constant" if tensor.constant else "variable",
    }
