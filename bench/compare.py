"""Times a reference workload on two cores: trainrun on two workers against PyTorch, in alternating rounds."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import ROOT, BenchError, Contender, PyTorch, Trainrun
from workloads import WORKLOADS, Workload

CORES = 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=7, help="how many times each side runs (default: 7)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to trainrun")
    parser.add_argument("--no-peer", action="store_true", help="run trainrun alone")
    parser.add_argument(
        "--layout",
        action="append",
        default=[],
        metavar="STRATEGY",
        help="instead of PyTorch, compare one single-threaded worker with two under this strategy, such as "
        "'{name: zero, stage: 3}'; repeatable",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def keep_to_two_cores() -> None:
    """Pins this process, and so all that it starts, to CPUs that do not share a core if there are such."""
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < CORES:
        raise BenchError(f"the workloads need {CORES} cores, but this process may use {len(allowed)}")
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    one_a_core = list({Path(topology.format(cpu)).read_text(): cpu for cpu in allowed}.values())
    os.sched_setaffinity(0, (one_a_core if len(one_a_core) >= CORES else allowed)[:CORES])


def choose_contenders(arguments: argparse.Namespace, folder: Path) -> list[Contender]:
    name, settings = arguments.workload, ["train.threads=1", *arguments.set]
    if arguments.layout:
        return [
            Trainrun("1 worker", name, folder, 1, [*settings, "strategy=allreduce"]),
            *(
                Trainrun(f"2 workers, {strategy}", name, folder, 2, [f"strategy={strategy}", *settings])
                for strategy in arguments.layout
            ),
        ]
    ours = Trainrun("trainrun, 2 workers", name, folder, 2, settings)
    if arguments.no_peer:
        return [ours]
    return [
        ours,
        PyTorch("PyTorch DDP, 2 ranks x 1 thread", name, folder, ranks=2, threads=1),
        PyTorch("PyTorch, 1 process x 2 threads", name, folder, ranks=1, threads=2),
    ]


def sgemm_rate() -> float:
    environment = os.environ | {"OMP_NUM_THREADS": str(CORES)}
    return float(subprocess.check_output(ROOT / "build/bench/sgemm_rate", env=environment))


def run_rounds(contenders: list[Contender], rounds: int) -> float:
    """Returns the median of sgemm's GFLOP/s, which is measured in every round."""
    rates = []
    for index in range(rounds):
        # Each takes its turn at going first.
        first = index % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            contender.run_round()
        rates.append(sgemm_rate())
        times = ", ".join(f"{contender.round_ms[-1]:.2f}" for contender in contenders)
        print(f"round {index + 1} of {rounds}: {times} ms; sgemm {rates[-1]:.0f} GFLOP/s", file=sys.stderr)
    return statistics.median(rates)


def print_table(workload: Workload, contenders: list[Contender], rate: float) -> None:
    floor_ms = 1000 * workload.gflop / rate
    print(
        f"\nsgemm reaches {rate:.0f} GFLOP/s on {CORES} cores: {floor_ms:.2f} ms for a step's matrix products"
    )
    width = max(len(contender.label) for contender in contenders)
    print(f"{'':{width}}  {'ms a step':>9}  {'range':>17}  {'of sgemm':>8}  {'peak MiB a rank':>15}")
    for contender in contenders:
        median = statistics.median(contender.round_ms)
        spread = f"{min(contender.round_ms):.2f}-{max(contender.round_ms):.2f}"
        print(
            f"{contender.label:{width}}  {median:9.2f}  {spread:>17}  {floor_ms / median:8.0%}"
            f"  {contender.peak_mib:15.0f}"
        )


def print_ratio(subject: Contender, baseline: Contender) -> None:
    speed = statistics.median(b / s for s, b in zip(subject.round_ms, baseline.round_ms, strict=True))
    memory = subject.peak_mib / baseline.peak_mib
    print(f"[{subject.label}] against [{baseline.label}]: {speed:.2f}x the speed, {memory:.0%} of the memory")


def compare(arguments: argparse.Namespace) -> None:
    subprocess.run([ROOT / "scripts/build", "trainrun", "plugins", "sgemm_rate"], check=True)
    keep_to_two_cores()
    workload = WORKLOADS[arguments.workload]
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trainrun-bench-")))
        (folder / "job.yml").write_text(json.dumps(workload.job(workload.write_data(folder)), indent=2))
        contenders = choose_contenders(arguments, folder)
        for contender in contenders:
            cleanup.callback(contender.close)
        rate = run_rounds(contenders, arguments.rounds)
        print_table(workload, contenders, rate)
        for contender in contenders:
            if arguments.layout and isinstance(contender, Trainrun):
                planned = contender.planned_mib()
                share = planned / contender.peak_mib
                print(f"[{contender.label}]: plan says {planned:.0f} MiB, {share:.0%} of the peak")
    first, *others = contenders
    for other in others:
        if arguments.layout:
            print_ratio(other, first)
        else:
            print_ratio(first, other)


def main() -> int:
    try:
        compare(parse_arguments())
    except (BenchError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
