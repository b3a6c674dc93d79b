"""Measures Wide & Deep on generated clicks: what a ten times larger table costs, and what the cache saves."""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import ROOT
from workloads import IDS_A_FIELD, write_clicks

FIXED = ["device=cpu", "train.threads=1", "checkpoint=false"]
LAYOUTS = {
    "one process": ["-w", "1"],
    "allreduce": ["-w", "2"],
    "ps": ["-w", "2", "-s", "1"],
    "hybrid": ["-w", "2", "-s", "1", "--set", "strategy={name: ps, dense: allreduce}"],
}


@dataclass
class Run:
    steps: list[dict[str, Any]]
    summary: dict[str, Any]
    worker_mib: float


def largest_worker_mib(pid: int, field: str = "VmHWM") -> float:
    """The largest value of that memory figure of the workers among a process and its descendants."""
    peak = 0.0
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        process = Path(f"/proc/{pid}")
        if b"TRAINRUN_ROLE=worker" in (process / "environ").read_bytes():
            return int((process / "status").read_text().split(f"{field}:")[1].split()[0]) / 1024
        for children in process.glob("task/*/children"):
            peak = max(
                [peak, *(largest_worker_mib(int(child), field) for child in children.read_text().split())]
            )
    return peak


def train(clicks: Path, layout: str, settings: list[str]) -> Run:
    output = clicks.parent / "output"
    command = [str(ROOT / "build/bin/trainrun"), "-c", str(ROOT / "configs/wdl_clicks.yml"), "--overwrite"]
    command += LAYOUTS[layout]
    for setting in [f"data.train={clicks}", f"output={output}", *FIXED, *settings]:
        command += ["--set", setting]
    worker_mib = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            worker_mib = max(worker_mib, largest_worker_mib(job.pid))
            time.sleep(0.1)
    if job.returncode != 0:
        raise SystemExit(job.returncode)
    events = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    steps = [event for event in events if event["event"] == "step"]
    return Run(steps, json.loads((output / "summary.json").read_text()), worker_mib)


def measure_table(clicks: Path, layouts: list[str], rounds: int) -> None:
    write_clicks(clicks, 100_000)
    for layout in layouts:
        runs: dict[int, list[Run]] = {1: [], 10: []}
        for _ in range(rounds):
            for factor, results in runs.items():
                results.append(train(clicks, layout, [f"data.hash_buckets={factor * IDS_A_FIELD}"]))
        ms = [statistics.median(run.summary["median_step_ms"] for run in each) for each in runs.values()]
        mib = [max(run.worker_mib for run in each) for each in runs.values()]
        print(
            f"{layout}, 2 and 20 million rows: {ms[0]:.2f} and {ms[1]:.2f} ms a step"
            f" ({ms[1] / ms[0] - 1:+.0%}),"
            f" {mib[0]:.1f} and {mib[1]:.1f} MiB a worker ({mib[1] / mib[0] - 1:+.1%})"
        )


def measure_cache(clicks: Path, samples: int) -> None:
    write_clicks(clicks, samples)
    plain, cached = (
        train(clicks, "hybrid", [f"strategy.cache={share}", "strategy.cache_staleness=100"])
        for share in (0, 0.1)
    )
    for name, run in (("no cache", plain), ("10% of the rows, 100 updates", cached)):
        traffic = run.steps[-1]["ps.row_bytes"]
        print(
            f"{name}: {traffic / 2**20:.0f} MiB of rows ({traffic / plain.steps[-1]['ps.row_bytes']:.0%})"
            f" in {len(run.steps)} steps, AUC {run.summary['eval']['auc']:.4f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/servers", description=__doc__)
    parser.add_argument("what", choices=["table", "cache"])
    parser.add_argument(
        "--layout", action="append", choices=LAYOUTS, help="for table; repeatable (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=3, help="for table (default: 3)")
    parser.add_argument("--samples", type=int, default=1_000_000, help="for cache (default: 1000000)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="trainrun-bench-") as folder:
        clicks = Path(folder) / "clicks.csv"
        if arguments.what == "table":
            measure_table(clicks, arguments.layout or list(LAYOUTS), max(arguments.rounds, 1))
        else:
            measure_cache(clicks, arguments.samples)


if __name__ == "__main__":
    main()
