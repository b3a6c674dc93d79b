"""Compares training at real size with transformers': real_size.py TRAINRUN DEVICE

On any device but `cuda` it trains tiny models on the CPU, to check this script.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from transformers import AutoConfig, AutoModelForCausalLM

PROGRAM = sys.argv[1]
ON_GPU = sys.argv[2] == "cuda"
DEVICE = "cuda" if ON_GPU else "cpu"
STEPS = 6
# On a GPU, the logits then take several chunks in either precision.
BATCH, LENGTH = (16, 1024) if ON_GPU else (2, 16)
# Adam would hide a gradient of the wrong scale.
RATE = 0.05
# Relative, of the losses and of the gradient norms.
TOLERANCES = {"fp32": (1e-4, 1e-3), "bf16": (1e-2, 5e-2)}

# The shapes of GPT-2 124M and of SmolLM2-135M.
MODELS = {
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "llama": {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    },
}
TINY = {"vocab_size": 300, "hidden_size": 72, "num_hidden_layers": 1}


def make_ids(vocabulary):
    """Frequent and rare tokens, as in text, so that there is something to learn."""
    ranks = numpy.random.default_rng(1).zipf(1.2, (STEPS * BATCH, LENGTH))
    return (ranks * 7919 % vocabulary).astype(numpy.int32)


def train_in_transformers(model, ids):
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    steps = []
    for batch in torch.from_numpy(ids).to(DEVICE).long().split(BATCH):
        total = 0.0
        for part in batch.chunk(2):
            loss = model(part, labels=part).loss / 2
            loss.backward()
            total += loss.item()
        steps.append((total, torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()))
        optimizer.step()
        optimizer.zero_grad()
    return numpy.array(steps)


def train_in_trainrun(kind, folder, precision):
    job = {
        "device": DEVICE,
        "model": {"type": kind, "from": "model"},
        "data": {"format": "npy", "train": "ids.npy", "shuffle": False},
        "optimizer": {"type": "sgd", "lr": RATE, "schedule": {"type": "constant", "warmup_steps": 0}},
        "train": {"batch_size": BATCH, "steps": STEPS, "clip_grad_norm": 1, "precision": precision},
        "checkpoint": False,
        "output": str(folder / precision),
    }
    (folder / "job.yml").write_text(json.dumps(job))
    subprocess.run([PROGRAM, "-c", folder / "job.yml"], check=True)
    events = map(json.loads, (folder / precision / "metrics.jsonl").read_text().splitlines())
    return numpy.array([(event["loss"], event["grad_norm"]) for event in events])


def compare(kind, folder):
    torch.manual_seed(1)
    config = AutoConfig.for_model(kind, **MODELS[kind] | ({} if ON_GPU else TINY))
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder / "model")
    ids = make_ids(config.vocab_size)
    numpy.save(folder / "ids.npy", ids)
    expected = train_in_transformers(model.train(), ids)
    torch.cuda.empty_cache()
    for precision, tolerances in TOLERANCES.items():
        errors = abs(train_in_trainrun(kind, folder, precision) / expected - 1).max(axis=0)
        print(
            f"{kind} in {precision}: the loss falls from {expected[0, 0]:.3f} to {expected[-1, 0]:.3f}. "
            f"Losses differ by {errors[0]:.1e}, and gradient norms by {errors[1]:.1e}."
        )
        yield bool((errors <= tolerances).all())


def main():
    verdicts = []
    for kind in MODELS:
        with tempfile.TemporaryDirectory(prefix="trainrun-losses-") as folder:
            verdicts += compare(kind, Path(folder))
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
