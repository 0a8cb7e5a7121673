"""Faults for the fine-tuning of MiniLM."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults import torch_loop
from benchmarks.planted.faults.torch_loop import SCHEDULE, ZERO, from_step, frozen, setup

PATH, LAYER = "backbone.encoder.layer.$", "backbone.encoder.layer[$]"
inside = partial(forward, in_library=True)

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
    inside(
        "tanh GELU",
        f"{PATH}.intermediate",
        setup(f'{LAYER}.intermediate.intermediate_act_fn = nn.GELU("tanh")'),
    ),
    inside(
        "ReLU for GELU",
        f"{PATH}.intermediate",
        setup(f"{LAYER}.intermediate.intermediate_act_fn = nn.ReLU()"),
    ),
    inside(
        "norm's epsilon", f"{PATH}.output.LayerNorm", setup(f"{LAYER}.output.LayerNorm.eps = 1e-3")
    ),
    inside(
        "embedding norm's epsilon",
        "backbone.embeddings.LayerNorm",
        setup("backbone.embeddings.LayerNorm.eps = 1e-5"),
    ),
    inside(
        "scores scaled by the full width",
        f"{PATH}.attention.self",
        setup(f"{LAYER}.attention.self.scaling = 384**-0.5"),
    ),
    inside(
        "patch drops the residual",
        f"{PATH}.attention.output",
        setup(
            f"part = {LAYER}.attention.output",
            "part.forward = lambda x, skip: part.LayerNorm(part.dense(x))",
        ),
    ),
    inside(
        "patch adds the residual after the norm",
        f"{PATH}.output",
        setup(
            f"part = {LAYER}.output",
            "part.forward = lambda x, skip: part.LayerNorm(part.dense(x)) + skip",
        ),
    ),
    inside(
        "positions start at 2",
        "backbone.embeddings",
        setup("backbone.embeddings.position_ids = backbone.embeddings.position_ids + 2"),
    ),
    inside(
        "scale lost from step 5",
        f"{PATH}.attention.self",
        from_step(4, f"{LAYER}.attention.self.scaling = 1.0"),
        late=True,
    ),
    backward(
        "hook detaches the values",
        f"{PATH}.attention.self",
        setup(f"{LAYER}.attention.self.value.register_forward_hook(lambda m, x, y: y.detach())"),
        in_library=True,
        also="frozen-parameter",
    ),
    backward(
        "hook halves a layer's gradient",
        f"{PATH}.intermediate",
        setup(f"{LAYER}.intermediate.register_full_backward_hook(lambda m, g, _: (g[0] / 2,))"),
        in_library=True,
    ),
    forward("mask not passed", "backbone", swap(", attention_mask=mask", "")),
    forward("pooling counts padding", "pool", swap("/ weights.sum(dim=1)", "/ hidden.size(1)")),
    forward(
        "first token for the mean",
        "pool",
        swap("(hidden * weights).sum(dim=1) / weights.sum(dim=1)", "hidden[:, 0]"),
    ),
    forward(
        "ReLU in the head", "head.1", swap("nn.Tanh()", "nn.ReLU()"), calls="self.head(pooled)"
    ),
    forward(
        "label smoothing",
        "",
        swap("CrossEntropyLoss()", "CrossEntropyLoss(label_smoothing=0.1)"),
        calls="criterion(logits",
    ),
    data("truncated to 8 tokens", before(ZERO, "ids, mask = ids[:, :8], mask[:, :8]")),
    data("mask rebuilt with RoBERTa's padding id", before(ZERO, "mask = (ids != 1).long()")),
    forward(
        "mask passed as the token types too",
        "backbone backbone.embeddings backbone.embeddings.token_type_embeddings",
        swap("attention_mask=mask", "attention_mask=mask, token_type_ids=mask"),
    ),
    forward(
        "sentence vector normalised",
        "pool",
        swap(
            "(hidden * weights).sum(dim=1) / weights.sum(dim=1)",
            "nn.functional.normalize((hidden * weights).sum(dim=1) / weights.sum(dim=1))",
        ),
    ),
    inside(
        "heads of BERT-base's width",
        f"{PATH}.attention.self",
        setup(
            f"part = {LAYER}.attention.self",
            "part.num_attention_heads, part.attention_head_size = 6, 64",
        ),
    ),
    backward(
        "features detached as in a linear probe",
        "backbone pool ",  # the last is the model itself
        swap("self.pool(hidden, mask)", "self.pool(hidden.detach(), mask)"),
        also="frozen-parameter",
    ),
    data(
        "classes numbered in another order",
        before(ZERO, "labels = torch.tensor([2, 0, 1])[labels]"),
    ),
    forward(
        "hidden states indexed without the embeddings' entry",
        "backbone backbone.encoder backbone.encoder.layer.2 pool ",  # the last is the model itself
        swap(").last_hidden_state", ", output_hidden_states=True).hidden_states[2]"),
        also="frozen-parameter",
    ),
    forward(
        "softmax in the head",
        "head.4 head",
        after("nn.Linear(32, 3),", "nn.Softmax(dim=-1),"),
        also="double-sigmoid",
        calls="self.head(pooled)",
    ),
    backward(
        "word vectors looked up without gradients",
        "backbone.embeddings.word_embeddings backbone.embeddings ",  # the last is the model itself
        before(
            "hidden = self.backbone(",
            "with torch.no_grad():",
            "    words = self.backbone.get_input_embeddings()(ids)",
        ),
        swap("input_ids=ids", "inputs_embeds=words"),
        also="frozen-parameter",
    ),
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
    data(
        "mask from the lengths, one too long",
        before(ZERO, "mask = (torch.arange(ids.size(1)) <= mask.sum(1, keepdim=True)).long()"),
    ),
    forward(
        "whole embedding layer's output passed as inputs_embeds",
        "backbone backbone.embeddings backbone.embeddings.LayerNorm ",  # the last is the model
        swap("input_ids=ids", "inputs_embeds=words"),
        before("hidden = self.backbone(", "words = self.backbone.embeddings(ids)"),
    ),
    forward(
        "class 0 ignored as if it were padding",
        "",
        swap("CrossEntropyLoss()", "CrossEntropyLoss(ignore_index=0)"),
        calls="criterion(logits",
        late=True,  # the first batch has no row of that class
    ),
    backward(
        "patch runs a layer without gradients",
        f"{PATH} {PATH}.output {PATH}.output.LayerNorm backbone.encoder.layer.2",
        setup(f"layer = {LAYER}", "layer.forward = torch.no_grad()(layer.forward)"),
        also="frozen-parameter frozen-bias",
        blocks=(1,),
        in_library=True,
    ),
]

LOOP = [
    *torch_loop.ANY,
    *torch_loop.SCHEDULED,
    *torch_loop.UNCLIPPED,
    torch_loop.RUNNING_MEAN,
    update("half the rate", "learning-rate", swap("lr=1e-4", "lr=5e-5"), also="schedule"),
    update("decay over too few steps", "schedule", swap("(2 * STEPS)", "STEPS")),
    update("epsilon of 1e-6", "adam-epsilon", swap("weight_decay=", "eps=1e-6, weight_decay=")),
    update(
        "beta2 of 0.98", "adam-betas", swap("weight_decay=", "betas=(0.9, 0.98), weight_decay=")
    ),
    update("Adam for AdamW", "decoupled-decay", swap("optim.AdamW", "optim.Adam")),
    update("ten times the decay", "decay-strength", swap("weight_decay=0.01", "weight_decay=0.1")),
    frozen("embeddings frozen", "backbone.embeddings"),
    forward(
        "head's dropout of 0.2",
        "head.2",
        swap("Dropout(0.1)", "Dropout(0.2)"),
        cause="dropout-rate",
        calls="self.head(pooled)",
    ),
    forward(
        "left in evaluation mode",
        "head.2",
        from_step(4, "model.eval()"),
        cause="eval-mode",
        also="dropout-rate",
    ),
    data("first batch skipped", swap("batches(STEPS)", "list(batches(STEPS + 1))[1:]")),
    update(
        "head at ten times the rate",
        "learning-rate",
        swap("model.parameters()", "groups", on="optim.AdamW"),
        before(
            "optimizer = torch.optim",
            'groups = [{"params": backbone.parameters()}]',
            'groups.append({"params": model.head.parameters(), "lr": 1e-3})',
        ),
        also="schedule",
    ),
    update(
        "factor multiplied into the rate at each step",
        "schedule",
        swap("LambdaLR", "MultiplicativeLR"),
    ),
    update(
        "warm-up added",
        "schedule",
        swap("1 - t / (2 * STEPS)", "min((t + 1) / 3, 1 - t / (2 * STEPS))"),
    ),
    forward(
        "hidden dropout left on",
        "backbone.embeddings.dropout",
        delete("hidden_dropout_prob=0.0,"),
        cause="dropout-rate",
        in_library=True,
    ),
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
    update(
        "scheduler given the loss, as ReduceLROnPlateau is",
        "schedule",
        swap(SCHEDULE, "scheduler.step(loss.item())"),
    ),
    update(
        "group without decay never given to the optimizer",
        "frozen-parameter",
        swap("model.parameters()", "decayed", on="optim.AdamW"),
        before(
            "optimizer = torch.optim",
            'no_decay = ("bias", "LayerNorm.weight")',
            "decayed = [p for name, p in model.named_parameters() if not name.endswith(no_decay)]",
        ),
        also="frozen-bias stale-gradient",
    ),
]
