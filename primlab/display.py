"""Rich display: the one place where a value reaches up to `views` to be drawn."""


class Displayable:
    """Shows itself as a picture or a table when it ends a notebook cell."""

    def _repr_html_(self) -> str:
        from primlab.views import to_html

        return to_html(self)
