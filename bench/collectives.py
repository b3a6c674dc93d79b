"""The measurements of bench/collectives. The arguments are its own, and the topology of any linked hosts."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from contenders import ROOT
from workloads import WORKLOADS

ROUNDS = 7
LINK_BYTES_A_SECOND = 125e6


def output_of(*command: object) -> str:
    result = subprocess.run([*map(str, command)], check=False, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    return result.stdout


def trainrun(*arguments: object) -> str:
    return output_of(
        ROOT / "build/bin/trainrun", *arguments, "--set", "device=cpu", "--set", "train.threads=1"
    )


def our_microseconds(size: int, *topology: object) -> float:
    table = trainrun("bench-comm", *topology, "--min-bytes", size, "--max-bytes", size)
    return float(table.splitlines()[-1].split()[1])


def against_open_mpi() -> None:
    for size in (4 << 10, 1 << 20, 64 << 20):
        mpirun = [
            "mpirun",
            "--allow-run-as-root",
            "--oversubscribe",
            "--mca",
            "mpi_yield_when_idle",
            "0",
            "-n",
            2,
        ]
        peer = [*mpirun, ROOT / "build/bench/mpi_all_reduce", size]
        pairs = [(our_microseconds(size, "-w", 2), float(output_of(*peer).split()[1])) for _ in range(ROUNDS)]
        print(
            f"{size:>9} bytes: trainrun {median(a for a, _ in pairs):.1f} us, "
            f"Open MPI {median(b for _, b in pairs):.1f} us, {median(b / a for a, b in pairs):.2f}x the speed"
        )


def price_of_encryption(nodes: Path) -> None:
    size = 64 << 20
    pairs = [
        [
            size / our_microseconds(size, "-c", nodes, "--set", f"launch.encrypt={on}")
            for on in ("true", "false")
        ]
        for _ in range(ROUNDS)
    ]
    encrypted, clear = (median(column) for column in zip(*pairs, strict=True))
    print(
        f"all-reduce of 64 MiB: {encrypted * 8:.0f} Mbit/s encrypted and {clear * 8:.0f} in the clear, "
        f"{median(a / b for a, b in pairs):.0%} of the speed"
    )


def over_a_link(nodes: Path, folder: Path) -> None:
    size = 64 << 20
    rate = size / median(our_microseconds(size, "-c", nodes) for _ in range(ROUNDS)) * 1e6
    print(
        f"all-reduce of 64 MiB: {rate * 8e-6:.0f} Mbit/s, {rate / LINK_BYTES_A_SECOND:.0%} of the link's rate"
    )

    workload = WORKLOADS["gpt-mini"]
    job = folder / "job.yml"
    job.write_text(json.dumps(workload.job(workload.write_data(folder))))
    gradient_bytes = 4 * json.loads(trainrun("plan", "--json", "-c", job))["parameters"]

    def step_ms(*topology: object) -> float:
        output = f"output={folder / 'run'}"
        trainrun(
            "-c", job, *topology, "--overwrite", "--set", output, "--set", "train={batch_size: 6, steps: 20}"
        )
        return float(json.loads((folder / "run/summary.json").read_text())["median_step_ms"])

    rounds = [
        (step_ms("-w", 2), our_microseconds(gradient_bytes, "-c", nodes) / 1000, step_ms("-c", nodes))
        for _ in range(ROUNDS)
    ]
    computing, communicating, both = (median(column) for column in zip(*rounds, strict=True))
    hidden = median((a + b - c) / b for a, b, c in rounds)
    print(f"gpt-mini, batch 6: {computing:.0f} ms a step on one host, and {both:.0f} ms over the link")
    print(f"its gradients take {communicating:.0f} ms over the link, of which {hidden:.0%} is hidden")


if __name__ == "__main__":
    if sys.argv[1] == "host":
        against_open_mpi()
    elif sys.argv[1] == "cipher":
        price_of_encryption(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            over_a_link(Path(sys.argv[2]), Path(scratch))
