"""One PyTorch process of a benchmark: torch_peer.py WORKLOAD DATA_FOLDER RANK RANKS THREADS

For each line on its standard input it trains one round from fresh weights, and answers with a line of JSON.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from workloads import CLASSES, FIELDS, IDS_A_FIELD, LEARNING_RATE, NUMBERS, WORKLOADS, Workload

IGNORED = -100


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        sizes = workload.model
        width = sizes["n_embd"]
        self.tokens = nn.Embedding(sizes["vocab_size"], width)
        self.positions = nn.Embedding(sizes["n_positions"], width)
        blocks = [Block(width, sizes["n_head"]) for _ in range(sizes["n_layer"])]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.body(self.tokens(ids) + self.positions.weight[: ids.shape[1]])
        return functional.linear(x, self.tokens.weight).flatten(0, 1)


class WideDeep(nn.Module):
    def __init__(self, width: int, deep: nn.Module) -> None:
        super().__init__()
        self.embedding = nn.Embedding(FIELDS * IDS_A_FIELD, width, sparse=True)
        self.wide = nn.Embedding(FIELDS * IDS_A_FIELD, 1, sparse=True)
        self.wide_numbers = nn.Linear(NUMBERS, 1, bias=False)
        self.deep = deep

    def forward(self, inputs: Tensor) -> Tensor:
        numbers, ids = inputs[:, :NUMBERS], inputs[:, NUMBERS:].long()
        deep = self.deep(torch.cat([self.embedding(ids).flatten(1), numbers], 1))
        scores: Tensor = deep + self.wide(ids).sum(1) + self.wide_numbers(numbers)
        return scores.flatten()


def make_optimizers(name: str, model: nn.Module) -> list[torch.optim.Optimizer]:
    if name != "wdl":
        return [torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)]
    # The fused optimiser takes no sparse gradient.
    tables = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    dense = [each for each in model.parameters() if all(each is not table for table in tables)]
    return [
        torch.optim.Adagrad(tables, lr=LEARNING_RATE),
        torch.optim.Adagrad(dense, lr=LEARNING_RATE, fused=True),
    ]


def loss_of(name: str, scores: Tensor, labels: Tensor) -> Tensor:
    if name == "wdl":
        return functional.binary_cross_entropy_with_logits(scores, labels.float())
    return functional.cross_entropy(scores, labels, ignore_index=IGNORED)


def make_model(name: str) -> nn.Module:
    def hidden(inputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, 256), nn.ReLU(inplace=True)]

    def convolution(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)]

    if name == "mlp":
        return nn.Sequential(*hidden(784), *hidden(256), nn.Linear(256, CLASSES))
    if name == "wdl":
        width = WORKLOADS[name].model["embedding_dim"]
        return WideDeep(
            width, nn.Sequential(*hidden(FIELDS * width + NUMBERS), *hidden(256), nn.Linear(256, 1))
        )
    if name == "cnn":
        features = [*convolution(1, 32), *convolution(32, 64), nn.Flatten()]
        model = nn.Sequential(*features, *hidden(7 * 7 * 64), nn.Linear(256, CLASSES))
        return model.to(memory_format=torch.channels_last)
    return Gpt(WORKLOADS[name])


def load_batches(workload: Workload, folder: Path, rank: int, ranks: int) -> list[tuple[Tensor, Tensor]]:
    def share_of(role: str) -> Tensor:
        return torch.from_numpy(np.load(folder / f"{role}.npy", mmap_mode="r")[rank::ranks].copy())

    inputs = share_of("inputs")
    if workload.is_language_model:
        labels = functional.pad(inputs[:, 1:], (0, 1), value=IGNORED)
    else:
        labels = share_of("labels")
    share = workload.batch_size // ranks
    return [(x, y.long().flatten()) for x, y in zip(inputs.split(share), labels.split(share), strict=True)]


def start_afresh(model: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
    """A model that had learnt its random data by heart would be slowed by subnormal gradients."""
    torch.manual_seed(1)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        elif hasattr(module, "reset_parameters"):
            module.reset_parameters()
    for state in (state for optimizer in optimizers for state in optimizer.state.values()):
        for tensor in state.values():
            tensor.zero_()


def peak_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    rank, ranks, threads = map(int, sys.argv[3:])
    # Libraries print too, so the answers get the standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    torch.set_num_threads(threads)
    workload = WORKLOADS[name]
    batches = load_batches(workload, folder, rank, ranks)
    model = make_model(name)
    if ranks > 1:
        torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=ranks)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizers = make_optimizers(name, model)

    for _ in sys.stdin:
        start_afresh(model, optimizers)
        step_ms = []
        for step in range(workload.steps):
            start = time.perf_counter()
            inputs, labels = batches[step % len(batches)]
            loss_of(name, model(inputs), labels).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            step_ms.append(1000 * (time.perf_counter() - start))
        print(json.dumps({"step_ms": step_ms, "peak_mib": peak_mib()}), file=answers, flush=True)


if __name__ == "__main__":
    main()
