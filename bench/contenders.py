"""The programs that a benchmark times, each a round at a time."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parent.parent

PEER_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    # By default malloc hands large tensors back to the kernel, and every step faults them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}


class BenchError(Exception):
    pass


@dataclass
class Contender:
    label: str
    workload: str
    folder: Path  # holds the job and its data
    round_ms: list[float] = field(default_factory=list, init=False)
    peak_mib: float = field(default=0, init=False)

    def train(self) -> tuple[list[float], float]:
        """Returns the milliseconds of every step, and the largest rank's peak MiB."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def run_round(self) -> None:
        step_ms, peak_mib = self.train()
        timed = step_ms[WORKLOADS[self.workload].warmup_steps :]
        if not timed:
            raise BenchError(f"{self.label} took {len(step_ms)} steps, which leaves none after the warm-up")
        self.round_ms.append(statistics.median(timed))
        self.peak_mib = max(self.peak_mib, peak_mib)


@dataclass
class Trainrun(Contender):
    workers: int
    settings: list[str]

    def call(self, *arguments: str) -> str:
        command = [str(ROOT / "build/bin/trainrun"), *arguments, "-c", str(self.folder / "job.yml")]
        command += ["-w", str(self.workers)]
        for setting in self.settings:
            command += ["--set", setting]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode != 0:
            raise BenchError(
                f"{self.label} ended with status {result.returncode}:\n{result.stdout}{result.stderr}"
            )
        return result.stdout

    def planned_mib(self) -> float:
        ranks = json.loads(self.call("plan", "--json"))["ranks"]
        return float(max(rank["memory_bytes"]["total"] for rank in ranks)) / 2**20

    def train(self) -> tuple[list[float], float]:
        output = self.folder / "output"
        self.call("--set", f"output={json.dumps(str(output))}")
        events = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
        step_ms = [event["step_ms"] for event in events if event["event"] == "step"]
        peak_mib = json.loads((output / "summary.json").read_text())["peak_rss_mib"]
        shutil.rmtree(output)
        return step_ms, peak_mib


@dataclass
class PyTorch(Contender):
    """Its processes stay alive, asleep on their standard input, from the first round to the last."""

    ranks: int
    threads: int
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list, init=False)

    def start(self, rank: int) -> subprocess.Popen[bytes]:
        # Under this policy Gloo's threads do not pre-empt the ones that compute, which helps DDP.
        policy = ["chrt", "--batch", "0"] if self.ranks > 1 else []
        arguments = [self.workload, self.folder, rank, self.ranks, self.threads]
        return subprocess.Popen(
            [*policy, sys.executable, ROOT / "bench/torch_peer.py", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | PEER_ENVIRONMENT | {"OMP_NUM_THREADS": str(self.threads)},
        )

    def train(self) -> tuple[list[float], float]:
        self.processes = self.processes or [self.start(rank) for rank in range(self.ranks)]
        for process in self.processes:
            assert process.stdin
            with contextlib.suppress(BrokenPipeError):  # the missing answer reports it
                process.stdin.write(b"\n")
        answers = []
        for process in self.processes:
            assert process.stdout
            line = process.stdout.readline()
            if not line:
                raise BenchError(f"{self.label} ended with status {process.wait()}; see above")
            answers.append(json.loads(line))
        return answers[0]["step_ms"], max(answer["peak_mib"] for answer in answers)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
