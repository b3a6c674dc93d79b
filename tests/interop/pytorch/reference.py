"""What PyTorch computes for a job, given as the dictionary that its job file holds."""

import copy
import itertools

import torch
from torch.nn import functional
from torch.optim import lr_scheduler

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
IGNORED = -100


def make_optimizer(model, section):
    options = copy.deepcopy(section)
    options.pop("schedule", None)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [{"params": trained}]
    if not options.pop("decay_biases_and_norms", True):
        groups = [
            {"params": [parameter for parameter in trained if parameter.dim() > 1]},
            {"params": [parameter for parameter in trained if parameter.dim() == 1], "weight_decay": 0},
        ]
    return OPTIMIZERS[options.pop("type")](groups, **options)


def make_schedule(optimizer, section, steps):
    options = dict(section)
    kind, warmup = options.pop("type", "constant"), options.pop("warmup_steps", 0)
    if kind == "plateau":
        return lr_scheduler.ReduceLROnPlateau(optimizer, **options)
    floor = options.pop("min_lr", 0)
    if kind == "step":
        schedule = lr_scheduler.StepLR(optimizer, **options)
    elif kind == "linear":
        schedule = lr_scheduler.LinearLR(optimizer, 1, floor / optimizer.defaults["lr"], steps - warmup)
    elif kind == "cosine":
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, steps - warmup, floor)
    else:
        schedule = lr_scheduler.ConstantLR(optimizer, 1)
    if not warmup:
        return schedule
    rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)
    return lr_scheduler.SequentialLR(optimizer, [rise, schedule], [warmup])


def scores_of(model, inputs):
    output = model(inputs)
    return getattr(output, "logits", output)


def loss_of(section, scores, labels):
    if section["type"] == "mse":
        return functional.mse_loss(scores, labels.to(scores.dtype))
    if section["type"] == "binary_cross_entropy":
        kept = labels != IGNORED
        return functional.binary_cross_entropy_with_logits(scores[kept], labels[kept].to(scores.dtype))
    weights = section.get("class_weights")
    return functional.cross_entropy(
        scores.flatten(0, -2),
        labels.flatten(),
        weight=torch.tensor(weights, dtype=scores.dtype) if weights else None,
        label_smoothing=section.get("label_smoothing", 0),
    )


def area_under_roc(scores, positive):
    ahead = scores[positive][:, None] - scores[~positive][None, :]
    return (ahead.sign().mean().item() + 1) / 2


@torch.no_grad()
def evaluate(model, loss, inputs, labels):
    scores = scores_of(model.eval(), inputs)
    result = {"loss": loss_of(loss, scores, labels).item(), "samples": len(inputs)}
    kept = labels != IGNORED
    if loss["type"] == "cross_entropy":
        result["accuracy"] = (scores.argmax(-1) == labels)[kept].double().mean().item()
        if scores.shape[-1] == 2:
            result["auc"] = area_under_roc((scores[..., 1] - scores[..., 0])[kept], labels[kept] == 1)
    elif loss["type"] == "binary_cross_entropy":
        result["accuracy"] = ((scores > 0) == (labels > 0.5))[kept].double().mean().item()
        if scores.shape[-1] == 1:
            result["auc"] = area_under_roc(scores[kept], labels[kept] > 0.5)
    return result


def train(model, job, inputs, labels):
    """Trains on the samples in order, evaluates on them if the job does, and returns the metrics."""
    settings, loss = job["train"], job.get("loss", {"type": "cross_entropy"})
    optimizer = make_optimizer(model, job["optimizer"])
    schedule = make_schedule(optimizer, job["optimizer"].get("schedule", {}), settings["steps"])
    on_plateau = isinstance(schedule, lr_scheduler.ReduceLROnPlateau)
    batches = list(
        zip(inputs.split(settings["batch_size"]), labels.split(settings["batch_size"]), strict=True)
    )
    every = settings.get("eval_every", len(batches))

    events = []
    for step, (x, y) in zip(range(1, settings["steps"] + 1), itertools.cycle(batches)):
        optimizer.zero_grad()
        value = loss_of(loss, scores_of(model.train(), x), y)
        value.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), settings.get("clip_grad_norm", torch.inf))
        lr = optimizer.param_groups[0]["lr"]
        events.append(
            {"event": "step", "step": step, "loss": value.item(), "grad_norm": norm.item(), "lr": lr}
        )
        optimizer.step()
        if not on_plateau:
            schedule.step()
        if "eval" in job["data"] and (step % every == 0 or step == settings["steps"]):
            events.append({"event": "eval", "step": step, **evaluate(model, loss, inputs, labels)})
            if on_plateau:
                schedule.step(events[-1]["loss"])
    return events
