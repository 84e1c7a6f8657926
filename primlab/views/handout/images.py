"""An SVG document as a vector PDF, and that as a PNG. Neither takes a browser."""

import functools
import io
import math
import re
from pathlib import Path

import matplotlib
import pypdfium2
from reportlab.graphics import renderPDF
from svglib.fonts import register_font_family
from svglib.svglib import svg2rlg

from primlab.locks import new_lock
from primlab.views.markup import SHEET

DPI = 300
_MOST_PIXELS = 50e6  # a long listing gets fewer dots an inch
_FAMILIES = {"sans-serif": "DejaVuSans", "monospace": "DejaVuSansMono"}
_lock = new_lock()  # neither library may be entered by two threads


@functools.cache
def _register_fonts() -> None:
    """matplotlib's, so that every machine makes the same file."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    for name in _FAMILIES.values():
        register_font_family(name, str(folder / f"{name}.ttf"), str(folder / f"{name}-Bold.ttf"))


def to_pdf(svg: str) -> bytes:
    def with_own_fonts(sheet: re.Match[str]) -> str:
        return re.sub(r"[\w-]+, (sans-serif|monospace)", lambda m: _FAMILIES[m[1]], sheet[0])

    with _lock:
        _register_fonts()
        document = SHEET.sub(with_own_fonts, svg).encode(errors="replace")
        return renderPDF.drawToString(svg2rlg(io.BytesIO(document)))


def to_png(pdf: bytes) -> bytes:
    with _lock, pypdfium2.PdfDocument(pdf) as document:
        sheet = document[0]
        scale = min(DPI / 72, math.sqrt(_MOST_PIXELS / math.prod(sheet.get_size())))
        image = sheet.render(scale=scale).to_pil()
        image.save(file := io.BytesIO(), "png", dpi=(72 * scale,) * 2)
    return file.getvalue()
