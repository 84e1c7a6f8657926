import csv
import json
from pathlib import Path

import pytest

import primlab as pl
from primlab.measure.answers import channels_last_verdict, fusing_verdict
from primlab.measure.compare import arrange, speedup
from primlab.measure.rows import CardCeilings, Ceilings
from primlab.measure.timing import Timing
from tests.measure.made_up import results, row, timing

VERSION_1 = Path(__file__).with_name("results_v1.json")
ADD = "--binary 8x8:8x8"


def test_a_difference_is_clear_only_beyond_the_spread():
    assert speedup(timing(1), timing(2)) == 2
    assert speedup(timing(2), timing(1)) == 0.5
    assert speedup(timing(1, 0.4), timing(2, 0.4)) is None
    assert speedup(timing(1, 0), timing(1.04, 0)) is None
    assert speedup(Timing.of([1]), timing(2)) is None


def test_the_summary_compares_the_first_engine_with_the_others():
    three = results(row(ADD, 2), row(ADD, 5, "numpy"), row(ADD, 2.01, "torch"), row(ADD, 1, "own"))
    assert three.summary() == [
        "cpu (x) is 2.50 times as fast as numpy (x).",
        "No clear difference between cpu (x) and torch (x).",
        "own (x) is 2.00 times as fast as cpu (x).",
    ]


def test_a_sweep_is_recognised_and_tallied():
    times = {4: 2, 8: 3, 16: 1, 32: 0.5}
    rows = [row(f"--binary 2x{c}:1x{c}", 1) for c in times]
    rows += [row(f"--binary 2x{c}:1x{c}", time, "numpy") for c, time in times.items()]
    arrangement = arrange(rows)
    assert (arrangement.swept, [point.x for point in arrangement.points]) == ("c", [*times] * 2)
    assert results(*rows).summary() == [
        "cpu (x) against numpy (x), in 4 cases: faster in 2 (2.00 to 3.00 times), "
        "slower in 1 (2.00 times), no clear difference in 1."
    ]


def test_kept_runs_are_told_apart_by_what_differs():
    def sweep(options, started):
        return results(
            *(row(f"--reorder {options} 2x{c}x3", 1, started=started) for c in (2, 4, 8))
        )

    both = sweep("--dtag=axb", "1") + sweep("--dtag=aBx8b", "2")
    series = {point.series for point in arrange(both.rows).points}
    assert series == {"cpu (x), dtag=axb", "cpu (x), dtag=aBx8b"}
    twice = sweep("", "1") + sweep("", "2")
    assert {point.series for point in arrange(twice.rows).points} == {
        "cpu (x), run 1",
        "cpu (x), run 2",
    }


def test_problems_that_differ_only_in_broadcast_are_not_one_line():
    rows = [row(f"--binary 2x{c}:{n}x{c}", 1) for c in (2, 4, 8) for n in (1, 2)]
    arrangement = arrange(rows)
    assert not arrangement.swept
    assert len({point.case for point in arrangement.points}) == 6


@pytest.mark.parametrize(
    ("first", "last", "reordered", "start", "end"),
    [
        (10, 8, 15, "Only if the data stays channels-last.", "after 4 uses between them."),
        (10, 4, 7, "Yes. Without reorders, channels-last is 2.50 times", "from the first use."),
        (10, 20, 30, "No. Without reorders, channels-first is 2.00", "pay for the reorders."),
        (10, 9.9, 30, "Not clearly. Without reorders, there is no clear", "pay for the reorders."),
    ],
)
def test_the_channels_last_verdict(first, last, reordered, start, end):
    lines = channels_last_verdict(timing(first), timing(last), timing(reordered))
    assert " ".join(lines).startswith(start)
    assert lines[-1].endswith(end)


def test_the_fusing_verdict():
    assert fusing_verdict(3, timing(1), timing(2))[0].startswith("Yes: the fused primitive is 2.00")
    assert "(a ratio of 1.01)" in fusing_verdict(3, timing(1), timing(1.01))[0]


