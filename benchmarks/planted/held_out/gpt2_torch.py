"""Held-out faults for the fine-tuning of DistilGPT2."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.torch_loop import CLIP, from_step

FUSED_LOSS = """class FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        ctx.save_for_backward(logits, labels)
        return F.cross_entropy(logits, labels, reduction="sum")

    @staticmethod
    def backward(ctx, gradient):
        logits, labels = ctx.saved_tensors
        targets = labels[:, None] == torch.arange(VOCABULARY)
        return gradient * (logits.softmax(-1) - targets.float()), None

"""

PLACE = [
    data(
        "first token stripped as if it were a start token",
        before("tokens = all_mask", "all_ids, all_mask = all_ids[:, 1:], all_mask[:, 1:]"),
    ),
    forward(
        "padding mask of four axes replaces the causal one",
        "transformer transformer.h.0 transformer.h.0.attn",
        swap("attention_mask=mask", "attention_mask=mask[:, None, None, :].bool()"),
    ),
    forward(
        "shifted after flattening, so across rows",
        "",
        swap(
            "logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()",
            "logits.flatten(0, 1)[:-1], labels.flatten()[1:]",
        ),
        also="different-data",
    ),
    backward(
        "custom loss gives ignored tokens a gradient",
        "",
        swap(
            'F.cross_entropy(logits, labels, reduction="sum")',
            "FusedCrossEntropy.apply(logits, labels)",
        ),
        before("torch.manual_seed(0)", "", FUSED_LOSS),
    ),
]

LOOP = [
    update(
        "scheduler not restored in a resume",
        "schedule",
        from_step(5, "scheduler = get_linear_schedule_with_warmup(optimizer, WARMUP, 2 * STEPS)"),
    ),
    update(
        "clipping by parameter group",
        "gradient-clipping",
        swap(
            CLIP,
            "for group in optimizer.param_groups:\n"
            '    nn.utils.clip_grad_norm_(group["params"], 1.0)',
        ),
    ),
]
