"""Compares the event files of a run with its metrics.jsonl."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

run = Path(sys.argv[1])
expected = defaultdict(list)
for event in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
    prefix = "train" if event["event"] == "step" else "eval"
    for name in event.keys() - {"event", "step", "samples"}:
        expected[f"{prefix}/{name}"].append((event["step"], float(np.float32(event[name]))))

reader = EventAccumulator(str(run)).Reload()
found = {tag: [(each.step, each.value) for each in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}
assert {"train/loss", "train/local_sgd.period", "eval/accuracy"} <= found.keys(), found.keys()
assert found == expected, (found, expected)
print(f"TensorBoard reads {len(found)} series, up to step {found['train/loss'][-1][0]}.")
