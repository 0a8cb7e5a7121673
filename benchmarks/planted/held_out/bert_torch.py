"""Held-out faults for the fine-tuning of MiniLM."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update

PLACE = [
    data(
        "sentences are truncated to ten tokens",
        before("optimizer.zero_grad()", "ids, mask = ids[:, :10], mask[:, :10]"),
    ),
    forward(
        "the backbone gets no attention mask",
        " backbone backbone.encoder.layer.0.attention backbone.encoder.layer.0.attention.self",
        swap("input_ids=ids, attention_mask=mask", "ids"),
    ),
    forward(
        "attention keeps the checkpoint's dropout",
        "backbone.encoder.layer.0.attention.self backbone.encoder.layer.0.attention.self.dropout",
        delete("attention_probs_dropout_prob=0.0,"),
        cause="dropout-rate",
        in_library=True,
    ),
    backward(
        "the backbone runs under no_grad, as in its model card",
        " backbone",
        swap("hidden = self.backbone(", "with torch.no_grad():\n    hidden = self.backbone("),
        cause="frozen-parameter",
        also="frozen-bias",
    ),
]
LOOP = [
    update(
        "an accuracy check leaves the model in evaluation mode",
        "eval-mode",
        after(
            "scheduler.step()",
            "if (step + 1) % 4 == 0:",
            "    model.eval()",
            "    with torch.no_grad():",
            "        accuracy = (model(ids, mask).argmax(-1) == labels).float().mean()",
        ),
        also="dropout-rate",
        late=True,
    ),
    update(
        "AdamW has the epsilon of BERT's first optimizer",
        "adam-epsilon",
        swap("lr=1e-4,", "lr=1e-4, eps=1e-6,"),
    ),
]
