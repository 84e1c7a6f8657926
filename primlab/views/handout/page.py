"""One HTML page that needs no Python and no network."""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import Any

from primlab.views.markup import without_input
from primlab.views.picture import STYLE
from primlab.words import printable

_SCRIPT, _STYLE = (
    files(__package__).joinpath(name).read_text(encoding="utf-8")
    for name in ("page.js", "page.css")
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_CLICKABLE = re.compile(r'<[^<>]* data-action="([^"]*)"[^<>]*>')


@dataclass(frozen=True)
class Live:
    """A widget's half in the browser, which draws `state`. Until it does, `markup` stands in.

    Those with the same `name` share their pin.
    """

    name: str
    script: str  # a module whose default export has anywidget's `render`
    state: Mapping[str, Any]  # an object in it arrives as JSON text
    markup: str


@dataclass(frozen=True)
class Menu:
    """The reader sees one option at a time. Menus with the same `name` share their choice.

    Its `style` is "buttons" or "tabs"; or "clicks", where each option is called by the
    `data-action` of what picks it.
    """

    name: str
    options: Mapping[str, Sequence["Part"]]
    chosen: str
    style: str = "buttons"


Part = str | Live | Menu  # a string is markup


def one_of(
    name: str, options: Mapping[str, Sequence[Part]], chosen: str, style: str = "buttons"
) -> Sequence[Part]:
    """A menu, if there is anything to choose."""
    if len(options) < 2:
        return next(iter(options.values()), ())
    return [Menu(name, options, chosen if chosen in options else next(iter(options)), style)]


def page(title: str, parts: Sequence[Part]) -> str:
    """A viewer that runs no script shows what is chosen at first."""
    every = list(_flattened(parts))
    scripts = list(dict.fromkeys(part.script for part in every if isinstance(part, Live)))
    menus = (part for part in every if isinstance(part, Menu) and part.style == "clicks")
    actions = {action for menu in menus for action in menu.options}

    def inert(markup: str) -> str:
        """Without the buttons that only Python could answer."""
        return _CLICKABLE.sub(
            lambda tag: tag[0] if tag[1] in actions else without_input(tag[0]), markup
        )

    def value(own: Any) -> Any:
        if isinstance(own, Mapping):
            return json.dumps({**own, "markup": inert(own["markup"])})
        return own

    def data(part: Part) -> Any:
        if isinstance(part, Live):
            state = {name: value(own) for name, own in part.state.items()}
            return {"name": part.name, "script": scripts.index(part.script), "state": state}
        if isinstance(part, Menu):
            options = [
                (label, [*map(data, filter(None, own))]) for label, own in part.options.items()
            ]
            return vars(part) | {"options": options}
        return inert(part)

    def section(part: Part) -> str:
        packed = "" if isinstance(part, str) else f' data-part="{_packed(data(part))}"'
        return f'<div class="part"{packed}>{inert(_still(part))}</div>'

    modules = ",".join(
        f"(() => {{{own.replace('export default', 'return')}}})()" for own in scripts
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(printable(title))}</title>
<style>{STYLE}{_STYLE}</style>
</head>
<body>
<main>{"".join(map(section, filter(None, parts)))}</main>
<script type="module">const MODULES = [{modules}];
{_SCRIPT}</script>
</body>
</html>
"""


def _flattened(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        yield part
        for own in part.options.values() if isinstance(part, Menu) else ():
            yield from _flattened(own)


def _still(part: Part) -> str:
    if isinstance(part, Menu):
        return "".join(f'<div class="part">{_still(p)}</div>' for p in part.options[part.chosen])
    return part.markup if isinstance(part, Live) else part


def _packed(data: object) -> str:
    """A tenth of the size, and in letters that mean nothing to HTML."""
    return base64.b64encode(zlib.compress(json.dumps(data).encode())).decode()
