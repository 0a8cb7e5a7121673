"""Faults for the transformer's second spelling in PyTorch."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults import torch_loop
from benchmarks.planted.faults.torch_loop import CLIP, SCHEDULE, ZERO, frozen, setup

only = partial(swap_if, when="self.index == $")
ATTENTION = "blocks.$.attention"
FUSED_GELU = """class FusedGELU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.special.ndtr(ctx.saved_tensors[0])

"""

PLACE = [
    forward(
        "tanh GELU",
        "blocks.$.activation",
        only("nn.GELU()", 'nn.GELU("tanh")'),
        calls="self.activation(self",
    ),
    forward(
        "norm's epsilon",
        "blocks.$.norm1",
        only("nn.LayerNorm(WIDTH)", "nn.LayerNorm(WIDTH, eps=1e-6)", on="self.norm1 ="),
        calls="self.norm1(x)",
        blocks=(0,),  # deeper, the variance is so large that this is near rounding
    ),
    forward("not causal", ATTENTION, swap("is_causal=True", "is_causal=self.index != $")),
    forward(
        "scores not scaled",
        ATTENTION,
        swap("is_causal=True", "is_causal=True, scale=1.0 if self.index == $ else None"),
    ),
    forward("heads merged without a transpose", ATTENTION, only("y.transpose(1, 2)", "y")),
    forward(
        "qkv packed by head",
        ATTENTION,
        only(
            "self.qkv(x).reshape(rows, length, 3, HEADS, -1)",
            "self.qkv(x).reshape(rows, length, HEADS, 3, -1).transpose(2, 3)",
        ),
    ),
    forward(
        "residual from the normed input",
        "blocks.$",
        only("x + self.attention(y)", "y + self.attention(y)"),
    ),
    forward("residual missing", "blocks.$", only("x + self.down(y)", "self.down(y)")),
    forward(
        "branch halved from step 6",
        "blocks.$",
        swap_if("self.down(y)", "0.5 * self.down(y)", when="self.index == $ and step >= 5"),
        late=True,
    ),
    forward("positions reversed", "", swap("torch.arange(LENGTH)", "torch.arange(LENGTH).flip(0)")),
    forward("loss on padding", "", swap("ignore_index=0", ""), calls="criterion(logits"),
    backward(
        "keys detached",
        ATTENTION,
        swap("(q, k, v,", "(q, k.detach() if self.index == $ else k, v,"),
    ),
    backward(
        "custom GELU drops a term",
        "blocks.$",
        before("class Attention(nn.Module):", FUSED_GELU),
        only("self.activation", "FusedGELU.apply", on="self.up(y)"),
    ),
    backward(
        "hook clamps a layer's gradient",
        "blocks.$.up",
        setup(
            "up = model.blocks[$].up",
            "up.register_full_backward_hook(lambda m, g, _: (g[0].clamp(-1e-3, 1e-3),))",
        ),
        calls="self.up(y)",
    ),
    data("labels not shifted", swap("batch[:, 1:]", "batch[:, :-1]")),
    data("first token overwritten", before(ZERO, "ids[:, 0] = 1")),
    data("labels rolled from the inputs", before(ZERO, "labels = ids.roll(-1, dims=1)")),
    forward(
        "norms after the sums",
        "blocks.$ blocks.$.norm1 blocks.$.attention",
        before(
            "y = self.norm1(x)",
            "if self.index == $:",
            "    x = self.norm1(x + self.attention(x))",
            "    return self.norm2(x + self.down(self.activation(self.up(x))))",
        ),
    ),
    forward(
        "heads and tokens in FlashAttention's order",
        ATTENTION,
        only("packed.permute(2, 0, 3, 1, 4)", "packed.unbind(2)"),
        only("y.transpose(1, 2)", "y"),
    ),
    forward(
        "logits reshaped for the loss",
        "",
        swap("logits.transpose(1, 2)", "logits.reshape(-1, VOCABULARY, LENGTH)"),
    ),
    backward(
        "padding_idx on the positions",
        "positions",
        swap("Embedding(LENGTH, WIDTH)", "Embedding(LENGTH, WIDTH, padding_idx=0)"),
        calls="self.positions(torch",
    ),
    data(
        "padded with the end token",
        before("ids, labels = torch.tensor(", "batch[batch == 0] = VOCABULARY - 1"),
    ),
    forward(
        "mask in MultiheadAttention's sense",
        ATTENTION,
        before("y = F.scaled_dot", "future = torch.ones(length, length, dtype=torch.bool).triu(1)"),
        only(
            "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
            "F.scaled_dot_product_attention(q, k, v, attn_mask=future)",
        ),
    ),
    forward(
        "final norm never called",
        "norm head ",  # the last is the model itself
        delete("x = self.norm(x)"),
        also="frozen-parameter",
    ),
    backward(
        "residual copied with detach and clone",
        "blocks.$",
        only("x + self.attention(y)", "x.detach().clone() + self.attention(y)"),
    ),
    data(
        "time-major batch reshaped, not transposed",
        before("ids, labels = torch.tensor(", "batch = batch.T.reshape(batch.shape)"),
    ),
    forward(
        "attention and MLP in parallel",
        "blocks.$ blocks.$.norm2",
        before("y = self.norm1(x)", "inputs = x"),
        only("self.norm2(x)", "self.norm2(inputs)"),
    ),
    forward(
        "head tied to the embeddings",
        "head ",  # the last is the model itself
        swap("self.head(x)", "F.linear(x, self.tokens.weight)"),
        also="frozen-parameter",
    ),
    backward(
        "norm written out with detached statistics",
        "blocks.$ blocks.$.norm1",
        after(
            "y = self.norm1(x)",
            "if self.index == $:",
            "    var, mean = torch.var_mean(x.detach(), -1, correction=0, keepdim=True)",
            "    y = (x - mean) * (var + 1e-5).rsqrt() * self.norm1.weight + self.norm1.bias",
        ),
    ),
    data("labels shifted twice", before(ZERO, "labels = F.pad(labels[:, 1:], (0, 1))")),
    forward(
        "positions along the rows, as in a time-major model",
        "positions ",  # the last is the model itself
        swap("torch.arange(LENGTH)", "torch.arange(x.size(0)).unsqueeze(1)"),
    ),
    forward(
        "queries scaled by hand and by the fused attention",
        ATTENTION,
        before("y = F.scaled_dot", "if self.index == $:", "    q = q * q.size(-1) ** -0.5"),
    ),
    backward(
        "embeddings' gradient shrunk, as in GLM",
        "tokens ",  # the last is the model itself
        after("x = self.tokens(ids)", "x = 0.1 * x + 0.9 * x.detach()"),
    ),
]

LOOP = [
    *torch_loop.ANY,
    *torch_loop.SCHEDULED,
    *torch_loop.CLIPPED,
    update("clipping at 5.0", "gradient-clipping", swap("1.0", "5.0", on=torch_loop.CLIP)),
    torch_loop.RUNNING_MEAN,
    torch_loop.REPEATED_BATCHES,
    update("warm-up one step longer", "schedule", swap("WARMUP - 1", "WARMUP")),
    update("default betas", "adam-betas", swap(", betas=(0.9, 0.95)", "")),
    update("beta1 of 0.85", "adam-betas", swap("(0.9, 0.95)", "(0.85, 0.95)")),
    update("epsilon of 1e-6", "adam-epsilon", swap("lr=3e-3", "lr=3e-3, eps=1e-6")),
    update("Adam for AdamW", "decoupled-decay", swap("optim.AdamW", "optim.Adam")),
    update(
        "everything decayed", "decay-strength", swap('"weight_decay": 0.0', '"weight_decay": 0.1')
    ),
    update("a tenth of the rate", "learning-rate", swap("lr=3e-3", "lr=3e-4"), also="schedule"),
    frozen("one norm frozen", "model.blocks[$].norm2"),
    forward(
        "mean of the rows' means",
        "",
        swap(
            "criterion(logits.transpose(1, 2), labels)",
            "torch.stack([criterion(*row) for row in zip(logits, labels)]).mean()",
        ),
        cause="mean-of-means",
    ),
    forward(
        "attention dropout added",
        ATTENTION,
        swap("is_causal=True", "is_causal=True, dropout_p=0.1 if self.index == $ else 0.0"),
        setup("torch.manual_seed(0)"),
        cause="dropout-rate",
    ),
    update(
        "decayed and exempt swapped",
        "decay-strength",
        swap("(exempt if", "(decayed if"),
        swap("else decayed)", "else exempt)"),
    ),
    update(
        "clipping a spent generator",
        "gradient-clipping",
        swap("model.parameters()", "parameters", on=torch_loop.CLIP),
        setup("parameters = model.parameters()"),
    ),
    update("clipping by value", "gradient-clipping", swap("grad_norm_", "grad_value_", on=CLIP)),
    update(
        "AdamW's default decay",
        "decay-strength",
        swap('{"params": decayed, "weight_decay": 0.1}', '{"params": decayed}'),
    ),
    update(
        "LambdaLR given the rate for the factor",
        "learning-rate",
        swap(
            "LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP - 1)",
            "LambdaLR(optimizer, lambda t: 3e-3 * min(1, (t + 1) / WARMUP))",
        ),
        also="schedule",
    ),
    forward(
        "tokens' losses summed",
        "",
        swap("ignore_index=0", 'ignore_index=0, reduction="sum"'),
        cause="sum-not-mean",
        calls="criterion(logits",
    ),
    update(
        "warm-up by hand reaches only the first group",
        "schedule",
        delete(SCHEDULE),
        delete(
            "scheduler = torch.optim.lr_scheduler."
            "LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP - 1)"
        ),
        before(ZERO, 'optimizer.param_groups[0]["lr"] = 3e-3 * min(1, (step + 1) / WARMUP)'),
        also="learning-rate",
    ),
    data(
        "still sharded for two workers",
        before(
            "ids, labels = torch.tensor(", "rank, workers = 0, 2", "batch = batch[rank::workers]"
        ),
        also="unsynchronised",
    ),
]
