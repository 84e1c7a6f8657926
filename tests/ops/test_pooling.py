"""Pooling and resampling: their refusals, their sizes and their workings."""

import pytest

import primlab as pl
from primlab.check.execution import check
from primlab.ops.reference import Reader


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("--pool ic3ih2kh5", "a kernel must fit into its padded input"),
        ("--pool --alg=avg_np ic3ih4kh2ph2", "each window needs one"),
        ("--pool --alg=avg_np ic3iw2kw2dw2pw2", "each window needs one"),
        ("--pool --dir=BWD_D --dt=s8 ic3ih4kh2", "a backward pass takes floats"),
        ("--pool --attr-post-ops=sum ic3ih4kh2", "no sum post-op"),
        ("--pool --tag=any ic3ih4kh2", "a real layout"),
        ("--resampling ic3ih4", "lacks oh"),
    ],
)
def test_a_refusal_names_its_rule(line, rule):
    with pytest.raises(pl.PrimlabError, match=rule):
        pl.parse(line).describe()


def test_a_resampling_doubles_by_default_and_its_output_is_a_size():
    problem = pl.Resampling((2, 3, 4, 5))
    assert problem == pl.parse("--resampling ic3ih4iw5oh8ow10")
    assert problem.with_size("ow", 7).repro() == "--resampling ic3ih4iw5oh8ow7"


@pytest.mark.parametrize("direction", ["FWD_I", "BWD_D"])
@pytest.mark.parametrize(
    "line",
    [
        *(f"--pool --alg={alg} ic2ih5kh3sh2ph1" for alg in ("max", "avg_np", "avg_p")),
        *(f"--resampling --alg={alg} ic2ih3oh7" for alg in ("nearest", "linear")),
    ],
)
def test_the_workings_lead_to_the_result_and_the_check_sees_a_small_error(line, direction):
    job = pl.Primitive(pl.create(pl.parse(line).replace(dir=direction), impl="ref")).bind()
    job()
    descriptor, corner = job.descriptor, (range(1),) * 4
    result = job.memories[descriptor.output.name]
    *_, last = descriptor.workings(Reader(descriptor, job.memories), corner)
    assert last.value == result.read(corner).item()

    def spoiled():
        job()
        result.write(corner, result.read(corner) + 1e-3)

    spoiled.descriptor, spoiled.memories = descriptor, job.memories
    assert check(spoiled).wrong == 1
