"""Held-out faults for the transformer's second spelling in PyTorch."""

from benchmarks.planted.edits import after, before, delete, swap, swap_if
from benchmarks.planted.fault import backward, forward, update

CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 1.0)"

PLACE = [
    forward(
        "the heads are merged without transposing back",
        "blocks.$.attention",
        swap_if("y.transpose(1, 2)", "y", when="self.index == $"),
    ),
    forward(
        "the residual starts from the normalised input",
        "blocks.$",
        swap("x = x + self.attention(y)", "x = (y if self.index == $ else x) + self.attention(y)"),
    ),
    forward(
        "the embeddings are scaled by the root of the width",
        " tokens",
        swap("self.tokens(ids)", "self.tokens(ids) * WIDTH**0.5"),
    ),
    backward(
        "keys and values are detached, as for a cache",
        "blocks.$.attention",
        after(
            "q, k, v = packed.permute(2, 0, 3, 1, 4)",
            "if self.index == $:",
            "    k, v = k.detach(), v.detach()",
        ),
    ),
]
LOOP = [
    update(
        "Adam stands for AdamW",
        "decoupled-decay",
        swap("torch.optim.AdamW", "torch.optim.Adam"),
        also="other-optimizer",
    ),
    update(
        "clipping comes before the backward pass",
        "gradient-clipping",
        delete(CLIP),
        before("loss.backward()", CLIP),
    ),
]