def test_results_survive_json(tmp_path):
    rows = row(ADD + '_n"é <x>"', 1e-3, busy=True), row(ADD, None, status="declined", note="no")
    saved = results(
        *rows,
        ceilings=(Ceilings(2, 1.5, 2.5, 3),),
        card_ceilings=(CardCeilings("A GPU", 4.5, 5),),
        title="?",
        verdict=("!",),
        code="1",
    )
    saved.save(tmp_path / "a.json")
    assert pl.Results.load(tmp_path / "a.json") == saved


def test_a_file_of_version_1_still_loads():
    loaded, stored = pl.Results.load(VERSION_1), json.loads(VERSION_1.read_text(encoding="utf-8"))
    assert [(r.engine, r.status) for r in loaded] == [("cpu", "checked"), ("numpy", "declined")]
    assert loaded[0].timing.median == stored["rows"][0]["timing"]["median"]
    assert loaded[0].machine.cpu == stored["rows"][0]["machine"]["cpu"]
    assert loaded.ceilings[0].gflops == stored["ceilings"][0]["gflops"]
    assert (loaded[0].card, loaded[0].transfer_s, loaded.card_ceilings) == ("", 0, ())
    assert "<svg" in loaded._repr_html_()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{", "", "not JSON"),
        ("primlab-results", "other", "no primlab results"),
        ('"version": 1', '"version": 2', "upgrade"),
        ('"median": ', '"median": -', r"rows\[0\].timing.median"),
        ('"median": ', '"median": 0, "was": ', "zero"),
        ('"median": ', '"median": NaN, "was": ', "nan"),
        ('"engine": "cpu"', '"engine": 5', r"rows\[0\].engine"),
        ('"repro": "--matmul', '"repro": "--matmul --batch=x', "not a repro line"),
        ('"repro": "--matmul', '"repro": "--matmull', "matmull"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, message):
    (path := tmp_path / "a.json").write_text(VERSION_1.read_text("utf-8").replace(old, new, 1))
    with pytest.raises(pl.InvalidArguments, match=message):
        pl.Results.load(path)


def test_bad_paths_are_refused(tmp_path):
    one = results(row(ADD, 1))
    for act, path in (one.save, "a.txt"), (one.report, "no/a.html"), (one.load, "absent.json"):
        with pytest.raises(pl.InvalidArguments, match=path[-5:]):
            act(tmp_path / path)


def test_each_row_of_a_table_has_the_machine_and_the_line(tmp_path):
    table = results(row(ADD, 2e-9), row(ADD, None, "=cmd()", status="declined", note="-1"))
    frame = table.to_frame()
    assert [*frame.repro] == [ADD] * 2
    assert frame.machine.str.contains("Some OS").all()
    assert (frame.median_s[0], frame.gbps[0], frame.gflops[0]) == pytest.approx((2e-9, 384, 32))
    table.save(tmp_path / "a.csv")
    first, second = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [*first] == [*frame.columns]
    assert pl.parse(first["repro"]) == pl.parse(ADD)
    assert (second["engine"], second["note"]) == ("'=cmd()", "'-1")


def test_chosen_rows_make_results_of_their_own(tmp_path):
    both = results(row(ADD, 1), row(ADD, 2, "numpy"))
    first = pl.Results([each for each in both if each.engine == "cpu"])
    assert first + pl.Results(both[1:]) == both
    first.save(tmp_path / "a.json")
    assert pl.Results.load(tmp_path / "a.json") == first


def test_the_summary_compares_engines_with_the_same_caches():
    times = {("warm", "cpu"): 1, ("warm", "numpy"): 2, ("cold", "cpu"): 3, ("cold", "numpy"): 12}
    rows = (row("--binary 8:8", t, engine, cache=cache) for (cache, engine), t in times.items())
    assert results(*rows).summary() == [
        "warm cpu (x) is 2.00 times as fast as warm numpy (x).",
        "warm cpu (x) is 3.00 times as fast as cold cpu (x).",
        "cold cpu (x) is 4.00 times as fast as cold numpy (x).",
    ]
