"""Held-out faults for the fine-tuning of DistilGPT2."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, forward, update

RESIZE = "model.resize_token_embeddings(VOCABULARY)"
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 1.0)"

PLACE = [
    forward(
        "padding counts in the loss",
        "",
        swap("ids.masked_fill(mask == 0, -100)", "ids.clone()"),
    ),
    forward(
        "one block has the exact GELU for the tanh form",
        "transformer.h.$.mlp.act transformer.h.$.mlp",
        after(RESIZE, "model.transformer.h[$].mlp.act = nn.GELU()"),
        in_library=True,
    ),
    forward(
        "a copied configuration divides attention scores by the layer's number",
        "transformer.h.1.attn",
        swap("n_layer=2,", "n_layer=2, scale_attn_by_inverse_layer_idx=True,"),
        in_library=True,
    ),
    backward(
        "the head is a copy of the embedding, not tied to it",
        "lm_head transformer.wte",
        after(RESIZE, "model.lm_head.weight = nn.Parameter(model.transformer.wte.weight.clone())"),
    ),
]
LOOP = [
    update(
        "each micro-batch's mean loss is divided by their number",
        "mean-of-means",
        swap(', reduction="sum") / tokens', ") / ACCUMULATION"),
    ),
    update(
        "gradients are clipped after each micro-batch",
        "gradient-clipping",
        delete(CLIP),
        before("total += loss.item()", CLIP),
    ),
]
