import threading
from dataclasses import dataclass, replace

import pytest

import primlab as pl
from primlab.cancel import Cancelled, cancellable
from primlab.measure.load import Load
from primlab.measure.timing import Timing
from primlab.measure.what_if import models
from tests.measure.made_up_profiles import CARD, IDLE, LINEAR, profile_of

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.slow


class Net(nn.Module):
    def __init__(self, flatten=lambda x: x.flatten(1), middle=nn.ReLU):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), middle())
        self.flatten, self.head = flatten, nn.Linear(8 * 36, 5)

    def forward(self, x):
        return self.head(self.flatten(self.body(x)))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """The first copy takes 3 ms and the second 1 ms, on an idle machine."""
    monkeypatch.setattr("primlab.measure.profiles.profiling.TIMING_MS", 1)
    monkeypatch.setattr(models.Watch, "load", lambda _: Load(0, 0))
    timings = [Timing.of([ms / 1e3] * 5) for ms in (3, 1)]
    monkeypatch.setattr(models, "race", lambda *_: timings)
    torch.manual_seed(0)


def images():
    return torch.randn(2, 4, 8, 8)


@pytest.mark.parametrize(("wall", "times"), [(5, [3, 2]), (1, [0, 1])])
def test_on_a_card_the_layers_add_up_to_the_races_time(wall, times):
    profile = profile_of([("fc", LINEAR, 2), ("", IDLE, 6)], **CARD)
    raced = models._as_raced(profile, Timing.of([wall / 1e3] * 3), False)
    assert [row.time_ms for row in raced] == pytest.approx(times)


def test_a_copy_is_timed_and_the_model_stays_as_it_was():
    model, x = Net(middle=nn.Dropout), images()
    profile = pl.profile(model, x=x)
    state = {name: (own.clone(), own.stride()) for name, own in model.state_dict().items()}
    seed = torch.get_rng_state()
    answer = pl.what_if(profile)
    assert answer.verdict[0] == "Yes: channels-last is 3.00 times as fast as channels-first."
    assert answer.error < 1e-5
    assert "torch's own kernels" in repr(answer)
    (conv,) = (row for row in answer.layers if row.op == "convolution")
    assert conv.module == "body.0"
    assert conv.fields["layout"] == ("contiguous", "channels-last")
    assert (answer.layers.before_ms, answer.layers.after_ms) == pytest.approx((3, 1))
    assert ("clone", "appeared") in {(row.op, row.what) for row in answer.layers}
    for name, own in model.state_dict().items():
        assert torch.equal(own, state[name][0])
        assert own.stride() == state[name][1]
    assert model.training
    assert x.is_contiguous()
    assert torch.equal(seed, torch.get_rng_state())


@pytest.mark.parametrize(
    "make", [Net, lambda: nn.Conv2d(4, 4, 1), lambda: nn.Conv2d(4, 4, 3, groups=4)]
)
def test_a_model_that_is_channels_last_meets_channels_first(make):
    model = make().eval().to(memory_format=torch.channels_last)
    with torch.inference_mode():
        profile = pl.profile(model.forward, images())
    answer = pl.what_if(profile)
    assert answer.verdict[0] == "No: channels-first is 3.00 times as fast as channels-last."
    assert "is channels-last already" in answer.verdict[1]
    assert "either way" not in repr(answer)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (
            lambda: Net(lambda x: x.view(2, -1)),
            "it fails in channels-last, with RuntimeError: view",
        ),
        (lambda: Net(lambda x: x.as_strided((2, 288), (288, 1))), "outputs differ"),
        (lambda: Net(middle=lambda: nn.Linear(6, 6)).body[2:], "no channels to move"),
        (lambda: (lambda net: lambda x: net(x))(Net()), "weights that a function uses"),
    ],
)
def test_what_cannot_be_timed_is_told(make, said):
    model = make()
    x = torch.ones(2, 4, 6, 6) if isinstance(model, nn.Sequential) else images()
    answer = pl.what_if(pl.profile(model, x))
    assert said in answer.verdict[0]
    assert (answer.speedup, answer.layers) == (None, None)


def test_tensors_in_dataclasses_are_converted_and_compared():
    @dataclass(frozen=True)
    class Batch:
        x: torch.Tensor

    class Pooling(nn.Module):
        def forward(self, batch):
            return Batch(nn.functional.avg_pool2d(batch.x, 2))

    answer = pl.what_if(pl.profile(Pooling(), batch := Batch(images())))
    assert answer.error < 1e-6
    assert ("contiguous", "channels-last") in [row.fields.get("layout") for row in answer.layers]
    assert batch.x.is_contiguous()


def test_a_copy_that_is_not_the_profiled_model_gives_no_verdict():
    profile = pl.profile(model := Net(), images())
    model.to(memory_format=torch.channels_last)
    assert "have changed since" in pl.what_if(profile).verdict[0]
    forward = model.body.forward
    model.body.forward = lambda x: forward(x)
    assert "body has a function in place of its forward" in pl.what_if(profile).verdict[0]
    model.compile(backend="eager")
    assert "it is compiled" in pl.what_if(profile).verdict[0]


def test_a_compiled_model_is_sent_to_the_uncompiled_one():
    profile = pl.profile(torch.compile(Net(), backend="eager"), images())
    assert "it is compiled. Profile the uncompiled model" in pl.what_if(profile).verdict[0]


def test_a_model_that_permutes_its_way_to_channels_last_is_still_converted():
    class Permuting(nn.Conv2d):
        def forward(self, x):
            return super().forward(x.permute(0, 3, 1, 2))

    answer = pl.what_if(pl.profile(Permuting(4, 8, 3), torch.randn(2, 8, 8, 4)))
    assert answer.verdict[0].startswith("Yes: channels-last")
    assert "layers are channels-last either way" in repr(answer)
    (conv,) = (row for row in answer.layers if row.op == "convolution")
    assert conv.fields["layout"] == ("channels-last, contiguous", "channels-last")


def test_a_saved_profile_a_lock_and_cancel():
    profile = pl.profile(model := Net(), images())
    assert "Profile the model again" in repr(pl.what_if(replace(profile, call=None)))
    (request := threading.Event()).set()
    with cancellable(request), pytest.raises(Cancelled):
        pl.what_if(profile)
    model.lock = threading.Lock()
    assert "cannot be copied" in repr(pl.what_if(profile))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a card")
def test_on_a_card(monkeypatch):
    from primlab.measure.profiles.roofs import measure_roofs, why_no_roofs
    from primlab.views.profile.page import ProfilePage

    monkeypatch.undo()
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3)).cuda()
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        profile = pl.profile(model, torch.randn(32, 64, 56, 56, device="cuda"))
    answer = pl.what_if(profile, max_ms=100)
    print(answer)
    assert answer.error < 0.05
    assert profile.card in repr(answer)
    assert any("layout" in row.fields for row in answer.layers if row.op == "convolution")
    assert why_no_roofs(profile) == ""
    page = ProfilePage(profile)
    page.roofs = measure_roofs(profile)
    assert "bf16 tensor cores" in page.to_html()
    assert all(own.has_roof(page.roofs) for own in page.works if "conv" in own.rows[0].op)
