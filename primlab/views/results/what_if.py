"""The changes of a problem, ranked, under the advice that follows from them."""

from collections.abc import Iterable, Sequence
from html import escape

from primlab.measure.compare import speed_cell
from primlab.measure.what_if.problems import Outcome, WhatIf
from primlab.views.markup import row
from primlab.views.results.pieces import framed, sentences
from primlab.words import aligned, seconds

_HEAD = "change", "values", "implementation", "median", "speed against the original"
_CAVEAT = (
    "Times leave out the reorder or copy that brings the data into a changed form. "
    "Another version of oneDNN, or another CPU, may dispatch differently."
)


def _cells(outcome: Outcome, answer: WhatIf) -> list[str]:
    values = "" if outcome is answer.original else "same" if outcome.keeps_values else "changed"
    words = [outcome.change, values, outcome.impl]
    if not outcome.timing:
        return [*words, outcome.note]
    own, baseline = answer._row(outcome), answer._row(answer.original)
    speed = speed_cell(own, baseline) if own and baseline else ""
    return [*words, seconds(outcome.timing.median) + " (see note)" * bool(outcome.note), speed]


def _groups(answer: WhatIf) -> tuple[list[Outcome], dict[str, list[Outcome]]]:
    """The outcomes for the table, and under a heading each, those that need only be named."""
    shown = [answer.original] if answer.original.impl else []
    named: dict[str, list[Outcome]] = {}
    for outcome in answer:
        if not outcome.impl:
            named.setdefault("Changes that oneDNN does not take", []).append(outcome)
        elif outcome.is_reference and not outcome.timing:
            named.setdefault("Changes that get a reference implementation", []).append(outcome)
        else:
            shown.append(outcome)
    return shown, named


def as_text(answer: WhatIf) -> str:
    shown, named = _groups(answer)
    table = aligned([_HEAD, *(_cells(outcome, answer) for outcome in shown)])
    counts = (f"{heading}: {len(group)}" for heading, group in named.items())
    return "\n".join([*answer.summary(), table, *counts, _CAVEAT])


def _has_bars(answer: WhatIf) -> bool:
    return not any(own.busy for own in answer.results)


def _row(outcome: Outcome, answer: WhatIf, slowest: float) -> str:
    cells = [escape(cell) for cell in _cells(outcome, answer)]
    if outcome is answer.best:
        cells[0] = f"<b>{cells[0]}</b>"
    markup = "".join(f'<td class="words">{cell}</td>' for cell in cells[:3])
    if outcome.timing:
        width, colour = 120 * outcome.timing.median / slowest, "var(--jp-brand-color1,#1976d2)"
        colour = "#888" if outcome is answer.original else colour
        bar = f'<div style="width:{max(width, 1):.0f}px;height:9px;background:{colour}"></div>'
        markup += f"<td>{cells[3]}</td><td>{cells[4]}</td><td>{bar * _has_bars(answer)}</td>"
    else:
        markup += f'<td colspan="3" class="words aside">{cells[3]}</td>'
    return f'<tr title="{escape(str(outcome.problem))}">{markup}</tr>'


def _table(outcomes: Sequence[Outcome], answer: WhatIf) -> str:
    slowest = max((o.timing.median for o in outcomes if o.timing), default=0)
    head = row("th", [*_HEAD, "time" * _has_bars(answer)], [*["words"] * 3, "", "", "words"])
    rows = "".join(_row(outcome, answer, slowest) for outcome in outcomes)
    return f"<table>{head}{rows}</table>"


def _folded(heading: str, lines: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return items and f"<details><summary>{heading}</summary><ul>{items}</ul></details>"


def to_html(answer: WhatIf) -> str:
    shown, named = _groups(answer)
    advice = sentences(answer.summary(), answer._doubts())
    reasons = [f"{name}: {reason}" for name, reason in answer.reasons.items()]
    line = escape(str(answer.original.problem))
    folded = (
        _folded(f"{heading}: {len(group)}", (outcome.change for outcome in group))
        for heading, group in named.items()
    )
    return framed(
        advice
        + _table(shown, answer)
        + _folded(
            "oneDNN's reasons",
            filter(None, [*reasons, answer.original.note * (not answer.original.timing)]),
        )
        + "".join(folded)
        + f'<div class="aside">{_CAVEAT}<br><code>{line}</code></div>'
    )
