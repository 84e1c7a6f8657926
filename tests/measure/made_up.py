"""Results with chosen timings, for tests of what is said and drawn about them."""

import primlab as pl
from primlab.measure.rows import Machine, Row
from primlab.measure.timing import Timing

MACHINE = Machine("A <b>CPU</b>", 2, "Some OS", "primlab 0")


def timing(median, spread=0.01):
    return Timing.of([median * (1 + spread * step) for step in (-2, -1, 0, 1, 2)])


def row(line, median, engine="cpu", spread=0.01, **fields):
    problem = pl.parse(line)
    cost = problem.describe().cost
    known = {"repro": problem.repro(), "impl": "x", "threads": 2, "status": "checked"}
    known |= {"started": "2026-01-01T00:00:00", "machine": MACHINE, **cost._asdict()}
    return Row(engine=engine, timing=median and timing(median, spread), **known | fields)


def results(*rows, **fields):
    return pl.Results(rows, **fields)
