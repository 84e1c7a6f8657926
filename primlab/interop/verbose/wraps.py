"""Joins the verbose lines that a terminal or a mail program wrapped.

A wrap may fall anywhere, swallow a space and repeat the line's prefix. Other output lies between
the lines too, so pieces are joined only if that makes a whole line of them.
"""

import itertools
import re
from collections.abc import Callable, Iterator

from primlab.interop.verbose import syntax
from primlab.interop.verbose.syntax import ANY_MARKER, MARKER_END, MARKERS

MOST_PIECES = 64
_MARKER_STARTS = tuple({marker[:end] for marker in MARKERS for end in range(1, len(marker))})
_WRAP_SIGN = re.compile(r"(?:=20)?[=\\\u21a9\u21b5]?$")  # of mail and of editors
_PREFIX_PART = re.compile(r"(\[[a-z ]*\d+(?:,\d+)?\])|(\d+)|(\s+)|.")
_CLOSERS = "`'\" "
# A message is an untimed line. It has words with spaces, and no time that marks its end.
_MESSAGE = re.compile(r":(?:dispatch|check),|,(?:info|error|warn\w*),")
_IN_PROSE = re.compile(  # past the fields of a call, if the line has them
    r",(?:info|error|warn\w*),|:(?:dispatch|check),\w+,(?:(?![cg]pu)\w{3}|(?:[^,]*,){8})"
)
_MESSAGE_END = re.compile(r"(?:\.[ch](?:pp)?:\d+|template:.*exec_time.*|\(commit [^()]*\))\W*$")
_ISA = re.compile(
    r",isa:(?:Intel|AVX|SSE|AMX|DL|Boost|AArch|SVE|with|and|support|extensions|b?float|bits?"
    r"|[\d .,()-])+$"
)
_DESCRIPTOR_START = re.compile(rf"[a-z][a-z_]*?[_:]{syntax.DTYPE}:[apo0]*:[a-z]")
_SETTING_START = re.compile(
    r"attr-|(?:alg|alpha|beta|axis|flags|direction|activation|group|eps|msk|scl|ld[ab]):"
    r"|p:[\d.]+ ?eps|(?:in|out)\d+_"
)
_LAST_WORD = re.compile(r"[ ,]([^ ,]*+)$")

# Where the time starts in what follows a marker, if that is a whole timed line.
TimeFinder = Callable[[str], int | None]


class Unwrapper:
    """`count` is how many lines it has joined."""

    def __init__(self, find_time: TimeFinder) -> None:
        self._find_time = find_time
        self._width = 0  # of the widest line with a marker: a wrap can be no narrower
        self._is_wrapped = False  # whether different lines stop at that width
        self.count = 0

    def measure(self, lines: list[str]) -> None:
        least = self._width - 1
        marked = [line.rstrip() for line in lines if len(line) >= least and MARKER_END in line]
        if (width := max(map(len, marked), default=0)) >= self._width:
            different = {line for line in marked if len(line) >= width - 1}
            self._is_wrapped = len(different) > 1 or (self._is_wrapped and width == self._width)
            self._width = width

    def join(self, lines: list[str], place: int) -> None:
        """Make the line at `place` whole. Its other pieces become empty, to keep the numbering."""
        line = lines[place]
        if MARKER_END not in line and (
            lines[place + 1].startswith(MARKERS) or not line.rstrip("=\\").endswith(_MARKER_STARTS)
        ):
            return
        pieces = list(_pieces(lines, place))
        if len(pieces) > 1 and (taken := self._whole(pieces, lines)):
            count, text = taken
            for piece in pieces[1:count]:
                lines[piece.place] = piece.rest
            lines[place] = text
            self.count += 1

    def _whole(self, pieces: "list[_Piece]", lines: list[str]) -> tuple[int, str] | None:
        """How many pieces make the line, if it takes more than one, and their text."""
        widths = [len(lines[piece.place].rstrip()) for piece in pieces]
        ahead = "".join(piece.text for piece in pieces)
        markers = [m for m in ANY_MARKER.finditer(ahead) if m.start() < len(pieces[0].text)]
        if not markers:
            return None
        start, text, found = markers[-1].end(), "", None
        is_message = bool(_MESSAGE.search(ahead, start, start + 70))
        for count, piece in enumerate(pieces, 1):
            text, ahead = text + piece.text, ahead[len(piece.text) :]
            following = pieces[count] if count < len(pieces) else None
            width = max(widths[: count - 1], default=self._width)
            is_full = widths[count - 1] >= width - 1
            if is_message:
                if _MESSAGE_END.search(text):
                    return (count, text) if count > 1 else None
                after_piece = "".join(lines[piece.place + 1 : piece.place + 3])
                were_full = min(widths[: count - 1], default=0) >= self._width - 1
                is_isa = _ISA.search(text, start) and ",info," in after_piece
                if count > 1 and not piece.rest and (is_isa or (were_full and self._is_wrapped)):
                    found = count, text
            elif time := self._find_time(text[start:]):
                is_ours = following and (not following.rest or following.ends_in_space)
                so_far = text[start + time :]
                rest = following.text if following and is_ours else ""
                is_cut = is_full or not syntax.is_printed_time(so_far) or rest.startswith(".")
                is_shared = len(markers) > 1 and count == 1  # the rest may be the other line's
                digits = rest.rstrip(_CLOSERS)
                if digits and is_cut and not is_shared and syntax.is_printed_time(so_far + digits):
                    return count + 1, text + rest
                return (count, text) if count > 1 else None
            if following:
                has_room = widths[count - 1] < self._width and not text.endswith("-")
                has_gap = has_room or piece.ends_in_space or following.starts_with_space
                is_prose = is_message and bool(_IN_PROSE.search(text, start))
                text += " " * _lost_a_space(text, ahead, is_prose and has_gap)
        return found


