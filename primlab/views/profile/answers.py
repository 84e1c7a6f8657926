"""Whether channels-last helps a model: the verdict, and the layers that it comes from."""

from primlab.measure.what_if.models import QUESTION, ModelWhatIf
from primlab.views.picture import Block, Picture, Text
from primlab.views.results import run_diff
from primlab.views.results.pieces import framed, sentences

_LAYERS = (
    "Layer by layer, from one profile of each copy: before is the model as it is, and after is "
    "the other layout."
)


def as_text(answer: ModelWhatIf) -> str:
    layers = ["", _LAYERS, run_diff.text_tables(answer.layers)] if answer.layers else []
    return "\n".join([*answer.summary(), *layers])


def to_html(answer: ModelWhatIf) -> str:
    first, *rest = answer.verdict
    markup = sentences([f"{QUESTION} {first}", *rest, *answer.doubts], answer.doubts)
    if answer.layers:
        markup += f'<div class="aside">{_LAYERS}</div>{run_diff.tables(answer.layers)}'
    return framed(markup)


def answer_picture(answer: ModelWhatIf) -> Picture:
    first, *rest = answer.verdict
    blocks: list[Block] = [
        Text(f"{QUESTION} {first}", "title"),
        *map(Text, [*rest, *answer.doubts]),
    ]
    if answer.layers:
        blocks += Text(_LAYERS, "aside"), [run_diff.table_figure(answer.layers)]
    return Picture(blocks)
