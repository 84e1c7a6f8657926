"""How much of a model opens as problems: python benchmarks/models.py [NAME...] [--device cuda]

Each model is built with random weights by `transformers`, and profiled in inference. A line gives
`wall_ms` beside plain timings before and after the profile, and the share of the time that opens
as problems. With --check, each distinct problem also runs on primlab's kernels with its layer's
tensors, and is compared with torch.
"""

import argparse
import statistics
import time

import torch
import transformers as tf

import primlab as pl
from primlab.interop.torch.model import synchronize

MODELS = {  # the class, and the shape of one input
    "ResNet-50": (tf.ResNetModel, (3, 224, 224)),
    "DistilBERT": (tf.DistilBertModel, (128,)),
    "ViT": (tf.ViTModel, (3, 224, 224)),
    "GPT-2": (tf.GPT2LMHeadModel, (128,)),
    "Whisper's encoder": (tf.models.whisper.modeling_whisper.WhisperEncoder, (80, 3000)),
}
BATCHES = {"cpu": 1, "cuda": 64}  # at batch 1 a card would mostly wait for Python


def build(name, batch=1):
    """The model and its input: tokens, or else an image or a spectrogram."""
    kind, shape = MODELS[name]
    torch.manual_seed(0)
    model, shape = kind(kind.config_class()).eval(), (batch, *shape)
    return model, torch.randint(1000, shape) if len(shape) == 2 else torch.randn(shape)


def plain_ms(model, x, seconds=1.0):
    """The median time of a plain loop, after a run that loads the kernels."""
    times = []
    while len(times) < 5 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        model(x)
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3


def tolerance(row):
    """As a fraction of the result's largest value."""
    return 2e-2 if "f16" in row.dtypes else 2e-3 if row.problem.fpmath.mode == "tf32" else 1e-4


def agrees(layer, tolerance, engine):
    """Whether a tuned kernel gives torch's results."""
    found = pl.run(layer.problem, layer.inputs, engine=engine)
    pairs = ((found[name].double(), own.double()) for name, own in layer.outputs.items())
    return not pl.create(layer.problem, engine).impl.startswith("ref") and all(
        torch.allclose(ours, own, 0, tolerance * own.nan_to_num(0, 0, 0).abs().max().item(), True)
        for ours, own in pairs
    )


def checked_share(profile, engine="cpu"):
    """Of the wall time. The slowest row of each problem stands for the others."""
    firsts = {row.problem: row for row in reversed(profile.rows) if row.problem}
    rows = {(row.module, row.op, row.phase, problem): row for problem, row in firsts.items()}
    layers = profile.call.layers(rows)  # from one run, where each row's `inputs` takes its own
    right = {
        own.problem for key, own in layers.items() if agrees(own, tolerance(rows[key]), engine)
    }
    return sum(row.share for row in profile if row.problem in right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--device", default="cpu", choices=BATCHES)
    parser.add_argument("--batch", type=int, help=f"by default {BATCHES}")
    parser.add_argument("--bf16", action="store_true", help="under autocast")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    device = options.device
    for name in options.names or MODELS:
        model, x = (own.to(device) for own in build(name, options.batch or BATCHES[device]))
        with torch.inference_mode(), torch.autocast(device, torch.bfloat16, options.bf16):
            before, profile, after = plain_ms(model, x), pl.profile(model, x), plain_ms(model, x)
        print(
            f"{name:18} wall_ms {profile.wall_ms:7.2f}  plain before {before:7.2f}  "
            f"after {after:7.2f}  {profile.coverage:.1%} opens",
            *profile.notes,
            flush=True,
        )
        if options.check:
            print(f"{'':18} {checked_share(profile, engine=device):.1%} agrees with torch")


if __name__ == "__main__":
    main()
