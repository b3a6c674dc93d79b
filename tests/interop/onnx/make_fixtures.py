"""Makes the small models of the C++ tests, with their data and PyTorch's losses, in the given folder."""

import copy
import json
import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import onnx
import onnx.parser
import torch
from onnx import numpy_helper

folder = Path(sys.argv[1])
torch.manual_seed(1)
labels = torch.randint(models.CLASSES, (models.SAMPLES,))
data = {"images": models.images(3, 8, 6), "sentences": models.sentences()}
for name, values in (data | {"labels": labels}).items():
    np.save(folder / f"{name}.npy", values.numpy().astype("f" if values.is_floating_point() else "u1"))


def keep(items, is_wanted):
    for index in reversed(range(len(items))):
        if not is_wanted(items[index]):
            del items[index]


def export(name, model, inputs, options, external=False):
    with tempfile.TemporaryDirectory() as work:
        models.export(model, inputs[:2], f"{work}/model.onnx", options)
        proto = onnx.load(f"{work}/model.onnx")
    # The exporter's other notes hold stack traces.
    graph = proto.graph
    for part in (
        proto,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.initializer,
        *graph.value_info,
    ):
        keep(
            part.metadata_props,
            lambda note: note.key.endswith((".graph_signature", ".fx_node", ".folded_from")),
        )
        part.ClearField("doc_string")
    keep(graph.value_info, lambda value: value.metadata_props)
    for node in graph.node:
        keep(node.metadata_props, lambda note: "%p_" in note.value or "%b_" in note.value)
    (folder / f"{name}.onnx.data").unlink(missing_ok=True)
    storage = {"save_as_external_data": external, "location": f"{name}.onnx.data", "size_threshold": 256}
    onnx.save(proto, folder / f"{name}.onnx", **storage)
    return models.train(model, inputs, labels)


for_training = models.TRACED_DYNAMIC | models.FOR_TRAINING
losses = {
    "cnn": export("cnn", models.disturbed(models.Cnn()), data["images"], {}, external=True),
    "resnet": export("resnet", models.resnet([4, 4]), data["images"], for_training),
    "encoder": export("encoder", models.disturbed(models.Encoder()), data["sentences"], models.DYNAMIC),
}
export("attender", models.Attender(0.2), data["sentences"], for_training)
mixed = models.Mixed()
for name, options in {
    "mixed": models.DYNAMIC,
    "mixed_unoptimized": models.DYNAMIC | {"optimize": False},
}.items():
    losses[name] = export(name, copy.deepcopy(mixed), data["sentences"], options)
# This exporter keeps no record, and with it no padding_idx.
mixed.tokens.padding_idx = None
losses["mixed_traced"] = export("mixed_traced", copy.deepcopy(mixed), data["sentences"], for_training)
export("mixed_folded", models.disturbed(mixed), data["sentences"], models.TRACED_DYNAMIC)
export("tied_head", models.TiedHead(), data["sentences"], models.DYNAMIC)
(folder / "losses.json").write_text(json.dumps(losses, indent=1) + "\n")


def mean_of_copies(name, count):
    return (
        f"{name}0 = Exp(zeros) {name}1 = Constant <value_ints = [{count}, 5]> () "
        f"{name}2 = Expand({name}0, {name}1) {name} = ReduceMean <axes = [0]> ({name}2)"
    )


# Each computes y from h = x w, of shape [batch, 5].
GRAPHS = {
    "softmax_at_the_end": "y = Softmax(h)",
    "logits": "y = Identity(h)",
    "merged_biases": "a = Add(h, zeros) b = Tanh(a) y = Add(b, zeros)",
    "unsupported": "a = Atan(h) b = Atan(a) c = Round(b) y = custom.Mystery(c)",
    "mean_of_the_batch": "mean = ReduceMean <axes = [0]> (h) y = Sub(h, mean)",
    "softmax_of_the_batch": "soft = Softmax <axis = 0> (h) y = Tanh(soft)",
    "pairs_of_samples": "t = Transpose(h) pairs = MatMul(h, t) y = MatMul(pairs, h)",
    "first_sample": "i = Constant <value_int = 0> () first = Gather(h, i) y = Add(h, first)",
    "over_the_batch_size": "n = Size(h) f = Cast <to = 1> (n) y = Div(h, f)",
    "expanded": f"{mean_of_copies('a', 5)} {mean_of_copies('b', 7)} c = Mul(a, b) y = Add(h, c)",
    "expanded_fixed": f"{mean_of_copies('a', 5)} {mean_of_copies('b', 7)} c = Mul(a, b) y = Add(h, c)",
    "not_expanded": "a = Exp(zeros) c = Mul(a, a) y = Add(h, c)",
    "gated": "v = Exp(zeros) s = Sigmoid(v) a = Mul(h, v) b = Mul(h, s) y = Add(a, b)",
    "huge_constant": "s = Constant <value_ints = [100000, 100000]> () "
    "huge = ConstantOfShape(s) y = Add(h, huge)",
}
for name, body in GRAPHS.items():
    batch = 5 if name.endswith("_fixed") else "N"
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 15]> g (float[{batch}, 144] x) => (float[{batch}, 5] y)'
        f"{{ h = MatMul(x, w) {body} }}"
    )
    weight = np.random.default_rng(1).normal(0, 0.1, (144, 5)).astype("f")
    proto.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    proto.graph.initializer.append(numpy_helper.from_array(np.zeros(5, "f"), "zeros"))
    (folder / "weight.data").unlink(missing_ok=True)
    onnx.save(proto, folder / f"{name}.onnx", save_as_external_data=True, location="weight.data")
