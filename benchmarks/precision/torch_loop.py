"""The PyTorch loop. With no variant and no fault it is the reference."""

import torch
import torch.nn.functional as F
from torch.nn.utils import clip_grad_norm_

from benchmarks.precision.settings import GROWTH_INTERVAL, configure
from benchmarks.precision.torch_models import Convnet, Parts, Transformer

AUTOCAST = {"bfloat16-autocast": torch.bfloat16, "float16-autocast": torch.float16}


def train(problem, recipe, job, variant=None, fault=None):
    settings = configure(problem, recipe, job, fault)
    torch.manual_seed(job.seed)
    family = Transformer if job.family == "transformer" else Convnet
    model = family(Parts(job, settings, variant, fault))
    model.load_state_dict({name: torch.tensor(value) for name, value in problem.start.items()})
    device = "cuda" if recipe.device == "gpu" else "cpu"
    model.to(device)
    features, labels = (torch.tensor(a, device=device) for a in (problem.features, problem.labels))
    if settings.precision == "bfloat16-weights":
        model.to(torch.bfloat16)
        features = features.bfloat16() if features.is_floating_point() else features
    if fault == "tokens-through-bfloat16":
        features = features.bfloat16().long()
    if variant == "channels-last":
        model.to(memory_format=torch.channels_last)
        features = features.contiguous(memory_format=torch.channels_last)
    forward = model
    if variant == "compile":
        torch._dynamo.config.recompile_limit = 64  # past the limit it would run eagerly
        forward = torch.compile(model, dynamic=False)

    parameters = dict(model.named_parameters())
    statistics = {name: value for name, value in model.named_buffers() if "running" in name}
    optimizer = make_optimizer(model, job, settings, variant, fault)
    narrow = AUTOCAST.get(settings.precision)
    scaler = torch.amp.GradScaler(
        device,
        settings.loss_scale,
        growth_interval=GROWTH_INTERVAL,
        enabled=settings.precision == "float16-autocast",
    )

    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        for group in optimizer.param_groups:
            group["lr"] = settings.rates[step]
        if fault == "dropout-mask-repeated":
            torch.manual_seed(job.seed)
        if fault == "optimizer-reset-late" and step == settings.late:
            optimizer.state.clear()
        if fault != "gradients-not-zeroed":
            optimizer.zero_grad()

        total = 0.0
        for part in torch.tensor(rows).chunk(2 if variant == "accumulation" else 1):
            with torch.autocast(device, narrow, enabled=narrow is not None):
                logits = forward(features[part])
            logits = logits.bfloat16() if fault == "loss-in-bfloat16" else logits.float()
            loss = F.cross_entropy(logits, labels[part], label_smoothing=settings.smoothing)
            share = loss * (len(part) / len(rows))
            scaler.scale(loss if fault == "accumulation-not-averaged" else share).backward()
            total += share.detach()

        if fault == "head-bias-frozen":
            model.head.bias.grad = None
        if fault == "norm-bias-gradient-lost-late" and step >= settings.late:
            model.norm.bias.grad.zero_()
        if fault == "loss-scale-not-undone":
            optimizer.step()
        else:
            if settings.clip is not None:
                if fault != "clip-before-unscaling":
                    scaler.unscale_(optimizer)
                clip(model, settings.clip, fault)
            scaler.step(optimizer)
            scaler.update()

        if fault == "master-weights-rounded":
            round_to(torch.bfloat16, parameters.values())
        if fault == "running-statistics-rounded":
            round_to(torch.bfloat16, statistics.values())
        if fault == "adam-state-in-float16":
            round_to(torch.float16, moments(optimizer))
        if fault == "optimizer-state-in-bfloat16":
            round_to(torch.bfloat16, moments(optimizer))
        yield total, parameters | statistics


def make_optimizer(model, job, settings, variant, fault):
    vector_decay = settings.decay if fault == "decay-on-biases-and-gains" else 0.0
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": settings.decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": vector_decay},
    ]
    kernel = {variant: True} if variant in ("foreach", "fused") else {}
    if job.optimizer == "sgd":
        nesterov = fault == "nesterov"
        return torch.optim.SGD(groups, momentum=settings.momentum, nesterov=nesterov, **kernel)
    adam = torch.optim.Adam if fault == "decay-as-l2" else torch.optim.AdamW
    betas = (settings.momentum, settings.beta2)
    return adam(groups, betas=betas, eps=settings.adam_epsilon, **kernel)


def clip(model, limit, fault):
    if fault == "clip-each-tensor":
        for parameter in model.parameters():
            clip_grad_norm_(parameter, limit)
    else:
        clip_grad_norm_(model.parameters(), limit)


def moments(optimizer):
    states = optimizer.state.values()
    return [value for state in states for name, value in state.items() if name != "step"]


@torch.no_grad()
def round_to(dtype, tensors):
    """Leaves in each tensor what would be left had it been stored in `dtype`."""
    for tensor in tensors:
        tensor.copy_(tensor.to(dtype))
