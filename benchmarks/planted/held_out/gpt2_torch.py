"""Held-out faults for the fine-tuning of DistilGPT2."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.torch_loop import ZERO

PLACE = [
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
]

LOOP = [
    update("Keras's epsilon", "adam-epsilon", swap("lr=2e-4", "lr=2e-4, eps=1e-7")),
    update(
        "cosine for linear decay",
        "schedule",
        swap("get_linear", "get_cosine", on="from transformers import"),
        swap("get_linear", "get_cosine", on="scheduler = "),
    ),
]
