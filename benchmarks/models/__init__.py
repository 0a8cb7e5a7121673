"""Test subjects for the checker: four families of models, in PyTorch and in TensorFlow.

`problems` draws a run from a seed, `torch_side` is the reference, and `tf_side` is the port,
into which one fault can be planted. Importing this package loads neither framework.
"""
