"""Accumulation and resuming in PyTorch: the jobs that pytest-torch and TrainParity check too.

A model wrote the faults, and it knew Lockstep. Most are ones that the two peers look for.
"""
