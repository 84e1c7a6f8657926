"""A profile on the roofline, as SVG whose dots can be clicked."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from primlab.measure.profiles.headroom import TENSOR_RATES, Work
from primlab.measure.profiles.profile import ProfileRow
from primlab.measure.rows import Roofs
from primlab.views import svg
from primlab.views.log.pieces import action
from primlab.views.numbers import short_percent
from primlab.views.svg import Figure
from primlab.words import counted, printable, three_digits

MOST_DOTS = 1000
_WIDTH, _HEIGHT = 800, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 790, 8, 238
_MOST_LABELS = 8
_LABELLED_SHARE = 0.04
_TF32 = "tf32, half of that"
_RISES = sorted(range(-66, 67, 6), key=abs)  # pixels by which a label may leave its dot


class _Axes:
    """Both are logarithmic."""

    def __init__(self, dots: Sequence[Work], roofs: Roofs | None) -> None:
        xs, ys = [own.flops / own.bytes for own in dots], [own.gflops for own in dots]
        self.corners = _corners(roofs, any(own.dtype == "tf32" for own in dots))
        for gbps, gflops, _ in self.corners:
            xs, ys = [*xs, gflops / gbps], [*ys, gflops]
        self.xs, self.ys = (min(xs) / 2, max(xs) * 5), (min(ys) / 2, max(ys) * 3)
        self.scale: float = 1e3 if max(ys) >= 1e4 else 1
        self.unit = "TFLOP/s" if self.scale > 1 else "GFLOP/s"

    def at(self, x: float, y: float) -> tuple[float, float]:
        across, up = (
            math.log(value / low) / math.log(high / low)
            for value, (low, high) in ((x, self.xs), (y, self.ys))
        )
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - up * (_BOTTOM - _TOP), 1
        )

    def grid(self) -> Iterator[str]:
        for value in _ticks(*self.xs):
            x = self.at(value, self.ys[0])[0]
            yield svg.path([f"M{x} {_TOP}V{_BOTTOM}"], "rule")
            yield svg.text(x, _BOTTOM + 12, f"{value:g}", "small faint")
        for value in _ticks(*(end / self.scale for end in self.ys)):
            y = self.at(self.xs[0], value * self.scale)[1]
            yield svg.path([f"M{_LEFT} {y}H{_RIGHT}"], "rule")
            yield svg.text(_LEFT - 4, y + 3, f"{value:g}", "small faint end")
        yield svg.text((_LEFT + _RIGHT) / 2, _HEIGHT - 4, "operations per byte", "small faint")
        upright = svg.text(-_BOTTOM / 2, 9, self.unit, "small faint")
        yield f'<g transform="rotate(-90)">{upright}</g>'


def _ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    steps = (1, 2, 5) if high < 200 * low else (1,)
    return [tick for power in powers for n in steps if low <= (tick := n * 10.0**power) <= high]


def _corners(roofs: Roofs | None, with_tf32: bool) -> list[tuple[float, float, str]]:
    """Of each roof: its slope, its height and its name."""
    if roofs is None:
        return []
    _, f32, memory, cache, tensor, _ = roofs
    corners = (
        (memory, f32, "f32 peak"),
        (cache, f32, ""),
        (memory, tensor, "bf16 tensor cores"),
        (memory, with_tf32 * tensor * TENSOR_RATES["tf32"], _TF32),
    )
    return [own for own in corners if all(own[:2])]


def _roofs(axes: _Axes, roofs: Roofs) -> Iterator[str]:
    for gbps, gflops, peak in axes.corners:
        start = max(axes.xs[0], axes.ys[0] / gbps)
        points = (start, start * gbps), (gflops / gbps, gflops), (axes.xs[1], gflops)
        steps = "L".join("{} {}".format(*axes.at(*point)) for point in points)
        yield svg.path([f"M{steps}"], "edge" if peak else "skip")
        if peak:
            words = f"{peak}: {three_digits(gflops / axes.scale)} {axes.unit}"
            rise = -11 if peak == _TF32 else 5  # bf16's line is close above
            yield svg.text(_RIGHT, axes.at(*points[2])[1] - rise, words, "small end")
    slopes = [("memory", roofs.memory_gbps), ("cache (dotted)", roofs.cache_gbps)]
    for line, (where, gbps) in enumerate(own for own in slopes if own[1]):
        words = f"copy in {where}: {three_digits(gbps)} GB/s"
        yield svg.text(_RIGHT, _BOTTOM - 6 - 13 * line, words, "small end")


def _radius(work: Work) -> float:
    return round(2.5 + 17 * math.sqrt(work.share), 1)


def modules_of(rows: Sequence[ProfileRow]) -> str:
    return (rows[0].module or "the model") + f" and {len(rows) - 1} more" * (len(rows) > 1)


def _labels(axes: _Axes, dots: Sequence[Work], named: Sequence[Work]) -> Iterator[str]:
    """Each takes the nearest free place, if there is one. Dots of one op in a heap share one."""
    at = {id(work): axes.at(work.flops / work.bytes, work.gflops) for work in dots}
    taken = [(_RIGHT - 190.0, _RIGHT + 0.0, _BOTTOM - 14.0, 14.0)]  # left, right, middle, reach
    for _, gflops, peak in axes.corners:
        middle = axes.at(axes.xs[1], gflops)[1] + (8 if peak == _TF32 else -8)
        taken.append((_RIGHT - 190.0, _RIGHT + 0.0, middle, 6.0))
    for work in dots[:200]:
        x, y = at[id(work)]
        taken.append((x - _radius(work), x + _radius(work), y, _radius(work)))
    for work in named[:_MOST_LABELS]:
        if id(work) not in at:
            continue
        (x, y), name = at[id(work)], work.rows[0].name
        heap = [
            own
            for own in dots
            if own.rows[0].name == name and id(own) in at
            if math.dist(at[id(own)], (x, y)) < _radius(work)
        ]
        at = {key: point for key, point in at.items() if key not in map(id, heap)}
        words = f"{name[:32]} {short_percent(sum(own.share for own in heap))}"
        width, gap = svg.text_width(words, 9.5), _radius(work) + 5
        spots = ((left, y + rise) for rise in _RISES for left in (x + gap, x - gap - width))
        for left, middle in spots:
            right = left + width
            is_inside = left > _LEFT and right < _RIGHT and _TOP + 24 < middle < _BOTTOM - 6
            if is_inside and not any(
                a < right and left < b and abs(middle - c) < reach + 6 for a, b, c, reach in taken
            ):
                taken.append((left, right, middle, 6))
                end, side = (left, "start") if left > x else (right, "end")
                yield svg.path([f"M{x} {y}L{end:.1f} {middle}"] * (middle != y), "skip")
                yield svg.text(round(end, 1), middle + 4, words, f"small {side}")
                break


def roofline(
    works: Sequence[Work],
    roofs: Roofs | None,
    groups: Sequence[Sequence[Work]],
    places: Mapping[int, int],
    selected: ProfileRow | None = None,
) -> Figure | None:
    """`groups` are the slow ones, by op. `places` has each row's place in the profile, by id."""
    if not (dots := works[:MOST_DOTS]):
        return None
    axes = _Axes(dots, roofs)
    slow = {id(work) for group in groups for work in group}
    parts = [*axes.grid(), *(_roofs(axes, roofs) if roofs else ())]
    for work in dots:
        x, y = axes.at(work.flops / work.bytes, work.gflops)
        first = work.rows[0]
        style = "reference" if id(work) in slow else "compute"
        style = "reorder" if first.is_layout_copy else style
        style += " hollow" * bool(roofs and not work.has_roof(roofs))
        style += " chosen" * any(row is selected for row in work.rows)
        tip = printable(f"{first.name} {first.shape} in {modules_of(work.rows)}")
        tip += f": {short_percent(work.share)} of the time in {counted(work.calls, 'call')}"
        tip += f", {three_digits(work.gflops)} GFLOP/s, {three_digits(work.gbps)} GB/s"
        parts.append(
            f'<circle cx="{x}" cy="{y}" r="{_radius(work)}" class="{style}"'
            f"{action(f'row:{places[id(first)]}')}>"
            f"<title>{escape(tip)}</title></circle>"
        )
    named = [group[0] for group in groups]
    named += [own for own in dots if own.share >= _LABELLED_SHARE and own not in named]
    parts += _labels(axes, dots, named)
    return Figure("".join(parts), _WIDTH, _HEIGHT)
