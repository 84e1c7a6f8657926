"""Pure functions from a value to SVG, HTML or a matplotlib figure."""

from pkgutil import resolve_name

# Class name -> the function that gives its HTML or its picture. Both are named, not imported, so
# that drawing a descriptor loads nothing that only a plot or a table needs.
_VIEWS: dict[str, str] = {
    "MemoryDesc": "values:memory_desc_picture",
    "Memory": "values:memory_picture",
    "Problem": "values:problem_html",
    "PrimitiveDesc": "values:primitive_desc_html",
    "Primitive": "values:primitive_html",
    "Job": "values:job_html",
    "CacheBlobId": "kernel.blob_ids:blob_id_html",
    "BlobIdComparison": "kernel.blob_ids:comparison_html",
    "Ladder": "kernel.ladder:ladder_html",
    "Results": "results.summary:to_html",
    "WhatIf": "results.what_if:to_html",
    "Diff": "results.diff:to_html",
    "RunDiff": "results.run_diff:to_html",
    "Graph": "graph.partitions:graph_picture",
    "Partitions": "graph.partitions:partitions_picture",
    "Partition": "graph.partitions:partition_picture",
    "Compiled": "graph.partitions:compiled_picture",
    "LayoutId": "graph.layout_ids:layout_id_picture",
    "Trace": "trace.page:to_html",
    "Log": "log.tables:to_html",
    "Profile": "profile.page:to_html",
    "ModelWhatIf": "profile.answers:to_html",
    "LogWhatIf": "log.answers:to_html",
}


def to_html(value: object) -> str:
    """The value as HTML that needs no script and no kernel. A subclass is drawn as its base is."""
    names = (kind.__name__ for kind in type(value).__mro__)
    view = next((_VIEWS[name] for name in names if name in _VIEWS), None)
    if view is None:
        raise NotImplementedError(f"there is no view of a {type(value).__name__}")
    drawn = resolve_name(f"primlab.views.{view}")(value)
    return drawn if isinstance(drawn, str) else drawn.to_html()
