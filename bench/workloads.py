"""The reference workloads: their models as trainrun describes them, their data and their arithmetic."""

import csv
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

LEARNING_RATE = 1e-3
CLASSES = 10
BATCHES = 32
# Of the click log, whose tables have two million rows.
NUMBERS = 13
FIELDS = 26
IDS_A_FIELD = 76923


def write_clicks(path: Path, samples: int) -> None:
    program = Path(__file__).resolve().parent.parent / "build/bin/make_clicks"
    subprocess.run([program, path, str(samples), str(IDS_A_FIELD)], check=True)


@dataclass(frozen=True)
class Workload:
    model: dict[str, Any]
    sample_shape: tuple[int, ...]
    batch_size: int
    # The multiply-adds of one sample's matrix products, forward and backward.
    multiply_adds: int
    warmup_steps: int
    timed_steps: int

    @property
    def is_language_model(self) -> bool:
        return self.model["type"] == "gpt2"

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps

    @property
    def gflop(self) -> float:
        return 2e-9 * self.multiply_adds * self.batch_size

    def write_data(self, folder: Path) -> dict[str, str]:
        """Writes random samples, and returns the files by their role."""
        random = np.random.default_rng(1)
        shape = (BATCHES * self.batch_size, *self.sample_shape)
        arrays: dict[str, Any] = {}
        if self.is_language_model:
            arrays["inputs"] = random.integers(self.model["vocab_size"], size=shape, dtype=np.int32)
        else:
            # Centred, or most ReLUs would die, and their zeros are quicker to multiply.
            arrays["inputs"] = random.standard_normal(shape, dtype=np.float32)
            arrays["labels"] = random.integers(CLASSES, size=shape[0], dtype=np.int32)
        for role, array in arrays.items():
            np.save(folder / f"{role}.npy", array)
        return {role: str(folder / f"{role}.npy") for role in arrays}

    def job(self, files: dict[str, str]) -> dict[str, Any]:
        return {
            "device": "cpu",
            "model": self.model,
            "data": {"format": "npy", "train": files},
            "loss": "cross_entropy",
            "checkpoint": False,
            "optimizer": {"type": "adamw", "lr": LEARNING_RATE},
            "train": {"batch_size": self.batch_size, "steps": self.steps, "seed": 1},
        }


class WideDeep(Workload):
    def write_data(self, folder: Path) -> dict[str, str]:
        """trainrun reads the log itself. The arrays are the same samples for PyTorch: numbers, then ids."""
        write_clicks(folder / "clicks.csv", self.steps * self.batch_size)
        with (folder / "clicks.csv").open() as file:
            rows = list(csv.reader(file))[1:]
        numbers = np.log1p([[float(cell or 0) for cell in row[1 : 1 + NUMBERS]] for row in rows])
        ids = np.array([[int(cell, 16) % IDS_A_FIELD for cell in row[1 + NUMBERS :]] for row in rows])
        inputs = [(numbers - numbers.mean(0)) / numbers.std(0), ids + IDS_A_FIELD * np.arange(FIELDS)]
        np.save(folder / "inputs.npy", np.hstack(inputs).astype(np.float32))
        np.save(folder / "labels.npy", np.array([int(row[0]) for row in rows]))
        return {"train": str(folder / "clicks.csv")}

    def job(self, files: dict[str, str]) -> dict[str, Any]:
        columns = {
            "label": "click",
            "numeric": [f"n{index + 1}" for index in range(NUMBERS)],
            "categorical": [f"c{index + 1}" for index in range(FIELDS)],
        }
        return super().job(files) | {
            "data": {"format": "csv", **files, **columns, "log1p": True, "hash_buckets": IDS_A_FIELD},
            "loss": "binary_cross_entropy",
            "optimizer": {"type": "adagrad", "lr": LEARNING_RATE},
        }


def forward_and_backward(first_layer: int, *other_layers: int) -> int:
    """Each product has two more in the backward pass, but nothing needs the gradient of the input."""
    return 2 * first_layer + 3 * sum(other_layers)


def gpt(
    *,
    layers: int,
    width: int,
    heads: int,
    vocabulary: int,
    positions: int,
    batch: tuple[int, int],
    steps: int,
) -> Workload:
    sequences, length = batch
    # Attention is causal, so its two products each cover half of the sequence on average.
    per_token = layers * (12 * width * width + length * width) + vocabulary * width
    return Workload(
        model={
            "type": "gpt2",
            "n_layer": layers,
            "n_embd": width,
            "n_head": heads,
            "vocab_size": vocabulary,
            "n_positions": positions,
            "attn_pdrop": 0,
            "embd_pdrop": 0,
            "resid_pdrop": 0,
        },
        sample_shape=(length,),
        batch_size=sequences,
        multiply_adds=3 * length * per_token,
        warmup_steps=1,
        timed_steps=steps,
    )


def convolution(channels: int) -> list[Any]:
    return [{"conv2d": {"channels": channels, "kernel": 5, "padding": 2}}, "relu", {"max_pool": 2}]


HIDDEN = [{"linear": 256}, "relu"]

WORKLOADS = {
    "mlp": Workload(
        model={"type": "sequential", "layers": [*HIDDEN, *HIDDEN, {"linear": CLASSES}]},
        sample_shape=(784,),
        batch_size=256,
        multiply_adds=forward_and_backward(784 * 256, 256 * 256, 256 * CLASSES),
        warmup_steps=50,
        timed_steps=250,
    ),
    "cnn": Workload(
        model={
            "type": "sequential",
            "layers": [*convolution(32), *convolution(64), "flatten", *HIDDEN, {"linear": CLASSES}],
        },
        sample_shape=(1, 28, 28),
        batch_size=128,
        multiply_adds=forward_and_backward(
            28 * 28 * 25 * 32, 14 * 14 * 25 * 32 * 64, 7 * 7 * 64 * 256, 256 * CLASSES
        ),
        warmup_steps=4,
        timed_steps=15,
    ),
    "wdl": WideDeep(
        model={"type": "wide_deep", "embedding_dim": 16, "hidden": [256, 256]},
        sample_shape=(NUMBERS + FIELDS,),
        batch_size=1024,
        multiply_adds=forward_and_backward(NUMBERS * 256, FIELDS * 16 * 256, 256 * 256, 256),
        warmup_steps=10,
        timed_steps=40,
    ),
    "gpt-mini": gpt(layers=4, width=256, heads=4, vocabulary=256, positions=128, batch=(16, 128), steps=7),
    "gpt2": gpt(layers=12, width=768, heads=12, vocabulary=50257, positions=1024, batch=(4, 64), steps=3),
}
