"""The same training by Hugging Face's Trainer, in micro-batches and with checkpoints:

lockstep diff gpt_loop.py gpt_trainer.py
"""

from gpt_loop import build, examples
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments(
    "checkpoints",
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    num_train_epochs=1,
    learning_rate=1e-3,
    warmup_steps=3,
    weight_decay=0.1,
    train_sampling_strategy="sequential",
    save_steps=4,
    save_total_limit=1,
    use_cpu=True,
)
Trainer(build(), arguments, train_dataset=examples()).train()
