"""What the page of a log and that of a profile are made of. A click sends `data-action`."""

from html import escape
from importlib.resources import files

from primlab.views import picture
from primlab.views.numbers import short_percent

STYLE = files(__package__).joinpath("log.css").read_text(encoding="utf-8")


def framed(body: str) -> str:
    return picture.framed(body, "primlab-picture primlab-log-page")


def standalone(body: str) -> str:
    return f"<style>{picture.STYLE}{STYLE}</style>{framed(body)}"


def div(style: str, markup: str, extra: str = "") -> str:
    return f'<div class="{style}"{extra}>{markup}</div>'


def action(name: str) -> str:
    return f' data-action="{name}" tabindex="0"'


def meter(share: float, length: float, tone: str) -> str:
    bar = f'<i class="{tone}" style="width:{length:.0%}"></i>'
    return f'<span class="meter">{bar}<span>{escape(short_percent(share))}</span></span>'
