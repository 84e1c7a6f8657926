"""The log panel: from a paste or a file to the hot spot, its layouts and the explorer."""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import ipywidgets

from primlab.errors import InvalidArguments, quoted
from primlab.interop.verbose.call import Call
from primlab.interop.verbose.log import Log, batch_of, read_verbose
from primlab.interop.verbose.table import GROUPINGS, Row
from primlab.ops.problem import Problem
from primlab.views.handout.page import Part, one_of
from primlab.views.layout.drawing import layout_picture
from primlab.views.log import pieces
from primlab.views.log import tables as log_view
from primlab.views.log.text import TOP
from primlab.widgets.controls import Edits, button, set_visible, styled, toolbar
from primlab.widgets.error_box import ErrorBox
from primlab.widgets.lifetime import closing_on_error
from primlab.widgets.log.runs import LogAnswersPanel
from primlab.widgets.pages import ExplorerBox, HtmlView, StyledHtmlView
from primlab.widgets.panel import Frame
from primlab.widgets.picture_panel import live_picture
from primlab.widgets.pictures.layout import LayoutPanel
from primlab.widgets.source import Source

_MOST_ROWS = 500
_MOST_SAVED = 4  # tensors of a row, on a saved page


class LogPanel(Frame):
    """`value` is the log, `selected` the row of one problem, and `explorer` what was opened."""

    def __init__(self, log: object, explore: Callable[[Problem], ipywidgets.Widget]) -> None:
        self._explorer_box, self._edits = ExplorerBox(explore, "log"), Edits()
        self._log = read_verbose("")
        self._file: tuple[io.BytesIO, str] | None = None  # kept to be read in another encoding
        self._rows: Sequence[Row] = []  # the problems of the row that is selected
        self._top = TOP
        self._place: int | None = None
        self.selected: Row | None = None
        self._opened: Call | None = None  # what the explorer was last opened on
        self.errors = ErrorBox()
        self.picture = LayoutPanel()
        self.what_if = LogAnswersPanel()

        hint = "Paste ONEDNN_VERBOSE output here, or drop a file"
        self._source = Source(self._read, "log", hint)
        self._encoding = ipywidgets.Dropdown(options=("utf-8", "utf-16"), description="encoding")
        self._edits.watch(self._encoding, lambda _: self._read(*self._file) if self._file else None)
        self._by = ipywidgets.ToggleButtons(options=[(f"by {name}", name) for name in GROUPINGS])
        self._edits.watch(self._by, lambda _: self._act("row:0"))
        self._summary = StyledHtmlView(self._act)
        pages = (HtmlView(self._act) for _ in range(4))
        self._table, self._facts, self._log_links, self._row_links = pages
        self._row_errors = ErrorBox()
        explore_row = self._row_errors.guarded(self.open_in_explorer)
        self._open = button("Open in the explorer", "Explore this problem", explore_row)

        self._grouping = toolbar(self._by, self._log_links, self._save_button("log"))
        detail = self._facts, toolbar(self._open, self._row_links), self._row_errors, self.picture
        self._detail = styled(ipywidgets.VBox(detail), "detail")
        top = toolbar(self._source, self._encoding), self.errors, self._summary, self.what_if
        super().__init__([*top, self._grouping, self._table, self._detail, self._explorer_box])
        styled(self, "panel", "log")
        if log is None:
            self._show(None)
        else:
            with closing_on_error(self):
                self.value = log

    @property
    def value(self) -> Log:
        """Set it to a log, its text or its path to show that."""
        return self._log

    @value.setter
    def value(self, log: Any) -> None:
        self._log = log if isinstance(log, Log) else read_verbose(log)
        self._summary.show(log_view.summary(self._log).markup())
        self.what_if.follow(self._log)
        self._log_links.show(log_view.batches("log", self._log.by("primitive")))
        if self._log.executions:
            self.select(0)
        else:
            self._show(None)

    @property
    def explorer(self) -> Any:
        return self._explorer_box.explorer

    def select(self, place: int) -> None:
        """Show a row of the table, counted from 0. Of a group, that is its slowest problem."""
        rows = self._log.by(self._by.value)
        if place not in range(len(rows)):
            raise InvalidArguments(f"there is no row {quoted(place)}: the table has {len(rows)}")
        self._show(rows[place], place)

    def open_in_explorer(self) -> None:
        """Show the selected problem in the explorer. There is one, so its results stay."""
        if not (self.selected and (problem := self.selected.problem)):
            raise InvalidArguments("first select a row of a primitive that primlab has")
        self._explorer_box.open_on(problem, self.selected.label)
        self._opened = self.selected.call
        self._show_picture()

    def _show_picture(self) -> None:
        """The explorer draws the row that it was opened on."""
        row = self.selected
        set_visible(self.picture, bool(row and row.tensors and row.call != self._opened))

    def _act(self, action: str) -> None:
        with self.errors.reporting():
            verb, _, name = action.partition(":")
            if verb == "row":
                self.select(int(name))
            elif verb == "more":
                self._top = _MOST_ROWS if self._top == TOP else TOP
                self._show_table()
            elif verb == "finding":
                self._show(self._log.findings[name].worst)
            elif verb == "log-batch":
                self._log_links.send({"name": f"{name}.batch", "text": self._log.to_batch(name)})
            else:
                self._row_links.send({"name": f"{name}.batch", "text": batch_of(self._rows, name)})

    def _show(self, row: Row | None, place: int | None = None) -> None:
        before = self.selected and self.selected.call
        rows = self._rows = (row.calls or [row]) if row else []
        self.selected, self._place = rows[0] if rows else None, place
        self._show_table()
        for part in self.what_if, self._grouping, self._detail:
            set_visible(part, bool(rows))
        self._row_errors.report("")
        if selected := self.selected:
            self._facts.show(log_view.detail(self._log, selected))
            set_visible(self._open, selected.problem is not None)
            self._row_links.show(log_view.batches("row", rows))
            if selected.call != before and (tensors := log_view.tensors_of(selected)):
                self.picture.show_tensors(tensors)
        self._show_picture()

    def _show_table(self) -> None:
        table = log_view.table(self._log, self._by.value, self._top, self._place, is_live=True)
        self._table.show(table + log_view.leftovers(self._log))

    def _read(self, file: io.BytesIO, name: str) -> None:
        self._file = (file, name) if name else None
        with self.errors.reporting():
            file.seek(0)
            log = read_verbose(file, self._encoding.value if name else "utf-8")
            log.name = name
            self.value = log

    def to_html(self) -> str:
        return log_view.to_html(self._log, self._by.value, self._top)

    def _image(self, bare: bool) -> str:
        return log_view.log_picture(self._log, self._by.value, self._top).to_svg(bare=bare)

    def _page_parts(self) -> Iterator[Part]:
        """A click on a finding, or on one of the slowest rows, shows its problem."""
        log, by = self._log, self._by.value
        rows = {
            f"row:{place}": row
            for place, row in enumerate(log.by(by))
            if place < TOP or place == self._place
        }
        rows |= {f"finding:{name}": own.worst for name, own in log.findings.items() if own.worst}
        rows = {click: (row.calls or [row])[0] for click, row in rows.items()}
        yield self.to_html()
        same = (click for click, row in rows.items() if row == self.selected)
        options = {click: self._about(row) for click, row in rows.items()}
        yield from one_of("row", options, next(same, ""), "clicks")
        yield from self.what_if._page_parts()
        yield from self.explorer._page_parts() if self.explorer else ()

    def _about(self, row: Row) -> list[Part]:
        pictures = {
            name: [live_picture(f"logged {name}", layout_picture(tensor, None, {}, ()))]
            for name, tensor in islice(log_view.tensors_of(row).items(), _MOST_SAVED)
        }
        facts = pieces.framed(log_view.detail(self._log, row))
        return [facts, *one_of("logged tensor", pictures, self.picture.tensor)]

    def __repr__(self) -> str:
        return "<Log panel>"
