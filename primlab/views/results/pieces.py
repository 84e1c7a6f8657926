"""What the HTML of every answer is made of."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from primlab.views import picture

STYLE = files(__package__).joinpath("results.css").read_text(encoding="utf-8")


def sentences(summary: Sequence[str], doubts: Sequence[str]) -> str:
    lines = (("doubt" if line in doubts else "verdict", escape(line)) for line in summary)
    return "".join(f'<div class="{style}">{line}</div>' for style, line in lines)


def framed(markup: str) -> str:
    return f"<style>{STYLE}</style>{picture.framed(markup, 'primlab-results')}"
