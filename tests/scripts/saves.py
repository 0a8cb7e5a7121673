"""Saves through one framework's own functions, over files that are there. Then trains the job."""

import os
import runpy
import sys
from pathlib import Path

import numpy as np

OLD = b"the user's own"


def in_torch():
    import tokenizers
    import torch
    from safetensors.torch import load_file, save_file

    torch.save(torch.ones(2), "a")
    assert torch.load("a", mmap=True).sum() == 2
    save_file({"x": torch.ones(3)}, "b")
    assert load_file("b")["x"].sum() == 3
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)), "c")
    torch.export.load("c")
    tokenizers.Tokenizer(tokenizers.models.BPE()).save("d")
    tokenizers.Tokenizer.from_file("d")


def in_keras():
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.save_weights("a.weights.h5")
    model.load_weights("a.weights.h5")
    tf.saved_model.save(tf.Module(), "folder")
    tf.saved_model.load("folder")
    checkpoint = tf.train.Checkpoint(count=tf.Variable(7))
    manager = tf.train.CheckpointManager(checkpoint, "folder", max_to_keep=1)
    for _ in range(2):
        manager.save()
    checkpoint.count.assign(0)
    checkpoint.restore(tf.train.latest_checkpoint("folder"))
    assert int(checkpoint.count) == 7
    assert not Path("folder/ckpt-1.index").exists()
    with tf.io.gfile.GFile("b", "w") as file:
        file.write("new")
    tf.summary.create_file_writer("logs/today").flush()


def in_jax():
    from orbax import checkpoint

    options = checkpoint.CheckpointManagerOptions(max_to_keep=1)
    manager = checkpoint.CheckpointManager(Path("steps").absolute(), options=options)
    for step in 1, 2:
        manager.save(step, args=checkpoint.args.StandardSave({"x": np.full(2, step)}))
    manager.wait_until_finished()
    assert manager.restore(2)["x"].sum() == 4
    assert not Path("steps/1").exists()


assert Path("a").read_bytes() == OLD, "an earlier run's file is still there"
assert os.environ["WANDB_MODE"] == "disabled"
{"torch": in_torch, "keras": in_keras, "jax": in_jax}[sys.argv[1]]()
runpy.run_module(f"in_{sys.argv[1]}")
