"""No meaning rests on hue alone."""

import itertools
import re
from xml.etree import ElementTree

import pytest

import primlab as pl
from primlab.views import svg
from primlab.views.log import pieces
from primlab.views.picture import STYLE
from primlab.views.results.charts import colour_of
from primlab.views.trace.maps import COLOURS
from tests.measure.made_up import results, row
from tests.views.drawn import SVG
from tests.views.results.test_knobs import LINE, timed
from tests.views.vision import VISIONS, distance, over

CLEAR = 7  # three times what is just noticeable
GROUNDS = "#ffffff", "#111111"


def rule(selector, sheet=STYLE):
    found = re.search(rf"{re.escape(selector)}[,\w .-]*{{(.*?)}}", sheet, re.S)
    return dict(re.findall(r"([\w-]+): ([^;]+);", found[1]))


def painted(ground, style, colour=""):
    own = rule(f".primlab-picture .{style}")
    return over(ground, own.get("fill", colour), float(own["fill-opacity"]))


def least(pairs):
    return min(distance(*pair, vision) for pair in pairs for vision in VISIONS)


def test_the_simulation_confuses_what_each_vision_does():
    confused = {
        "protanopia": ("#c86400", "#587c00"),
        "deuteranopia": ("#c86400", "#649600"),
        "tritanopia": ("#00a0d0", "#00a8a0"),
        "grey": ("#ff0000", "#009400"),
    }
    for vision, colours in confused.items():
        pair = [over("white", colour) for colour in colours]
        apart = {each: distance(*pair, each) for each in VISIONS}
        assert apart[vision] < 15 < 25 < max(apart.values()), apart


@pytest.mark.parametrize("ground", GROUNDS)
def test_neighbours_on_the_wheel_differ(ground):
    colours = {
        (svg.hue(place * step, period), svg.hue((place + 1) * step, period))
        for period in range(1, 17)
        for step in (1, 3, 5)
        for place in range(17)
    }
    assert least([painted(ground, "data", c) for c in pair] for pair in colours) > CLEAR


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "panel"),
    [
        ("--binary --stag=aBx8b:any 1x11x3x2:1x11x1x1", "layout"),
        ("--binary 2x4x3x3:1x1x1x3", "broadcast"),
        ("--concat 2x3:2x2:2x1", "broadcast"),
        ("--conv mb1ic16ih14oc16kh3ph1", "window"),
        ("--sdpa --mask=causal_top_left 1x4x512x64:1x2x64x512:1x2x512x64", "broadcast"),
    ],
)
def test_cells_that_touch_differ_in_every_vision_if_they_do_in_any(line, panel):
    explorer, pairs = pl.explore(line, panels=panel), set()
    for group in ElementTree.fromstring(explorer.to_svg()).iter(f"{SVG}g"):
        cells = [
            (
                [float(rect.get(name)) for name in ("x", "y", "width", "height")],
                (rect.get("class"), rect.get("fill")),
            )
            for rect in group.findall(f"{SVG}rect")
            if rect.get("class") in ("data", "solid")
        ]
        for ((x, y, w, h), first), ((u, v, _, _), second) in itertools.permutations(cells, 2):
            is_next = (y == v and 0 <= u - x - w < 1.5) or (x == u and 0 <= v - y - h < 1.5)
            if is_next and first != second:
                pairs.add((first, second))
    explorer.close()
    assert least([painted("white", *look) for look in pair] for pair in pairs) > CLEAR


@pytest.mark.parametrize("ground", GROUNDS)
def test_the_states_of_a_trace_differ(ground):
    states = (COLOURS[state] for state in ("idle", "hit", "mixed", "miss"))
    colours = [over(ground, f"#{bytes(own[:3]).hex()}", own[3] / 255) for own in states]
    assert least(itertools.combinations(colours, 2)) > CLEAR


@pytest.mark.parametrize("ground", GROUNDS)
def test_the_dots_of_a_profile_differ(ground):
    usual, slow, copy = (
        rule(f"circle.{name}", pieces.STYLE) for name in ("compute", "reference", "reorder")
    )
    fills = [over(ground, own["fill"], float(own["fill-opacity"])) for own in (usual, slow)]
    assert least([fills]) > 2 * CLEAR
    assert ["stroke-dasharray" in own for own in (usual, slow, copy)] == [False, False, True]


def test_series_stand_out_from_the_ground_and_from_their_neighbours():
    colours = [over("white", colour_of(place)) for place in range(9)]
    assert least(itertools.pairwise(colours)) > 2 * CLEAR
    assert least(itertools.product(colours, (over(g, g) for g in GROUNDS))) > 2 * CLEAR


def test_each_series_in_a_legend_has_a_marker_or_dashes_of_its_own():
    others = ["numpy", "torch", "onednn"]
    sizes = [row(f"--eltwise 8x{n}", n / 1e3, engine=e) for n in (8, 16, 32) for e in others]
    knobs = [timed(1, a=1), timed(2, a=4), timed(3), *(row(LINE, 5e-3, engine=e) for e in others)]
    for rows in sizes, knobs:
        handles = results(*rows).plot().axes[0].get_legend().legend_handles
        looks = [(own.get_marker(), str(own._dash_pattern), own.get_ms()) for own in handles]
        assert len(set(looks)) == len(looks) >= 3
