"""Held-out faults for the fine-tuning of MiniLM."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, update
from benchmarks.planted.faults.bert_torch import LAYER, PATH, inside
from benchmarks.planted.faults.torch_loop import ZERO, setup

BERT_ADAM = """class BertAdam(torch.optim.AdamW):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                m = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
                v = self.state[p].setdefault("exp_avg_sq", torch.zeros_like(p))
                m.lerp_(p.grad, 1 - group["betas"][0])
                v.lerp_(p.grad.square(), 1 - group["betas"][1])
                p.sub_(group["lr"] * (m / (v.sqrt() + group["eps"]) + group["weight_decay"] * p))

"""

PLACE = [
    data(
        "class token added to rows that had none",
        before(
            ZERO,
            "ids = nn.functional.pad(ids, (1, 0), value=101)",
            "mask = nn.functional.pad(mask, (1, 0), value=1)",
        ),
    ),
    inside(
        "loaded as a decoder, so causal",
        "backbone backbone.encoder.layer.0.attention.self",
        after("add_pooling_layer=False,", "is_decoder=True,"),
    ),
    inside(
        "patch normalises by the unbiased deviation",
        f"{PATH}.attention.output.LayerNorm",
        setup(
            f"norm = {LAYER}.attention.output.LayerNorm",
            "standard = lambda x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + norm.eps)",
            "norm.forward = lambda x: norm.weight * standard(x) + norm.bias",
        ),
    ),
    backward(
        "gradient reversal left on the sentence vector",
        "pool head head.0 ",  # the last is the model itself
        after(
            "pooled = self.pool(hidden, mask)", "pooled.register_hook(lambda gradient: -gradient)"
        ),
        also="gradient-sign",
    ),
]

LOOP = [
    update(
        "BertAdam, which corrects no bias",
        "adam-bias-correction",
        swap("torch.optim.AdamW", "BertAdam"),
        before("class MeanPooling(", BERT_ADAM),
    ),
    update(
        "optimizer given only the backbone",
        "frozen-parameter",
        swap("model.parameters()", "backbone.parameters()"),
        also="stale-gradient frozen-bias",
    ),
]
