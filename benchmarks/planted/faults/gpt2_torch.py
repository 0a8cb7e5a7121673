"""Faults for the fine-tuning of DistilGPT2."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults import torch_loop
from benchmarks.planted.faults.torch_loop import CLIP, STEP, ZERO, from_step, frozen, setup

PATH, BLOCK = "transformer.h.$", "model.transformer.h[$]"
LOSS = 'F.cross_entropy(logits, labels, reduction="sum") / tokens'
inside = partial(forward, in_library=True)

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
    inside("exact GELU", f"{PATH}.mlp.act", setup(f"{BLOCK}.mlp.act = nn.GELU()")),
    inside("SiLU for GELU", f"{PATH}.mlp.act", setup(f"{BLOCK}.mlp.act = nn.SiLU()")),
    inside("first norm's epsilon", f"{PATH}.ln_1", setup(f"{BLOCK}.ln_1.eps = 1e-3")),
    inside("scores not scaled", f"{PATH}.attn", setup(f"{BLOCK}.attn.scaling = 1.0")),
    inside(
        "patch puts RMSNorm for LayerNorm",
        f"{PATH}.ln_2",
        setup(
            f"norm = {BLOCK}.ln_2",
            "norm.forward = lambda x: F.rms_norm(x, (768,), norm.weight, norm.eps) + norm.bias",
        ),
    ),
    inside(
        "patch transposes a square Conv1D",
        f"{PATH}.attn.c_proj",
        setup(
            f"proj = {BLOCK}.attn.c_proj",
            "proj.forward = lambda x: F.linear(x, proj.weight, proj.bias)",
        ),
    ),
    inside(
        "patch computes in bfloat16",
        f"{PATH}.mlp.c_fc",
        setup(
            f"fc = {BLOCK}.mlp.c_fc",
            "fc.forward = lambda x: (x.bfloat16() @ fc.weight.bfloat16()).float() + fc.bias",
        ),
        also="lower-precision",
    ),
    inside(
        "activation swapped from step 4",
        f"{PATH}.mlp.act",
        from_step(3, f"{BLOCK}.mlp.act = nn.ReLU()"),
        late=True,
    ),
    backward(
        "hook detaches the MLP's input",
        f"{PATH}.mlp {PATH}.ln_2",
        setup(f"{BLOCK}.mlp.register_forward_pre_hook(lambda m, x: x[0].detach())"),
        in_library=True,
        also="frozen-parameter",
    ),
    backward(
        "hook clamps a weight's gradient",
        f"{PATH}.attn.c_attn",
        setup(f"{BLOCK}.attn.c_attn.weight.register_hook(lambda g: g.clamp(-0.01, 0.01))"),
        also="gradient-clipping",
        in_library=True,
    ),
    forward(
        "labels not shifted", "", swap("labels[:, 1:]", "labels[:, :-1]"), also="different-data"
    ),
    forward(
        "loss on padding",
        "",
        swap("ids.masked_fill(mask == 0, -100)", "ids.clone()"),
        also="different-data",
    ),
    forward(
        "label smoothing", "", swap('reduction="sum"', 'reduction="sum", label_smoothing=0.05')
    ),
    data(
        "rows reversed to pad on the left",
        before("tokens = all_mask", "all_ids, all_mask = all_ids.flip(1), all_mask.flip(1)"),
    ),
    data(
        "start token prepended",
        before(
            "tokens = all_mask",
            "all_ids = F.pad(all_ids, (1, 0), value=VOCABULARY - 1)",
            "all_mask = F.pad(all_mask, (1, 0), value=1)",
        ),
    ),
    forward(
        "positions counted from one",
        "transformer transformer.wpe",
        swap("attention_mask=mask", "attention_mask=mask, position_ids=mask.cumsum(-1)"),
    ),
    inside(
        "scores also scaled by depth",
        f"{PATH}.attn",
        swap("n_layer=2,", "n_layer=2, scale_attn_by_inverse_layer_idx=True,"),
        blocks=(1,),
    ),
    forward(
        "final norm applied twice",
        "transformer.ln_f lm_head ",  # the last is the model itself
        swap(
            "logits = model(input_ids=ids, attention_mask=mask).logits",
            "hidden = model.transformer(input_ids=ids, attention_mask=mask).last_hidden_state\n"
            "logits = model.lm_head(model.transformer.ln_f(hidden))",
        ),
    ),
    backward(
        "patch ties the head through .data",
        "lm_head transformer.wte",
        setup("model.lm_head.forward = lambda x: F.linear(x, model.transformer.wte.weight.data)"),
        in_library=True,
    ),
    data(
        "truncated to 10 tokens",
        before("tokens = all_mask", "all_ids, all_mask = all_ids[:, :10], all_mask[:, :10]"),
    ),
    forward(
        "labels shifted twice",
        "",
        after(
            "labels = ids.masked_fill(mask == 0, -100)",
            "labels = F.pad(labels[:, 1:], (0, 1), value=-100)",
        ),
        also="different-data",
    ),
    forward(
        "token types of zero passed as for BERT",
        "transformer transformer.wte",
        swap("attention_mask=mask", "attention_mask=mask, token_type_ids=torch.zeros_like(ids)"),
    ),
    backward(
        "gradients cleared in each micro-batch", "", delete(ZERO), before("loss.backward()", ZERO)
    ),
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
    *torch_loop.ANY,
    *torch_loop.SCHEDULED[1:],  # never stepped, the rate would stay at zero
    *torch_loop.CLIPPED,
    update("clipping at 0.5", "gradient-clipping", swap("1.0", "0.5", on=torch_loop.CLIP)),
    forward(
        "mean of the micro-batches' means",
        "",
        swap(LOSS, "F.cross_entropy(logits, labels) / ACCUMULATION"),
        cause="mean-of-means",
    ),
    forward(
        "only the last micro-batch logged",
        "",
        swap("total += loss.item()", "total = loss.item()"),
        cause="loss-logging",
    ),
    update(
        "scheduler stepped per micro-batch",
        "schedule",
        delete("scheduler.step()"),
        before("total += ", "scheduler.step()"),
    ),
    update("longer warm-up", "schedule", swap("optimizer, WARMUP", "optimizer, WARMUP + 1")),
    update("default betas", "adam-betas", swap(", betas=(0.9, 0.95)", "")),
    update("rate of 3e-4", "learning-rate", swap("lr=2e-4", "lr=3e-4"), also="schedule"),
    update("norms decayed", "decay-strength", swap('"ln_" in name', '"LayerNorm" in name')),
    update("Adam for AdamW", "decoupled-decay", swap("optim.AdamW", "optim.Adam")),
    frozen("positions frozen", "model.transformer.wpe"),
    forward(
        "embedding dropout left on",
        "transformer.drop",
        swap("embd_pdrop=0.0, ", ""),
        cause="dropout-rate",
        in_library=True,
    ),
    update(
        "clipping after each micro-batch",
        "gradient-clipping",
        delete(torch_loop.CLIP),
        after("loss.backward()", torch_loop.CLIP),
    ),
    update(
        "embeddings not decayed",
        "decay-strength",
        swap('"ln_" in name', '"ln_" in name or "wte" in name or "wpe" in name'),
    ),
    update("Keras's epsilon", "adam-epsilon", swap("lr=2e-4", "lr=2e-4, eps=1e-7")),
    update(
        "cosine for linear decay",
        "schedule",
        swap("get_linear", "get_cosine", on="from transformers import"),
        swap("get_linear", "get_cosine", on="scheduler = "),
    ),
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
