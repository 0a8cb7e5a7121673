"""Held-out faults for the fine-tuning of MiniLM."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.torch_loop import ZERO

PLACE = [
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
]

LOOP = [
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
]
