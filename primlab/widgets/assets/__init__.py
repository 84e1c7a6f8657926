"""The widgets' scripts and style sheets."""

from importlib.resources import files

from primlab.views.picture import STYLE


def asset(*names: str) -> str:
    """The text of these files, one after the other."""
    return "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)


STYLES = STYLE + asset("widgets.css")
