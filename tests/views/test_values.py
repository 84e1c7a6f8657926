import numpy as np
import pytest

import primlab as pl

LINE = '--binary --stag=aBx8b:any --impl=ref 2x17x5x4:1x17x1x1_n"<img_src=x>&"'


@pytest.mark.parametrize(
    "make", [pl.parse, pl.create, lambda x: pl.Primitive(pl.create(x)), pl.prepare]
)
def test_a_value_shows_its_line_and_arguments_and_a_name_stays_text(make):
    page = make(LINE)._repr_html_()
    assert "&lt;img_src=x&gt;&amp;" in page
    assert "<img" not in page
    assert "<td>mask 2, per_oc</td>" in page


def test_any_is_resolved_only_by_dispatch():
    assert "<td>any</td>" in pl.parse(LINE)._repr_html_()
    assert "<td>any → aBcd8b</td>" in pl.create(LINE)._repr_html_()


def test_a_problem_that_cannot_run_shows_the_reason():
    assert "K must agree" in pl.parse("--matmul 2x3:4x5")._repr_html_()


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s4", "f4_e3m0", "e8m0"])
def test_a_memory_of_any_type_shows_its_values(dtype):
    memory = pl.Memory.from_numpy(np.full((1, 3), 4), pl.MemoryDesc((1, 3), dtype, "aB4b"))
    assert "show their value" in memory._repr_html_()
