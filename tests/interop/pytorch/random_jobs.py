"""Trains seeded random sequential models, in random layouts, in trainrun and in PyTorch."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import reference
import torch
from make_fixtures import FLATTEN, GELU, TANH, conv, linear, residual
from safetensors.torch import load_file, save_file
from torch import nn

ROOT = Path(__file__).resolve().parents[3]
SAMPLES = 13


def shape_after(layers, shape):
    with torch.no_grad():
        return list(nn.Sequential(*(module for _, module in layers)).eval()(torch.zeros(2, *shape)).shape[1:])


def image_layer(rng, shape):
    channels, side = shape[0], min(shape[1:])
    kernel = rng.randint(1, min(side, 3))
    window = {"stride": rng.randint(1, 2), "padding": rng.randint(0, kernel // 2)}
    groups = rng.choice([1, 1, channels])
    return rng.choice(
        [
            conv(channels, groups * rng.randint(1, 40 // groups or 1), kernel, groups=groups, **window),
            conv(channels, rng.randint(1, 20), 3, padding=2, dilation=2, bias=False),
            ({"avg_pool": {"kernel": kernel, **window}}, nn.AvgPool2d(kernel, **window)),
            ({"max_pool": {"kernel": kernel, **window}}, nn.MaxPool2d(kernel, **window)),
            ({"batch_norm": {"eps": 0.1}}, nn.BatchNorm2d(channels, 0.1)),
            residual([conv(channels, channels, 3, padding=1), GELU]),
            residual([TANH, conv(channels, 5, 1)], [conv(channels, 5, 3, padding=1)]),
        ]
    )


def any_layer(rng, shape):
    width = shape[-1]
    return rng.choice(
        [
            linear(width, rng.randint(1, 40 if len(shape) < 3 else 9), rng.random() < 0.7),
            ({"layer_norm": {"eps": 0.1}}, nn.LayerNorm(width, 0.1)),
            residual([linear(width, width, rng.random() < 0.5)]),
            residual([linear(width, 6), ("relu", nn.ReLU())], [linear(width, 6)]),
            residual([residual([GELU])]),
            ("relu", nn.ReLU()),
            GELU,
            TANH,
        ]
    )


def random_layers(rng, shape):
    layers = []
    for _ in range(rng.randint(1, 7)):
        now = shape_after(layers, shape)
        layers.append((image_layer if len(now) == 3 and rng.random() < 0.6 else any_layer)(rng, now))
    layers.append(FLATTEN)
    return [*layers, linear(shape_after(layers, shape)[0], 4, rng.random() < 0.5)]


def check(seed, program, folder):
    """Returns the largest error, as a fraction of what is allowed."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.randint(1, 9) for _ in range(rng.choice([1, 2, 3, 3, 3]))]
    layers = random_layers(rng, shape)
    model = nn.Sequential(*(module for _, module in layers))
    inputs, labels = torch.randn(SAMPLES, *shape), torch.randint(4, [SAMPLES])
    numpy.save(folder / "x.npy", inputs.numpy())
    numpy.save(folder / "y.npy", labels.numpy())
    save_file(model.state_dict(), folder / "start.safetensors")

    frozen = [name for name, _ in list(model.named_parameters())[:-1] if rng.random() < 0.25]
    for name in frozen:
        model.get_parameter(name).requires_grad = False
    job = {
        "nodes": [{"host": "localhost", "workers": rng.randint(1, 3)}],
        "model": {"layers": [layer for layer, _ in layers], "weights": "start.safetensors", "freeze": frozen},
        "data": {"format": "npy", "train": {"inputs": "x.npy", "labels": "y.npy"}, "shuffle": False},
        "optimizer": {"type": "sgd", "lr": 0.02},
        "train": {"batch_size": 8, "steps": 2, "recompute": rng.random() < 0.5, "threads": 1},
    }
    if "batch_norm" not in json.dumps(job):
        job["train"]["micro_batch_size"] = rng.randint(1, 8)
    (folder / "job.yml").write_text(json.dumps(job))
    subprocess.run(
        [program, "-c", "job.yml", "--set", "output=run"], cwd=folder, check=True, capture_output=True
    )

    theirs = reference.train(model.double(), job, inputs.double(), labels)
    ours = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    expected = {
        name: value.clone() for name, value in model.state_dict().items() if value.is_floating_point()
    }
    model.load_state_dict(load_file(folder / "run/model.safetensors"))
    # The floor is for tensors whose true gradient is zero.
    errors = [
        (model.state_dict()[name] - value).norm() / (1e-5 * value.norm() + 1e-7)
        for name, value in expected.items()
    ]
    for a, b in zip(ours, theirs, strict=True):
        errors += [
            abs(a["loss"] / b["loss"] - 1) / 1e-5,
            abs(a["grad_norm"] - b["grad_norm"]) / (1e-4 * b["grad_norm"] + 1e-7),
        ]
    if max(errors) > 1:
        print(
            f"FAIL seed {seed}, samples of {shape}: {max(errors):.3g} times the tolerance\n{json.dumps(job)}"
        )
    return max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/trainrun")
    parser.add_argument("--jobs", type=int, default=40)
    options = parser.parse_args()
    errors = []
    for seed in range(options.jobs):
        with tempfile.TemporaryDirectory() as folder:
            errors.append(check(seed, options.program.resolve(), Path(folder)))
    passed = sum(error <= 1 for error in errors)
    print(f"{passed} of {options.jobs} random jobs match PyTorch")
    return int(passed < options.jobs)


if __name__ == "__main__":
    sys.exit(main())
