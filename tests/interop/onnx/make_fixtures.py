"""Makes the small models of the C++ tests, with their data and PyTorch's losses, in the given folder."""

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


def export(name, model, inputs, options, external=False):
    with tempfile.TemporaryDirectory() as work:
        models.export(model, inputs[:2], f"{work}/model.onnx", options)
        proto = onnx.load(f"{work}/model.onnx")
    # The exporter's notes hold stack traces.
    proto.graph.ClearField("value_info")
    graph = proto.graph
    for part in (proto, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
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
(folder / "losses.json").write_text(json.dumps(losses, indent=1) + "\n")
export("attender", models.Attender(0.2), data["sentences"], for_training)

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
    "huge_constant": "s = Constant <value_ints = [100000, 100000]> () "
    "huge = ConstantOfShape(s) y = Add(h, huge)",
}
for name, body in GRAPHS.items():
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 15]> g (float[N, 144] x) => (float[N, 5] y)'
        f"{{ h = MatMul(x, w) {body} }}"
    )
    weight = np.random.default_rng(1).normal(0, 0.1, (144, 5)).astype("f")
    proto.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    proto.graph.initializer.append(numpy_helper.from_array(np.zeros(5, "f"), "zeros"))
    (folder / "weight.data").unlink(missing_ok=True)
    onnx.save(proto, folder / f"{name}.onnx", save_as_external_data=True, location="weight.data")
