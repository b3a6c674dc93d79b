"""Times what faults cost two local workers: a killed rank of `mlp`, and a checkpoint of `gpt2`."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contenders import ROOT, BenchError, Trainrun
from workloads import WORKLOADS

KILLS = 7
PATIENCE_SECONDS = 60


def prepare(name: str, folder: Path) -> None:
    workload = WORKLOADS[name]
    (folder / "job.yml").write_text(json.dumps(workload.job(workload.write_data(folder))))


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError("the job did not get going")
        time.sleep(0.005)


def last_descendant(pid: int) -> int:
    children = [
        child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
    ]
    return last_descendant(int(children[-1])) if children else pid


def seconds_lost_to_kills(folder: Path) -> list[float]:
    """From each SIGKILL until metrics.jsonl is longer than it was before, so redone steps count too."""
    prepare("mlp", folder)
    run = folder / "killed"
    command = [str(ROOT / "build/bin/trainrun"), "-c", str(folder / "job.yml"), "-w", "2"]
    for setting in [
        f"output={run}",
        "train.steps=1000000",
        "checkpoint={every: 100}",
        f"max_restarts={KILLS}",
    ]:
        command += ["--set", setting]

    def steps() -> int:
        return (run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0

    def wait_for_steps(count: int) -> None:
        wait_until(lambda: steps() > count)

    lost = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as launcher:
        try:
            for kill in range(1, KILLS + 1):
                wait_for_steps(steps() + 230)
                start = time.monotonic()
                os.kill(last_descendant(launcher.pid), signal.SIGKILL)
                wait_until(lambda: f"restart {kill}" in (run / "logs/rank0.log").read_text())  # noqa: B023
                wait_for_steps(steps())
                lost.append(time.monotonic() - start)
        finally:
            launcher.terminate()
    return lost


def main() -> None:
    subprocess.run([ROOT / "scripts/build", "trainrun", "plugins"], check=True)
    with tempfile.TemporaryDirectory(prefix="trainrun-bench-") as scratch:
        folder = Path(scratch)
        lost = seconds_lost_to_kills(folder)
        print(
            f"a killed rank of mlp costs {statistics.median(lost):.2f} s ({min(lost):.2f} to {max(lost):.2f})"
        )

        prepare("gpt2", folder)
        # Long enough that the first steps are over before the first save takes its memory.
        period = 16
        settings = [
            "train.threads=1",
            f"train.steps={3 * period - 1}",
            f"checkpoint={{every: {period}, keep: 1}}",
        ]
        step_ms, _ = Trainrun("trainrun", "gpt2", folder, 2, settings).train()
        usual = statistics.median(step_ms[1:6])
        print(f"a step of gpt2 takes {usual:.0f} ms")
        for saved in (period, 2 * period):
            longest = max(step_ms[saved - period // 2 : saved + period // 2])
            print(f"saving step {saved} adds at most {longest - usual:.0f} ms to a step")


if __name__ == "__main__":
    main()
