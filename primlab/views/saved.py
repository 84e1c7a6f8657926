"""A widget as a notebook saves it: HTML that needs no kernel and no script."""

import base64
import re

from primlab.views.markup import SHEET, without_input

NOTE = "This is a saved picture. Running the cell again replaces it with the controls."

# JupyterLab puts a line of error text in place of a widget whose kernel is gone. The wait keeps
# the saved form from flashing while a widget that does have a kernel loads.
_STYLE = """
.jp-OutputArea-child:has(+ .jp-OutputArea-child > * > .primlab-saved)
  > .jp-OutputArea-output.lm-Panel:not(:has(*)) { display: none; }
.lm-Widget > .primlab-saved { animation: primlab-wait 0.7s; }
@keyframes primlab-wait { from, to { opacity: 0; } }
.primlab-saved > div + div { margin-top: 8px; }
.primlab-saved .primlab-inline { display: block !important; }
.primlab-saved .primlab-image { display: none; }
"""
_SVG = re.compile(r"<svg .*?</svg>", re.DOTALL)
_KEY = re.compile(r' data-key="[^"<>]*"')


def saved_html(markup: str, key: str) -> str:
    """`key` is the id by which the live widget finds this, to keep it out of sight.

    A viewer that distrusts a notebook strips its SVG and its style sheets. So each figure is there
    as an image too, which only a style sheet hides.
    """
    sheets = "".join(dict.fromkeys(SHEET.findall(markup)))

    def in_both_forms(match: re.Match[str]) -> str:
        figure = _KEY.sub("", without_input(match[0]))
        inline = f'<div class="primlab-inline" style="display:none">{figure}</div>'
        return inline + _image(figure, sheets)

    return (
        f'<div class="primlab-saved mathjax_ignore" id="{key}"><style>{_STYLE}</style>'
        f"<div><small><i>{NOTE}</i></small></div>{_SVG.sub(in_both_forms, markup)}</div>"
    )


def _image(figure: str, sheets: str) -> str:
    attributes, _, body = figure.removeprefix("<svg").partition(">")
    if "xmlns=" not in attributes:  # else it is a document already, as a plot is
        attributes += ' xmlns="http://www.w3.org/2000/svg" class="primlab-picture"'
        body = f"<style><![CDATA[{sheets}]]></style>{body}"
    content = base64.b64encode(f"<svg{attributes}>{body}".encode()).decode()
    label = re.search(r'aria-label="([^"]*)"', attributes)
    return (
        f'<img class="primlab-image" alt="{label[1] if label else ""}" '
        f'src="data:image/svg+xml;base64,{content}">'
    )
