"""Held-out faults for the fine-tuning of MiniLM."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.bert_torch import LAYER, PATH
from benchmarks.planted.faults.torch_loop import SCHEDULE, ZERO, setup

PLACE = [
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