class _Piece:
    """A line without its prefix and margins. `rest` is the next verbose line, if that follows."""

    def __init__(self, place: int, text: str, rest: str = "") -> None:
        self.place, self.rest = place, rest
        if text.endswith(("=", "=20", "\\", "\u21a9", "\u21b5")):
            text = _WRAP_SIGN.sub(lambda sign: " " * ("20" in sign[0]), text, count=1)
        self.text = text.strip()
        self.starts_with_space = text[:1] == " " and text[1:2] != " "
        self.ends_in_space = text[-1:] == " " and text[-2:-1] != " "


def is_finished(time: str, following: str) -> bool:
    """A quick test that the line after one that seems to end in `time` holds no more of it."""
    whole, point, fraction = time.partition(".")
    if not (point and fraction.isdigit()):
        return False
    if not (end := following.rstrip(_CLOSERS)):
        return len((whole + fraction).lstrip("0")) >= syntax.TIME_DIGITS
    before = end.rstrip("0123456789")
    if before.endswith(("e", "e-", "e+")) and before.rstrip("e+-")[-1:] in "0123456789 >":
        return False
    digits = end[len(before) :]
    return not digits or before.endswith(".") or not syntax.is_printed_time(time + digits)


def _pieces(lines: list[str], first: int) -> Iterator[_Piece]:
    """The line at `first`, and those up to the next marker."""
    yield _Piece(first, lines[first])
    marker = ANY_MARKER.search(lines[first])
    prefix = _prefix_like(lines[first][: marker.start() if marker else 0])
    for place in range(first + 1, min(len(lines), first + MOST_PIECES)):
        line = lines[place]
        marker = ANY_MARKER.search(line)
        text, rest = (line[: marker.start()], line[marker.start() :]) if marker else (line, "")
        if (piece := _Piece(place, prefix.sub("", text, count=1), rest)).text:
            yield piece
        if marker:
            return


def _prefix_like(prefix: str) -> re.Pattern[str]:
    """The same prefix at another time or line number but of the same rank, or quote marks."""
    parts = (
        r"\d++" if part[2] else r"\s*+" if part[3] else re.escape(part[0])
        for part in _PREFIX_PART.finditer(prefix.strip()[:200])
    )
    same = "".join(parts) + " ?" * prefix.endswith(" ")
    is_bare_number = prefix.strip().isdigit()
    same = r"\d++\s" if is_bare_number else same
    return re.compile(rf"^\s*+(?:{same}|[>\s]*> ?)" if same.strip(" ?") else r"^(?:\s*+>)++ ?")


def _lost_a_space(before: str, after: str, may_be_words: bool) -> bool:
    """Whether a space stood between two pieces. The fields have spaces in few places."""
    match = _LAST_WORD.search(before[-400:])
    if not (word := match[1] if match else "") or after.startswith(","):
        return False
    if ":" in word and _SETTING_START.match(after):
        return True
    if word.count(":") >= 4 and _DESCRIPTOR_START.match(word):
        return bool(_DESCRIPTOR_START.match(after))
    if re.fullmatch(r"\d[\dx]*(:[\dx]+)+", word):  # oneDNN 2.0 put dst's dims after a space
        dims = "".join(itertools.takewhile("0123456789x".__contains__, after))
        return all(0 < dims.count("x") == source.count("x") for source in word.split(":"))
    return may_be_words and not re.search(r"[:/\\_]", word.removeprefix("isa:"))
