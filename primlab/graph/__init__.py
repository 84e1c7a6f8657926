"""How a framework's ops become fused primitives: graphs, partitions and backends."""

from primlab.graph.backend import Backend
from primlab.graph.files import load
from primlab.graph.layout_ids import decode_layout_id, encode_layout_id, layout_of
from primlab.graph.model import Graph
from primlab.graph.registry import backends, register

__all__ = [
    "Backend",
    "Graph",
    "backends",
    "decode_layout_id",
    "encode_layout_id",
    "layout_of",
    "load",
    "register",
]
