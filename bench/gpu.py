"""Times `gpt2` in bf16 on one GPU, for one side, and prints its tokens a second."""

import argparse
import dataclasses
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from contenders import BenchError, Trainrun
from workloads import LEARNING_RATE, WORKLOADS, Workload


def choose_workload(on_gpu: bool) -> Workload:
    if on_gpu:
        return dataclasses.replace(
            WORKLOADS["gpt2"], sample_shape=(1024,), batch_size=32, warmup_steps=10, timed_steps=40
        )
    return dataclasses.replace(WORKLOADS["gpt-mini"], sample_shape=(16,), batch_size=2, timed_steps=2)


def time_trainrun(workload: Workload, folder: Path, device: str) -> float:
    step_ms, _ = Trainrun("trainrun", "gpt2", folder, 1, [f"device={device}", "train.precision=bf16"]).train()
    return statistics.mean(step_ms[workload.warmup_steps :]) / 1000


def time_pytorch(workload: Workload, folder: Path, device: str, compiled: bool) -> float:
    # Here, so that trainrun's side needs no PyTorch.
    import torch
    from torch_peer import IGNORED, Gpt, load_batches, start_afresh

    padded = workload.model | {"vocab_size": -(-workload.model["vocab_size"] // 64) * 64}
    model = Gpt(dataclasses.replace(workload, model=padded)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    start_afresh(model, [optimizer])
    batches = [(x.to(device), y.to(device)) for x, y in load_batches(workload, folder, 0, 1)]

    def eager_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(inputs), labels, ignore_index=IGNORED)

    loss_of = torch.compile(eager_loss) if compiled else eager_loss

    def seconds_for(steps: range) -> float:
        start = time.perf_counter()
        for step in steps:
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                loss = loss_of(*batches[step % len(batches)])
            loss.backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds_for(range(workload.warmup_steps))
    return seconds_for(range(workload.warmup_steps, workload.steps)) / workload.timed_steps


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["trainrun", "eager", "compiled"])
    parser.add_argument("--device", default="cuda", help="any other runs a tiny model, to check this script")
    arguments = parser.parse_args()
    on_gpu = arguments.device == "cuda"
    workload = choose_workload(on_gpu)
    with tempfile.TemporaryDirectory(prefix="trainrun-bench-") as name:
        folder = Path(name)
        (folder / "job.yml").write_text(json.dumps(workload.job(workload.write_data(folder))))
        try:
            if arguments.side == "trainrun":
                seconds = time_trainrun(workload, folder, "cuda" if on_gpu else "cpu")
            else:
                seconds = time_pytorch(
                    workload, folder, "cuda" if on_gpu else "cpu", arguments.side == "compiled"
                )
        except BenchError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    tokens = workload.batch_size * workload.sample_shape[0]
    remark = "" if on_gpu else " (a tiny model)"
    print(f"{tokens / seconds:.0f} tokens/s, {1000 * seconds:.1f} ms a step{remark}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
