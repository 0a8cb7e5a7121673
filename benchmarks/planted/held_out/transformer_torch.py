"""Held-out faults for the transformer's second spelling in PyTorch."""

from benchmarks.planted.edits import before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.torch_loop import CLIP
from benchmarks.planted.faults.transformer_torch import ATTENTION, only

PLACE = [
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
]

LOOP = [
    update("clipping by value", "gradient-clipping", swap("grad_norm_", "grad_value_", on=CLIP)),
    update(
        "AdamW's default decay",
        "decay-strength",
        swap('{"params": decayed, "weight_decay": 0.1}', '{"params": decayed}'),
    ),
]
