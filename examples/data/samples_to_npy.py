"""Writes samples to the two files of `format: npy`, one at a time, so the data may be larger than RAM.

    python samples_to_npy.py spirals

As it is, this makes a toy problem. For your own data, replace `spirals` with anything that yields pairs of an
input and a label, such as a PyTorch dataset. The job file then has:

    data: {format: npy, train: {inputs: spirals/x.npy, labels: spirals/y.npy}, eval_fraction: 0.1}
"""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike

Sample = tuple[ArrayLike, ArrayLike]


def spirals(count: int, arms: int = 3) -> Iterator[Sample]:
    """Points on interleaved spirals, labelled by their arm."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        arm, radius = rng.integers(arms), rng.uniform(0.1, 1)
        angle = 2 * np.pi * (arm / arms + radius) + rng.normal(0, 0.2)
        yield np.array([np.cos(angle) * radius, np.sin(angle) * radius], dtype=np.float32), arm


def save(samples: Iterable[Sample], count: int, folder: Path) -> None:
    """The first sample sets the shapes and the types of the arrays."""
    rest = iter(samples)
    first = next(rest)
    folder.mkdir(parents=True, exist_ok=True)
    inputs, labels = (
        open_memmap(folder / name, mode="w+", dtype=np.asarray(part).dtype, shape=(count, *np.shape(part)))
        for name, part in zip(["x.npy", "y.npy"], first, strict=True)
    )
    for row, sample in zip(range(count), itertools.chain([first], rest), strict=True):
        inputs[row], labels[row] = sample
    inputs.flush()
    labels.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=10000)
    options = parser.parse_args()
    save(spirals(options.count), options.count, options.folder)
