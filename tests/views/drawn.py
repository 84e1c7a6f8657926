"""Reading a picture back, as a viewer would."""

import re
from xml.etree import ElementTree

SVG = "{http://www.w3.org/2000/svg}"


def words(picture, pinned=""):
    """All that the picture says, from its HTML."""
    return " ".join(ElementTree.fromstring(picture.markup(pinned)).itertext()).replace("  ", " ")


def cells(figure):
    """The key, the kind and the label of each cell, in the order drawn."""
    root = ElementTree.fromstring(f"<svg>{figure.body}</svg>")
    labels = {
        (round(float(text.get("x"))), round(float(text.get("y")) - 3.2)): text.text
        for text in root.iter("text")
    }

    def label(rect):
        x, y, width, height = (float(rect.get(name)) for name in ("x", "y", "width", "height"))
        return labels.get((round(x + width / 2), round(y + height / 2)), "")

    return [(rect.get("data-key"), rect.get("class"), label(rect)) for rect in root.iter("rect")]


def figure(picture, title):
    rows = (block for block in picture.blocks if isinstance(block, list))
    return next(each for row in rows for each in row if each.title.startswith(title))


def lit(markup):
    return set(re.findall(r'data-key="([^"]*)" data-lit', markup))
