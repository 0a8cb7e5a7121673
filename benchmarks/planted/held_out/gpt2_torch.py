"""Held-out faults for the fine-tuning of DistilGPT2."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.gpt2_torch import BLOCK, PATH, inside
from benchmarks.planted.faults.torch_loop import STEP, setup

PLACE = [
    data(
        "end token appended",
        before(
            "tokens = all_mask",
            "ends = torch.arange(len(all_ids)), all_mask.sum(1)",
            "all_ids, all_mask = F.pad(all_ids, (0, 1)), F.pad(all_mask, (0, 1))",
            "all_ids[ends], all_mask[ends] = VOCABULARY - 1, 1",
        ),
    ),
    forward(
        "sampling temperature left on the logits",
        "lm_head ",  # the last is the model itself
        swap(").logits", ").logits / 0.8"),
    ),
    inside(
        "patch forgets a Conv1D's bias",
        f"{PATH}.mlp.c_proj",
        setup(f"proj = {BLOCK}.mlp.c_proj", "proj.forward = lambda x: x @ proj.weight"),
        also="frozen-parameter frozen-bias",
    ),
    backward(
        "head tied by a copy, so untied",
        "lm_head transformer.wte",
        setup("model.lm_head.weight = nn.Parameter(model.transformer.wte.weight.detach().clone())"),
        calls="logits = model(",
    ),
]

LOOP = [
    update(
        "clipped before the scaler unscales",
        "gradient-clipping",
        setup('scaler = torch.amp.GradScaler("cpu", init_scale=128.0)'),
        swap("loss.backward()", "scaler.scale(loss).backward()"),
        swap(STEP, "scaler.step(optimizer)\nscaler.update()"),
    ),
    update(
        "total steps counted in micro-batches",
        "schedule",
        swap("2 * STEPS", "2 * STEPS * ACCUMULATION"),
    ),
]
