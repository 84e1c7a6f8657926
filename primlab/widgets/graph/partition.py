"""The chosen partition of the graph panel: its facts, its tensors and their layouts."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from primlab.errors import InvalidArguments, unknown
from primlab.graph.partitioning import Partition
from primlab.graph.parts import Tensor
from primlab.locks import new_lock
from primlab.ops.problem import Problem
from primlab.views.graph import partitions as graphs
from primlab.views.graph.layout_ids import layout_id_picture
from primlab.views.layout import drawing as layout
from primlab.views.picture import Picture, Text
from primlab.widgets.controls import CopyButtons, button, set_visible, styled, toolbar
from primlab.widgets.error_box import ErrorBox
from primlab.widgets.graph.runs import CompilePanel, Setup
from primlab.widgets.lifetime import close_widgets, lean
from primlab.widgets.picture_panel import PictureView
from primlab.widgets.pictures.layout import LayoutPanel
from primlab.words import counted


class PartitionCard(ipywidgets.VBox):
    def __init__(
        self, explore: Callable[[Problem], ipywidgets.Widget], on_compiled: Callable[[], None]
    ) -> None:
        self._explore, self._on_compiled = explore, on_compiled
        self._lock = new_lock()  # compiling ends on a thread of its own
        self._setup: Setup | None = None
        self._place, self._name = 0, ""
        self.settled: Mapping[str, Tensor] = {}
        self.explorer: Any = None
        self.errors = ErrorBox()
        self.compiler, self.layout_panel = CompilePanel(self._take_layouts), LayoutPanel()
        self._facts, self._tensors, self._bits = (lean(PictureView) for _ in range(3))
        self._tensors.on_action(self.errors.guarded(self._choose_place))
        self._copy = CopyButtons(texts={"line": ""})
        toggle = self.errors.guarded(self._toggle_explorer)
        self._open = button("Open in the explorer", "Explore this primitive", toggle)
        self._tools = toolbar(self._open, self._copy)
        self._stage = lean(ipywidgets.VBox)
        for view in self._facts, self._tensors, self._bits:
            view.display(Picture([]))
        top = self._facts, self._tools, self.errors, self._stage, self._tensors
        super().__init__([*top, self.compiler, self._bits, self.layout_panel])
        styled(self, "partition")

    @property
    def partition(self) -> Partition | None:
        return self._setup.parts[self._place] if self._setup and self._setup.parts else None

    @property
    def tensor(self) -> Tensor | None:
        """The chosen one, in its real layout once that is known."""
        return self.settled.get(self._name) or self._stored().get(self._name)

    def show(self, setup: Setup, place: int) -> None:
        with self._lock:
            if self._setup is None or setup.parts is not self._setup.parts or setup != self._setup:
                self.settled = {}
                self.compiler.cancel()
                self.compiler.prepare(setup)
            self._setup, self._place = setup, place
            self._name *= self._name in self._stored()
            self._present(None)
            with self.errors.reporting():
                self._redraw()

    def choose(self, name: str) -> None:
        """Show a tensor's layout. For an `any` tensor that starts compiling."""
        with self._lock:
            if name not in self._stored():
                raise unknown("tensor of this partition", name, self._stored())
            self._name = name
            self._redraw()
            is_open = self.tensor and self.tensor.layout_type == "any" and not self.settled
        if is_open and not self.compiler.is_running:
            self.compiler.run()

    def open_in_explorer(self) -> None:
        if not (self.partition and self.partition.problem):
            raise InvalidArguments("only a primitive opens there: choose a dnnl_backend partition")
        self._present(self._explore(self.partition.problem))

    def _stored(self) -> dict[str, Tensor]:
        part = self.partition
        return {tensor.name: tensor for tensor in (*part.inputs, *part.outputs)} if part else {}

    def _choose_place(self, place: str) -> None:
        self.choose(list(self._stored())[int(place)])

    def _toggle_explorer(self) -> None:
        self._present(None) if self.explorer else self.open_in_explorer()

    def _present(self, explorer: ipywidgets.Widget | None) -> None:
        old, self.explorer = self._stage.children, explorer
        self._stage.children = [explorer] if explorer else []
        self._open.description = "Close the explorer" if explorer else "Open in the explorer"
        close_widgets(*old)

    def _take_layouts(self, setup: Setup, settled: Mapping[str, Tensor]) -> None:
        with self._lock:
            if self._setup and setup.parts is self._setup.parts and setup == self._setup:
                self.settled = settled
                self._redraw()
                self._on_compiled()

    def _redraw(self) -> None:
        part, tensor = self.partition, self.tensor
        set_visible(self, part is not None)
        if part is None:
            return
        backend, ops = graphs.verbatim(part.backend), counted(len(part.ops), "op")
        heading = Text(f"**Partition {self._place}**: {ops} on {backend}", "heading")
        self._facts.display(Picture([heading, *graphs.facts(part)]))
        self._copy.texts = {"line": part.problem.repro() if part.problem else ""}
        hint = Text("Click a tensor that it reads or writes to see its layout.", "aside")
        self._tensors.display(
            Picture([[graphs.tensor_table(part, self.settled, self._name)], hint])
        )
        is_open = any(tensor.layout_type == "any" for tensor in self._stored().values())
        has_layout = tensor is not None and tensor.layout_type != "any"
        self._bits.display(self._about_id(tensor))
        if tensor and has_layout:
            name = graphs.verbatim(tensor.name, 22)
            self.layout_panel.show_tensors({name: layout.Tensor(tensor.md, name)})
        set_visible(self._tools, part.problem is not None)
        set_visible(self.compiler, is_open and not self.settled)
        set_visible(self.layout_panel, has_layout)

    def _about_id(self, tensor: Tensor | None) -> Picture:
        if tensor and tensor.layout_id is not None:
            return layout_id_picture(tensor.layout_id)
        if tensor and tensor.layout_type == "strided":
            return Picture([Text("This tensor is strided, so it needs no layout id.")])
        if tensor and self.settled:
            return Picture([Text("Only unsupported partitions use it, so it gets no layout id.")])
        return Picture([])
