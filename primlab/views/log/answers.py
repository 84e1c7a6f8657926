"""What channels-last and fusing would do to a whole log: the verdicts, and where they come from."""

from html import escape

from primlab.measure.what_if.logs import Answer, LogWhatIf, Part
from primlab.memory.dims import format_dims
from primlab.ops.slots import stated
from primlab.views.log import text as words
from primlab.views.markup import table
from primlab.views.results.pieces import framed, sentences
from primlab.words import aligned, seconds

_HEAD = "step", "change", "calls", "as logged", "changed"
_SHOWN = 6
_MEASURED = "These times were measured on this machine. They are not those of the log."


def _cells(part: Part) -> list[str]:
    step, call = part.step, part.step.layer.row.call
    name = f"{words.work(call)} {words.shape(call)}"
    if not step.changed:
        change = f"{words.layouts(call)} spared"
    else:
        (run,) = step.changed
        tags = [tag for tensor, tag in stated(run.problem, "tag").items() if tensor != "wei"]
        if not step.logged:
            name = f"reorder {format_dims(run.problem.dims[0])}"
            change = f"{' → '.join(tags)} added"
        elif len(step.logged) > 1:
            change = "takes in " + ", ".join(own.problem.driver for own in step.logged[1:])
        else:
            change = "taken apart" if run.is_unfused else f"in {tags[0]}"
    times = (seconds(time) if time else "none" for time in part[1:])
    return [name, change, f"{step.calls:,}", *times]


def _more(answer: Answer) -> str:
    rest = len(answer.parts) - _SHOWN
    return f"and {rest:,} smaller differences" * (rest > 0)


def as_text(answers: LogWhatIf) -> str:
    lines: list[str] = []
    for answer in answers:
        steps = aligned([_HEAD, *map(_cells, answer.parts[:_SHOWN])]) * bool(answer.parts)
        lines += *filter(None, (answer.question, *answer.verdict, steps, _more(answer))), ""
    lines += *[_MEASURED] * bool(answers.results), *answers._scope(), *answers._doubts()
    return "\n".join(lines).strip().replace("→", "->")


def _table(answer: Answer) -> str:
    steps = table(_HEAD, map(_cells, answer.parts[:_SHOWN]), ["words"] * 2)
    return f'{steps}<div class="aside">{_more(answer)}</div>' * bool(answer.parts)


def to_html(answers: LogWhatIf) -> str:
    parts = []
    for answer in answers:
        first, *rest = answer.verdict
        lines = sentences([f"{answer.question} {first}", *rest], ())
        parts.append(f'<div style="margin-bottom:10px">{lines}{_table(answer)}</div>')
    scope = " ".join([*[_MEASURED] * bool(answers.results), *answers._scope()])
    doubts = sentences(answers._doubts(), answers._doubts())
    return framed(f'{"".join(parts)}{doubts}<div class="aside">{escape(scope)}</div>')
