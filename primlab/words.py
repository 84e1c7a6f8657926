"""Counts, times, sizes and users' names as text."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def three_digits(value: float) -> str:
    """With no exponent."""
    return f"{value:.0f}" if value >= 99.95 or not value else f"{value:#.3g}"


def relative(error: float | None) -> str:
    """A relative error: as a percentage, unless it is tiny or huge."""
    if error and 1e-4 <= error < 10:
        return f"{float(f'{100 * error:.2g}'):g}%"
    return "" if error is None else f"{error:.2g}"


def seconds(value: float, form: str = "") -> str:
    units = (1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms")
    size, unit = next((pair for pair in units if value < 999.5 * pair[0]), (1, "s"))
    return f"{format(value / size, form) if form else three_digits(value / size)} {unit}"


def format_bytes(size: float) -> str:
    for unit in "B", "kB", "MB", "GB", "TB":
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def printable(text: str) -> str:
    """One line that XML, UTF-8 and a terminal can all hold."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def aligned(lines: Sequence[Sequence[str]]) -> str:
    """Cells in columns. A line shorter than the first ends in a note, which may run on."""
    count = len(lines[0])
    cells = [line if len(line) == count else line[:-1] for line in lines]
    widths = [max(len(line[i]) for line in cells if i < len(line)) for i in range(count)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
